"""Store fitted models of every kind, for later releases to load.

Run ``python -m tests.reference.make_pickles`` once for each new stored format, and keep the old
files.
"""

import pickle
from pathlib import Path

import numpy as np

from sparse_gp_sklearn import SparseGPClassifier, SparseGPRegressor
from sparse_gp_sklearn._model.stored import FORMAT
from sparse_gp_sklearn.kernels import Columns, Periodic

from ..support import surface
from ..tools_support import table, table_queries


def fitted_models():
    """Each model, with a method and its arguments. Tables are arrays, whose pickles are stable."""
    (X, y), queries, rng = surface(40), surface(5, seed=1)[0], np.random.default_rng(0)
    small = {"n_inducing": 6, "tol": 0.01, "random_state": 0}
    neighbors, counts = {"block_size": 10, "n_neighbors": 8}, rng.poisson(np.exp(1 + y))

    def regressor(*kernel, **params):
        return SparseGPRegressor(*kernel, **small | params)

    wide, signal = surface(240)
    skewed = np.exp(signal + (0.1 + 0.6 * (wide[:, 1] > 0)) * rng.standard_t(3, 240).clip(-5, 5))
    skewed[0] = -9999
    for model in [
        regressor().fit(X, y),
        regressor(block_size=1).fit(X, y),
        regressor(**neighbors).partial_fit(X[:35], y[:35]).partial_fit(X[35:], y[35:]),
        regressor(Columns(Periodic(), 0), block_size=10, prediction="block", optimizer=None).fit(
            X, y
        ),
        regressor(noise_variance=0.01).fit(X, y, blocks=X[:, 0] > 0),
        regressor().fit(X, np.column_stack([y, np.where(y > 1, np.nan, X[:, 1] + y)])),
        regressor().fit(wide, skewed),
        regressor(likelihood="student_t").fit(X, y),
        regressor(likelihood="poisson", block_size=1).fit(X, counts),
        regressor(likelihood="negative_binomial", **neighbors).fit(X, counts),
    ]:
        yield model, "predict", (queries, True)
    classes = (y > 0) * 1 + (y > 0.8)
    yield SparseGPClassifier(block_size=1, **small).fit(X, classes), "predict_proba", (queries,)

    frame, y = table(80)
    rows, queries = frame.to_numpy(), table_queries().to_numpy()
    yield regressor(**neighbors).fit(rows, y), "predict", (queries, True)
    classifier = SparseGPClassifier(class_weight="balanced", **neighbors, **small)
    yield classifier.fit(rows, np.where(y > 0.5, "yes", "no")), "predict_proba", (queries,)


if __name__ == "__main__":
    cases = [(m, method, args, getattr(m, method)(*args)) for m, method, args in fitted_models()]
    Path(__file__).with_name(f"models_format_{FORMAT}.pickle").write_bytes(pickle.dumps(cases))
