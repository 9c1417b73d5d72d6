"""
Streaming updates
=================

The first call to ``partial_fit`` learns the kernel. Later calls absorb rows with that kernel held,
which is far cheaper than a fit. The error bars close in wherever the new rows land.
"""

import matplotlib.pyplot as plt
import numpy as np

from sparse_gp_sklearn import SparseGPRegressor

rng = np.random.default_rng(0)
x = np.sort(rng.uniform(0, 60, 3_000))
y = np.sin(x) + np.sin(0.37 * x) + 0.5 * np.sin(2.3 * x) + 0.2 * rng.standard_normal(len(x))
grid = np.linspace(0, 60, 600)

model = SparseGPRegressor(random_state=0).partial_fit(x[:1_000, None], y[:1_000])
seen = 1_000

figure, axes = plt.subplots(3, figsize=(9, 6), sharex=True, sharey=True, layout="constrained")
for ax, total in zip(axes, [1_000, 2_000, 3_000], strict=True):
    while seen < total:
        model.partial_fit(x[seen : seen + 100, None], y[seen : seen + 100])
        seen += 100
    mean, std = model.predict(grid[:, None], return_std=True)
    ax.plot(x[:seen], y[:seen], ".", color="0.3", markersize=1, label="rows")
    ax.plot(grid, mean, label="mean")
    ax.fill_between(grid, mean - 1.96 * std, mean + 1.96 * std, alpha=0.25, label="95% interval")
    ax.set_title(f"After {seen:,} rows")
figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3, markerscale=6)
plt.show()
