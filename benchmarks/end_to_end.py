"""Accuracy and time of a whole fit with no tuning, beside the peers."""

from __future__ import annotations

import argparse
from collections import Counter

import numpy as np
from harness import Record, isolated, load, scores, show, split, standardise, timed

DATA_SETS = ["kin40k", "protein", "pol", "elevators", "bike", "california_housing"]


def ours(X, y):
    from sparse_gp_sklearn import SparseGPRegressor

    model = SparseGPRegressor(random_state=0).fit(X, y)
    return lambda X: model.predict(X, return_std=True)


def trees(X, y):
    from sklearn.ensemble import HistGradientBoostingRegressor

    model = HistGradientBoostingRegressor(max_iter=1000, random_state=0).fit(X, y)
    return lambda X: (model.predict(X), None)


def gpboost(X, y):
    from gpboost import GPModel

    model = GPModel(gp_coords=X, cov_function="matern_ard", cov_fct_shape=1.5, gp_approx="vecchia")
    model.fit(y=y)

    def predict(X):
        found = model.predict(gp_coords_pred=X, predict_var=True, predict_response=True)
        return found["mu"], np.sqrt(found["var"])

    return predict


#: Each method with the module to import before the clock starts.
METHODS = {
    "ours": (ours, "sparse_gp_sklearn"),
    "trees": (trees, "sklearn.ensemble"),
    "gpboost": (gpboost, "gpboost"),
}


def measure(method: str, folder: str, name: str, seed: int) -> Record:
    """Fit and score one method. The peers get standardised data, and ours the raw table."""
    fit, module = METHODS[method]
    __import__(module)
    X, X_test, y, y_test = split(*load(folder, name), seed)
    if method != "ours":
        (X, X_test), (y, y_test) = standardise(X, X_test), standardise(y, y_test)
    predict, fit_seconds = timed(lambda: fit(X, y))
    (mean, std), predict_seconds = timed(lambda: predict(X_test), repeats=3)
    return {**scores(y_test, mean, std, y.std()), "fit": fit_seconds, "predict": predict_seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="the data folder")
    parser.add_argument("--data", nargs="+", default=DATA_SETS)
    parser.add_argument("--methods", nargs="+", default=["ours", "trees"], choices=METHODS)
    parser.add_argument("--seed", type=int, default=0, help="seed of the split")
    args = parser.parse_args()
    total: Counter[str] = Counter()
    for name in args.data:
        for method in args.methods:
            record = isolated(measure, method, args.folder, name, args.seed)
            total[method] += record["fit"]
            show({"data": name, "method": method, **record})
    for method, seconds in total.items():
        show({"method": method, "total_fit": seconds, "ratio": seconds / total[args.methods[0]]})


if __name__ == "__main__":
    main()
