"""
Beside the exact GP and boosted trees
=====================================

The task is the reach of a five-joint arm, from its angles. The exact GP learns it from far fewer
rows than boosted trees need, but its time grows with the cube of the rows, so it stops early here.
The sparse GP continues its curve.
"""

import time

import matplotlib.pyplot as plt
import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics import root_mean_squared_error

from sparse_gp_sklearn import SparseGPRegressor

NOISE = 0.05
rng = np.random.default_rng(0)
X = rng.uniform(-2, 2, (17_000, 5))
y = np.abs(np.exp(1j * X.cumsum(axis=1)).sum(axis=1) + 1) + NOISE * rng.standard_normal(len(X))
X_test, y_test = X[-1_000:], y[-1_000:]

exact = GaussianProcessRegressor(1.0 * Matern(np.ones(5), nu=2.5), alpha=NOISE**2)
sizes = [250, 1_000, 4_000, 16_000]
models = {
    "SparseGPRegressor": (SparseGPRegressor(random_state=0), sizes),
    "GaussianProcessRegressor": (exact, [250, 500, 1_000]),
    "Boosted trees": (HistGradientBoostingRegressor(max_iter=500, random_state=0), sizes),
}

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
for name, (model, rows) in models.items():
    errors, seconds = [], []
    for n in rows:
        start = time.perf_counter()
        model.fit(X[:n], y[:n])
        seconds.append(time.perf_counter() - start)
        errors.append(root_mean_squared_error(y_test, model.predict(X_test)))
    left.semilogx(rows, errors, "o-", label=name)
    right.loglog(rows, seconds, "o-")
left.axhline(NOISE, color="0.5", linestyle=":", label="noise")
left.set(xlabel="training rows", ylabel="test RMSE", ylim=(0, None))
right.set(xlabel="training rows", ylabel="seconds to fit")
figure.legend(loc="outside lower center", ncols=4)
plt.show()
