"""
Streaming updates
=================

``partial_fit`` absorbs each batch, which is far cheaper than a fit, and learns the kernel again as
the rows double. The error bars close in wherever the new rows land.
"""

import matplotlib.pyplot as plt
import numpy as np

from sparse_gp_sklearn import SparseGPRegressor, predict_interval

rng = np.random.default_rng(0)
x = np.sort(rng.uniform(0, 60, 1_200))
y = np.sin(x) + np.sin(0.37 * x) + 0.5 * np.sin(2.3 * x) + 0.2 * rng.standard_normal(len(x))
grid = np.linspace(0, 60, 600)

model = SparseGPRegressor(random_state=0)
seen = 0

figure, axes = plt.subplots(3, figsize=(9, 6), sharex=True, sharey=True, layout="constrained")
for ax, total in zip(axes, [400, 800, 1_200], strict=True):
    while seen < total:
        model.partial_fit(x[seen : seen + 100, None], y[seen : seen + 100])
        seen += 100
    mean, (low, high) = model.predict(grid[:, None]), predict_interval(model, grid[:, None])
    ax.plot(x[:seen], y[:seen], ".", color="0.3", markersize=1, label="rows")
    ax.plot(grid, mean, label="mean")
    ax.fill_between(grid, low, high, alpha=0.25, label="95% interval")
    ax.set_title(f"After {seen:,} rows")
figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3, markerscale=6)
plt.show()
