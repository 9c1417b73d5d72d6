"""Time predictions: the compact model beside the peers, one row, and the mean alone.

The default model beside GPBoost is in end_to_end.py.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import count
from operator import itemgetter

import numpy as np
from harness import Record, command_line, isolated, show, synthetic, warm
from libraries import PEERS, Case, add_peers_option, disagreement, fit_ours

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


def compare_regimes(n_exact: int, n: int, n_queries: int, seconds: float) -> None:
    """Each regime on one query, as a multiple of the exact GP's time, and on many."""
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
        queries, baseline = synthetic(size, COLUMNS, seed=2)[0], None
        for name, (model, rows) in models.items():
            mean, std = (
                1e3 * warm(partial(model.predict, queries, return_std=flag), seconds)[1]
                for flag in (False, True)
            )
            baseline = baseline or (mean, std)
            ratios = {"mean_ratio": mean / baseline[0], "std_ratio": std / baseline[1]}
            label = {"queries": size, "model": name, "N": rows}
            show({**label, "mean_ms": mean, "std_ms": std, **ratios, "mean_share": mean / std})


def main() -> None:
    parser = command_line(__doc__)
    add_peers_option(parser)
    parser.add_argument("--inducing", nargs="+", type=int, default=[256])
    args = parser.parse_args()
    n, n_queries = (300, 100) if args.tiny else (10_000, 100_000)
    for m in [10] if args.tiny else args.inducing:
        ours = isolated(measure_ours, n, m, n_queries)
        checks, label = ours.pop("checks"), {"queries": n_queries, "M": m}
        show({**label, "library": "ours", **ours})
        for peer, python in args.peers:
            found = isolated(measure_peer, peer, n, m, n_queries, python=python)
            found["error"] = disagreement(checks[PEERS[peer].predicts_as], found.pop("check"), peer)
            show({**label, "library": peer, **found, "ratio": found["seconds"] / ours["seconds"]})
    compare_regimes(*((50, 300, 5, 0.0) if args.tiny else (1_000, 20_000, 1_000, 0.2)))


if __name__ == "__main__":
    main()
