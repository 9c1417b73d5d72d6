"""
Quick start
===========

Fit 10,000 rows of numbers, text and gaps with no arguments, and check the intervals on rows held
out. A DataFrame works in the same way.
"""

import numpy as np
from sklearn.model_selection import train_test_split

from sparse_gp_sklearn import SparseGPRegressor, predict_interval

rng = np.random.default_rng(0)
hour = rng.uniform(0, 24, 12_000)
route = rng.choice(["bridge", "ring", "tunnel"], 12_000)
rain = rng.choice([0.0, 1.0, 5.0, np.nan], 12_000)
rush = np.exp(-(((hour - 17) / 2) ** 2)) * np.where(route == "bridge", 30, 10)
minutes = (20 + rush + np.nan_to_num(rain)) * rng.lognormal(0, 0.1, 12_000)

X = np.array([hour, route, rain], dtype=object).T
X_train, X_test, y_train, y_test = train_test_split(X, minutes, test_size=2_000, random_state=0)

model = SparseGPRegressor(random_state=0).fit(X_train, y_train)
low, high = predict_interval(model, X_test, coverage=0.9)

print(f"R squared: {model.score(X_test, y_test):.2f}")
print(f"Inside the 90% intervals: {np.mean((low < y_test) & (y_test < high)):.1%}")
print(f"Importance of hour, route and rain: {model.feature_importances_.round(2)}")
