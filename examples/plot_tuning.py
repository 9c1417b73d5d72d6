"""
A pipeline tuned by log density
===============================

R² judges only the mean. The log predictive density judges the error bars too, so it is the score to
tune a Gaussian process by. Here it chooses the power and the number of pseudo-points of a compact
model, behind a logarithm of the skewed columns.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_friedman1
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from sparse_gp_sklearn import SparseGPRegressor, predict_interval
from sparse_gp_sklearn.metrics import log_density_scorer

X, y = make_friedman1(n_samples=1_000, n_features=5, noise=0.5, random_state=0)
X = 1000**X

compact = SparseGPRegressor(block_size=1, tol=1e-3, random_state=0)
pipeline = Pipeline([("log", FunctionTransformer(np.log)), ("gp", compact)])
grid = {"gp__n_inducing": [5, 10, 20], "gp__power": [0.0, 0.5, 1.0]}
search = GridSearchCV(pipeline, grid, scoring=log_density_scorer, cv=2).fit(X[:500], y[:500])
print(search.best_params_)

# %%
# A search cannot pass ``return_std`` on, but ``predict_interval`` sees through it.

low, high = predict_interval(search, X[500:], coverage=0.9)
print(f"Inside the 90% intervals: {np.mean((low < y[500:]) & (y[500:] < high)):.1%}")

figure, ax = plt.subplots(figsize=(6, 4), layout="constrained")
scores = search.cv_results_["mean_test_score"].reshape(3, 3)
ax.plot(grid["gp__n_inducing"], scores, "o-", label=[f"power {a:g}" for a in grid["gp__power"]])
ax.set(xlabel="pseudo-points", ylabel="log density, held out", xticks=grid["gp__n_inducing"])
ax.legend()
plt.show()
