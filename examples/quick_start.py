"""
Quick start
===========

Fit 20,000 rows with no arguments, and check the error bars on rows held out.
"""

import numpy as np
from sklearn.datasets import make_friedman1
from sklearn.model_selection import train_test_split

from sparse_gp_sklearn import SparseGPRegressor

X, y = make_friedman1(n_samples=22_000, noise=1.0, random_state=0)
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=2_000, random_state=0)

model = SparseGPRegressor(random_state=0).fit(X_train, y_train)
mean, std = model.predict(X_test, return_std=True)

print(f"RMSE: {np.sqrt(np.mean((y_test - mean) ** 2)):.3f} (the noise alone gives 1)")
print(f"Inside the 95% intervals: {np.mean(np.abs(y_test - mean) <= 1.96 * std):.1%}")
