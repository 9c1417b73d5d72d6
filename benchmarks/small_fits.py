"""Fit the same kernel as GaussianProcessRegressor on small data: the time and the optimum."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
from datasets import load, standardise, synthetic
from harness import Record, command_line, timed
from report import report
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, Matern, WhiteKernel

from sparse_gp_sklearn import SparseGPRegressor

KERNELS = {
    "ard-rbf": lambda d: 1.0 * RBF(np.ones(d)) + WhiteKernel(0.1),
    "ard-matern": lambda d: 1.0 * Matern(np.ones(d)) + WhiteKernel(0.1),
    "rbf": lambda d: 1.0 * RBF() + WhiteKernel(0.1),
}


def compare(args) -> Iterator[Record]:
    tables = {"synthetic": synthetic(max(args.rows), 8)}
    if args.folder:
        tables = {name: load(args.folder, name) for name in args.data}
    for n in [30] if args.tiny else args.rows:
        for name, (X, y) in tables.items():
            rows = np.random.default_rng(0).permutation(len(y))[:n]
            X, y = standardise(X[rows], X[rows])[0], y[rows]
            for family in args.kernels:
                kernel = KERNELS[family](X.shape[1])
                (exact, exact_seconds), (ours, seconds) = (
                    timed(
                        partial(kind(kernel, normalize_y=True, random_state=0).fit, X, y),
                        repeats=5 if n <= 300 and not args.tiny else 1,
                    )
                    for kind in (GaussianProcessRegressor, SparseGPRegressor)
                )
                # Their objective at our optimum, so that both values come from the same code.
                value = exact.log_marginal_likelihood(ours.kernel_.theta)
                yield {
                    "data": name,
                    "rows": len(y),
                    "kernel": family,
                    "seconds": seconds,
                    "Their time / ours": exact_seconds / seconds,
                    "nats_gained": float(value - exact.log_marginal_likelihood_value_),
                }


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("folder", nargs="?", help="the data folder; synthetic data without it")
    parser.add_argument("--data", nargs="+", default=["concrete", "kin8nm", "power"])
    parser.add_argument("--rows", nargs="+", type=int, default=[100, 1000])
    parser.add_argument("--kernels", nargs="+", default=["ard-rbf", "rbf"], choices=KERNELS)
    args = parser.parse_args()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        report("One kernel, beside GaussianProcessRegressor", compare(args))


if __name__ == "__main__":
    main()
