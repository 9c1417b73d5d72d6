"""Time predictions: the compact model beside the peers, one row, and the mean alone.

The default model beside GPBoost is in end_to_end.py.
"""

from __future__ import annotations

from functools import partial
from operator import itemgetter

import numpy as np
from harness import Record, command_line, isolated, show, synthetic, warm
from libraries import PEERS, Case, add_peers_option, disagreement, fit_ours

COLUMNS = 8


def measure_compact(library: str, n: int, m: int, n_queries: int) -> Record:
    """Means and variances from a VFE model, which every peer has."""
    case, queries = Case.of_size(n, m, COLUMNS), synthetic(n_queries, COLUMNS, seed=2)[0]
    if library == "ours":
        calls = [partial(fit_ours(case, "vfe").predict, return_std=True)]
    else:
        calls = PEERS[library][0](case, "vfe").predict
    timings = (warm(partial(call, queries), 0.0) for call in calls)
    (mean, spread), seconds = min(timings, key=itemgetter(1))
    variance = spread**2 if library == "ours" else spread
    return {"seconds": seconds, "check": [float(np.linalg.norm(a)) for a in (mean, variance)]}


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
    for count in (1, n_queries):
        queries, baseline = synthetic(count, COLUMNS, seed=2)[0], None
        for name, (model, rows) in models.items():
            mean, std = (
                1e3 * warm(partial(model.predict, queries, return_std=flag), seconds)[1]
                for flag in (False, True)
            )
            baseline = baseline or (mean, std)
            ratios = {"mean_ratio": mean / baseline[0], "std_ratio": std / baseline[1]}
            label = {"queries": count, "model": name, "N": rows}
            show({**label, "mean_ms": mean, "std_ms": std, **ratios, "mean_share": mean / std})


def main() -> None:
    parser = command_line(__doc__)
    add_peers_option(parser)
    parser.add_argument("--inducing", nargs="+", type=int, default=[256])
    args = parser.parse_args()
    n, n_queries = (300, 100) if args.tiny else (10_000, 100_000)
    for m in [10] if args.tiny else args.inducing:
        ours = isolated(measure_compact, "ours", n, m, n_queries)
        check, label = ours.pop("check"), {"queries": n_queries, "M": m}
        show({**label, "library": "ours", **ours})
        for peer, python in args.peers:
            found = isolated(measure_compact, peer, n, m, n_queries, python=python)
            found["error"] = disagreement(check, found.pop("check"), peer)
            show({**label, "library": peer, **found, "ratio": found["seconds"] / ours["seconds"]})
    compare_regimes(*((50, 300, 5, 0.0) if args.tiny else (1_000, 20_000, 1_000, 0.2)))


if __name__ == "__main__":
    main()
