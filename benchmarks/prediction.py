"""Time predictions: the compact model beside the peers, one row, and the mean alone.

The default model beside GPBoost is in numeric.py.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from operator import itemgetter

import numpy as np
from datasets import synthetic
from harness import Record, command_line, isolated, warm
from libraries import PEERS, Case, add_peers_option, disagreement, fit_ours
from report import report

COLUMNS = 8


def _inputs(n: int, m: int, n_queries: int) -> tuple[Case, np.ndarray]:
    return Case.of_size(n, m, COLUMNS), synthetic(n_queries, COLUMNS, seed=2)[0]


def _norms(mean: np.ndarray, variance: np.ndarray) -> list[float]:
    return [float(np.linalg.norm(mean)), float(np.linalg.norm(variance))]


def _afresh(predict: Callable, queries: np.ndarray) -> Callable:
    """A call on the queries in a new order each time, since GPy caches its last kernel matrices."""
    shifts = count()
    return lambda: predict(np.roll(queries, next(shifts), axis=0))


def measure_ours(*size: int) -> Record:
    """Means and standard deviations from a compact model. The power doesn't change the work."""
    (case, queries), checks = _inputs(*size), {}
    for model in ("fitc", "vfe"):
        call = _afresh(partial(fit_ours(case, model).predict, return_std=True), queries)
        mean, std = call()
        checks[model] = _norms(mean, std**2)
    return {"seconds": warm(call, 0.0)[1], "checks": checks}


def measure_peer(peer: str, *size: int) -> Record:
    """Means and variances from a peer's VFE model, in its fastest mode."""
    case, queries = _inputs(*size)
    timings = (warm(_afresh(call, queries), 0.0) for call in PEERS[peer].build(case, "vfe").predict)
    moments, seconds = min(timings, key=itemgetter(1))
    return {"seconds": seconds, "check": _norms(*moments)}


def compare_regimes(n_exact: int, n: int, n_queries: int, seconds: float) -> Iterator[Record]:
    """Each regime and scikit-learn's exact GP, on one query and on many."""
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import Matern, WhiteKernel

    from sparse_gp_sklearn import SparseGPRegressor

    kernel = 1.0 * Matern(np.full(COLUMNS, 3.0)) + WhiteKernel(0.01)
    ours = partial(SparseGPRegressor, kernel, optimizer=None, random_state=0)
    models = {
        "sklearn": (GaussianProcessRegressor(kernel, optimizer=None), n_exact),
        "exact": (ours(), n_exact),
        "local": (ours(), n),
        "block": (ours(prediction="block"), n),
        "compact": (ours(block_size=1), n),
    }
    for model, rows in models.values():
        model.fit(*synthetic(rows, COLUMNS))
    for size in (1, n_queries):
        queries = synthetic(size, COLUMNS, seed=2)[0]
        for name, (model, rows) in models.items():
            mean, std = (
                1e3 * warm(partial(model.predict, queries, return_std=flag), seconds)[1]
                for flag in (False, True)
            )
            label = {"queries": size, "model": name, "N": rows}
            yield {**label, "Mean (ms)": mean, "With std (ms)": std}


def compare_peers(peers: list, sizes: list[int], n: int, n_queries: int) -> Iterator[Record]:
    for m in sizes:
        ours = isolated(measure_ours, n, m, n_queries)
        checks, label = ours.pop("checks"), {"queries": n_queries, "M": m}
        yield {**label, "library": "ours", **ours}
        for peer, python in peers:
            found = isolated(measure_peer, peer, n, m, n_queries, python=python)
            check = checks[PEERS[peer].predicts_as]
            found["disagreement"] = disagreement(check, found.pop("check"), peer)
            ratio = found["seconds"] / ours["seconds"]
            yield {**label, "library": peer, **found, "Time / ours": ratio}


def main() -> None:
    parser = command_line(__doc__)
    add_peers_option(parser)
    parser.add_argument("--inducing", nargs="+", type=int, default=[256])
    args = parser.parse_args()
    sizes = ([10], 300, 100) if args.tiny else (args.inducing, 10_000, 100_000)
    report("A compact model's means and standard deviations", compare_peers(args.peers, *sizes))
    sizes = (50, 300, 5, 0.0) if args.tiny else (1_000, 20_000, 1_000, 0.2)
    report("Each regime, under one Matérn kernel", compare_regimes(*sizes))


if __name__ == "__main__":
    main()
