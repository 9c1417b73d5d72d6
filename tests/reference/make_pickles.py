"""Store fitted models of every kind, for later releases to load.

Run ``python -m tests.reference.make_pickles`` once for each new stored format, and keep the old
files.
"""

import pickle
from pathlib import Path

from sparse_gp_sklearn import SparseGPClassifier, SparseGPRegressor
from sparse_gp_sklearn._fitting.model import FORMAT
from sparse_gp_sklearn.kernels import Columns, Periodic

from ..support import surface

if __name__ == "__main__":
    (X, y), queries = surface(40), surface(5, seed=1)[0]
    sparse = {"n_inducing": 6, "random_state": 0}
    models = [
        SparseGPRegressor(**sparse).fit(X, y),
        SparseGPRegressor(block_size=1, **sparse).fit(X, y),
        SparseGPRegressor(block_size=10, n_neighbors=8, **sparse).fit(X, y),
        SparseGPRegressor(Columns(Periodic(), 0), block_size=10, prediction="block", **sparse).fit(
            X, y
        ),
        SparseGPRegressor(noise_variance=0.01, **sparse).fit(X, y, blocks=X[:, 0] > 0),
    ]
    cases = [(m, "predict", (queries, True), m.predict(queries, True)) for m in models]
    classifier = SparseGPClassifier(**sparse).fit(X, (y > 0) * 1 + (y > 0.8))
    cases.append((classifier, "predict_proba", (queries,), classifier.predict_proba(queries)))
    Path(__file__).with_name(f"models_format_{FORMAT}.pickle").write_bytes(pickle.dumps(cases))
