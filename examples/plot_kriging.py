"""
A map by kriging
================

Temperature falls with altitude, which is known everywhere, and varies with the weather, which is
known only at the sites. The map shows the hills even where there are no sites, and its standard
deviation shows where the weather is a guess.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sparse_gp_sklearn import SparseGPRegressor


def sites(east, north):
    altitude = 700 + 600 * np.sin(east / 5) * np.sin(north / 7)
    return pd.DataFrame({"east": east, "north": north, "altitude": altitude})


def temperature(X):
    return 15 - 0.0065 * X.altitude + 2 * np.sin(X.east / 8) * np.cos(X.north / 11)


rng = np.random.default_rng(0)
X = sites(*rng.uniform(0, 100, (2, 400))).query("east < 60 or north < 60")
model = SparseGPRegressor(random_state=0).fit(X, temperature(X) + rng.normal(0, 0.3, len(X)))

east, north = np.meshgrid(np.linspace(0, 100, 100), np.linspace(0, 100, 100))
grid = sites(east.ravel(), north.ravel())
mean, std = model.predict(grid, return_std=True, include_noise=False)

degrees = {"cmap": "coolwarm", "vmin": 5, "vmax": 16}
panels = {
    "Truth": (temperature(grid).to_numpy(), degrees),
    "Map": (mean, degrees),
    "Standard deviation, and sites": (std, {"cmap": "Oranges", "vmin": 0}),
}
figure, axes = plt.subplots(1, 3, figsize=(10, 3.1), sharey=True, layout="constrained")
for ax, (title, (values, style)) in zip(axes, panels.items(), strict=True):
    figure.colorbar(ax.pcolormesh(east, north, values.reshape(east.shape), **style))
    ax.set(title=title, xlabel="east")
axes[0].set(ylabel="north")
axes[2].plot(X.east, X.north, "k.", markersize=2)
plt.show()
