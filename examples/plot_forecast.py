"""
A forecast from dates
=====================

From the date alone, the default model finds a trend, a yearly cycle and busy weekends, and carries
them into a year that it has not seen.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sparse_gp_sklearn import SparseGPRegressor, predict_interval

rng = np.random.default_rng(0)
X = pd.DataFrame({"date": pd.date_range("2021-01-01", "2024-12-31")})
day = np.arange(len(X))
cycles = 30 * np.sin(2 * np.pi * day / 365.25) + 40 * (X.date.dt.day_of_week > 4)
y = 200 + 0.05 * day + cycles + rng.normal(0, 8, len(X))
past = X.date < "2024-01-01"

model = SparseGPRegressor(random_state=0).fit(X[past], y[past])
future = X.date[~past]
mean, (low, high) = model.predict(X[~past]), predict_interval(model, X[~past], coverage=0.9)
print(f"Inside the 90% intervals: {y[~past].between(low, high).mean():.1%}")

figure, axes = plt.subplots(2, figsize=(9, 5.5), layout="constrained")
for ax, size in zip(axes, [2, 5], strict=True):
    ax.plot(X.date[past], y[past], ".", color="0.3", markersize=size, label="seen")
    ax.plot(future, mean, linewidth=size / 4, label="forecast")
    ax.fill_between(future, low, high, alpha=0.25, label="90% interval")
    ax.plot(future, y[~past], ".", color="C1", markersize=size, label="not seen")
    ax.set(ylabel="visitors")
axes[1].set(xlim=(future.iloc[-60], future.iloc[-1]), ylim=(210, 340), title="The last two months")
figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4)
plt.show()
