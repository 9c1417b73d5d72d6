"""The default fit on small raw tables, beside GaussianProcessRegressor on standardised ones."""

from __future__ import annotations

import warnings

import numpy as np
from harness import Record, command_line, load, scores, show, split, standardise
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel

from sparse_gp_sklearn import SparseGPRegressor

DATA_SETS = ["boston", "concrete", "energy", "yacht", "wine"]


def ours(X, X_test, y, y_test) -> Record:
    model = SparseGPRegressor(random_state=0).fit(X, y)
    return scores(y_test, *model.predict(X_test, return_std=True), y.std())


def sklearn(X, X_test, y, y_test) -> Record:
    X, X_test = standardise(X, X_test)
    kernel = 1.0 * RBF(np.ones(X.shape[1])) + WhiteKernel(0.1)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = GaussianProcessRegressor(kernel, normalize_y=True).fit(X, y)
    return scores(y_test, *model.predict(X_test, return_std=True), y.std())


METHODS = {"sklearn": sklearn, "ours": ours}


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("folder", help="the data folder")
    parser.add_argument("--data", nargs="+", default=DATA_SETS)
    parser.add_argument("--methods", nargs="+", default=list(METHODS), choices=METHODS)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5), help="of the splits")
    args = parser.parse_args()
    for name in args.data:
        X, y = load(args.folder, name)
        splits = [split(X, y, seed) for seed in args.seeds]
        if args.tiny:
            splits = [split(X[:60], y[:60])]
        baseline = None
        for method in args.methods:
            records = [METHODS[method](*parts) for parts in splits]
            mean = {key: float(np.mean([r[key] for r in records])) for key in records[0]}
            baseline = baseline or mean
            excess = mean["nlpd"] - baseline["nlpd"]
            show({"data": name, "method": method, **mean, "nlpd_excess": excess})


if __name__ == "__main__":
    main()
