"""
Power and blocks
================

Six pseudo-points are too few for this function, which shows what each approximation does with the
detail that they miss. The kernel and the pseudo-points are the same in every panel.

With blocks of one row, the power decides how far to trust rows that lie between pseudo-points: VFE
(power 0) trusts them fully, and FITC (power 1) discounts them. With larger blocks, predicting from
the query's block or its neighbours brings the detail back.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.gaussian_process.kernels import RBF

from sparse_gp_sklearn import SparseGPRegressor

rng = np.random.default_rng(0)
x = np.concatenate([rng.uniform(0, 6, 85), rng.uniform(7.5, 10, 35)])
y = np.sin(x) + 0.5 * np.sin(3.5 * x) + 0.15 * rng.standard_normal(len(x))
grid = np.linspace(-0.5, 10.5, 500)
Z = np.linspace(0.5, 9.5, 6)[:, None]

panels = {
    "VFE: power 0": {"block_size": 1, "power": 0},
    "Power EP: power 0.5": {"block_size": 1, "power": 0.5},
    "FITC: power 1": {"block_size": 1, "power": 1},
    "Blocks of 20, own block": {"block_size": 20, "prediction": "block"},
    "Blocks of 20, 20 neighbours": {"block_size": 20, "n_neighbors": 20},
    "One block: the exact GP": {"block_size": len(x)},
}
figure, axes = plt.subplots(2, 3, figsize=(10, 5.5), sharex=True, sharey=True, layout="constrained")
for ax, (title, settings) in zip(axes.flat, panels.items(), strict=True):
    model = SparseGPRegressor(
        RBF(0.7), selector=Z, noise_variance=0.15**2, optimizer=None, **settings
    ).fit(x[:, None], y)
    mean, std = model.predict(grid[:, None], return_std=True)
    ax.plot(x, y, ".", color="0.3", markersize=3, label="rows")
    ax.plot(grid, mean, label="mean")
    ax.fill_between(grid, mean - 1.96 * std, mean + 1.96 * std, alpha=0.25, label="95% interval")
    ax.plot(Z, np.full(len(Z), -2.6), "^", color="C3", label="pseudo-points")
    ax.set_title(title)
figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4)
plt.show()
