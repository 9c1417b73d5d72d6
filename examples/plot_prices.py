"""
Prices from a raw table
=======================

The table has text, dates and gaps, and the prices are skewed. With no arguments, the intervals
widen with the price, and so hold cheap and dear homes equally often.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sparse_gp_sklearn import SparseGPRegressor
from sparse_gp_sklearn.plotting import CalibrationDisplay, RelevanceDisplay, SliceDisplay

rng = np.random.default_rng(0)
n = 4_000
years = rng.uniform(0, 6, n)
homes = pd.DataFrame(
    {
        "area": rng.uniform(30, 200, n),
        "district": rng.choice(["centre", "harbour", "hills"], n),
        "built": rng.choice([1930, 1975, 2010, np.nan], n),
        "sold": pd.Timestamp("2019-01-01") + pd.to_timedelta((365 * years).round(), "D"),
    }
)
rate = homes.district.map({"centre": 5.0, "harbour": 3.5, "hills": 2.0})
price = homes.area * rate * np.where(homes.built == 1975, 0.8, 1) * 1.08**years
price *= rng.lognormal(0, 0.15, n)

model = SparseGPRegressor(random_state=0).fit(homes[:1_000], price[:1_000])
print(model.likelihood_)

figure, axes = plt.subplots(1, 3, figsize=(10, 3.3), layout="constrained")
SliceDisplay.from_estimator(model, homes, feature="area", coverage=0.9, ax=axes[0])
CalibrationDisplay.from_estimator(
    model, homes[1_000:], price[1_000:], by_prediction=True, n_bins=6, ax=axes[1]
)
RelevanceDisplay.from_estimator(model, ax=axes[2])
axes[0].set(title="A typical home", ylabel="price")
axes[1].set(title="Homes held out", ylim=(0.7, 1))
axes[2].set(title="What matters")
axes[2].margins(x=0.25)
plt.show()
