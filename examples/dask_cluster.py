"""
A Dask cluster
==============

Fit 400,000 rows that are made on the workers and stay there. Needs the ``dask`` extra.
"""

import dask
import dask.array as da
from distributed import Client, LocalCluster

from sparse_gp_sklearn import SparseGPRegressor


def make_rows(n, seed):
    rng = da.random.default_rng(seed)
    X = rng.uniform(-2, 2, size=(n, 3), chunks=(50_000, 3))
    noise = rng.normal(0, 0.1, size=n, chunks=50_000)
    return X, da.sin(2 * X[:, 0]) + X[:, 1] * da.cos(X[:, 2]) + noise


# Each worker process imports this file, and must not start a cluster of its own.
if __name__ == "__main__":
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with LocalCluster(dashboard_address=None, **options) as cluster, Client(cluster):
        model = SparseGPRegressor(n_inducing=64, random_state=0).fit(*make_rows(400_000, seed=0))

        X_test, y_test = make_rows(100_000, seed=1)
        mean, std = model.predict(X_test, return_std=True)  # lazy
        error = abs(y_test - mean)
        rmse, coverage = dask.compute((error**2).mean() ** 0.5, (error <= 1.96 * std).mean())

    print(f"RMSE: {rmse:.3f} (the noise alone gives 0.1)")
    print(f"Inside the 95% intervals: {coverage:.1%}")
    print(f"With the cluster closed, at the origin: {model.predict([[0, 0, 0]])[0]:.2f}")
