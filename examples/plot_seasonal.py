"""
A composite kernel on a seasonal series
=======================================

Ten years of daily readings have a trend, a yearly cycle and weather that lasts for days. A sum of
three kernels says so, and forecasts two years that it has not seen.

A forecast depends on rows far from the query, which reach it through the pseudo-points. The blocks
take care of the weather.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.signal import lfilter
from sklearn.gaussian_process.kernels import RBF, ExpSineSquared, Matern

from sparse_gp_sklearn import SparseGPRegressor

rng = np.random.default_rng(0)
years = np.arange(12 * 365) / 365
trend = 0.5 * years + 0.03 * years**2
cycle = 2 * np.sin(2 * np.pi * years) + 0.8 * np.cos(4 * np.pi * years)
weather = lfilter([0.15], [1, -0.9], rng.standard_normal(len(years)))
y = 20 + trend + cycle + weather + 0.2 * rng.standard_normal(len(years))
X, past = 2010 + years[:, None], years < 10

kernel = (
    1.0 * RBF(20.0, length_scale_bounds=(5, 100))
    + 1.0 * ExpSineSquared(periodicity=1.0, periodicity_bounds="fixed")
    + 0.1 * Matern(0.05, length_scale_bounds=(0.005, 0.5), nu=0.5)
)
model = SparseGPRegressor(kernel, random_state=0).fit(X[past], y[past])
mean, std = model.predict(X[~past], return_std=True)
print(model.kernel_)
print(f"Inside the 95% intervals: {np.mean(np.abs(y[~past] - mean) < 1.96 * std):.1%}")

figure, ax = plt.subplots(figsize=(9, 4), layout="constrained")
ax.plot(X[past], y[past], ".", color="0.3", markersize=1, label="seen")
ax.plot(X[~past], y[~past], ".", color="C1", markersize=1, label="not seen")
ax.plot(X[~past], mean, label="forecast")
ax.fill_between(X[~past, 0], mean - 1.96 * std, mean + 1.96 * std, alpha=0.25, label="95% interval")
ax.set(xlabel="year", ylabel="reading")
ax.legend(markerscale=6)
plt.show()
