"""
Classification
==============

In the compact regime, twenty pseudo-points summarise 3,000 labelled rows. The probabilities are
uncertain where the classes overlap, and also far from the data, where the latent function's
variance is large.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_moons
from sklearn.metrics import log_loss

from sparse_gp_sklearn import SparseGPClassifier

X, y = make_moons(n_samples=4_000, noise=0.25, random_state=0)
model = SparseGPClassifier(block_size=1, n_inducing=20, random_state=0).fit(X[:3_000], y[:3_000])
print(f"Accuracy: {model.score(X[3_000:], y[3_000:]):.1%}")
print(f"Log loss: {log_loss(y[3_000:], model.predict_proba(X[3_000:])):.3f}")

across, up = np.meshgrid(np.linspace(-3.5, 4.5, 120), np.linspace(-3, 3.5, 100))
grid = np.column_stack([across.ravel(), up.ravel()])
panels = {
    "Probability of the red class": (model.predict_proba(grid)[:, 1], "coolwarm"),
    "Latent standard deviation": (np.sqrt(model.latent_mean_and_variance(grid)[1]), "Greys"),
}
figure, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
for ax, (title, (values, colours)) in zip(axes, panels.items(), strict=True):
    figure.colorbar(ax.contourf(across, up, values.reshape(up.shape), 10, cmap=colours, alpha=0.6))
    ax.scatter(*X[:500].T, c=y[:500], cmap="coolwarm", s=4)
    ax.scatter(*model.inducing_points_.T, marker="^", color="black", label="pseudo-points")
    ax.set_title(title)
axes[0].legend()
plt.show()
