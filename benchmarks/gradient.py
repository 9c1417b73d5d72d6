"""Time one evaluation of the objective and its gradient in the kernel, the noise and Z."""

from __future__ import annotations

from collections.abc import Iterator
from operator import itemgetter

import numpy as np
from harness import Record, command_line, isolated, timed, warm
from libraries import BLOCK_SIZE, PEERS, Case, add_peers_option, disagreement, fit_ours
from report import report

#: Rows, pseudo-points and columns.
SIZES = {"small": (5_000, 100, 8), "medium": (40_000, 512, 8), "large": (200_000, 256, 16)}


def flops(model: str, n: int, m: int) -> float:
    """The operations that the model needs, using triangular and symmetric products."""
    within_blocks = 6 * BLOCK_SIZE * m + BLOCK_SIZE**2 if model == "blocks" else 0
    return n * ((4 if model == "vfe" else 6) * m**2 + within_blocks)


def gemm_rate(side: int) -> Record:
    """The best rate of a float64 matrix product on all cores."""
    A, B, out = np.random.default_rng(0).standard_normal((3, side, side))
    seconds = min(timed(lambda: np.matmul(A, B, out=out))[1] for _ in range(5))
    return {"gflops": 2 * side**3 / seconds / 1e9}


def _record(found: tuple, seconds: float) -> Record:
    loss, Z_bar = found
    return {"seconds": seconds, "check": [np.ravel(loss).item(), float(np.linalg.norm(Z_bar))]}


def measure_ours(model: str, size: list[int], seconds: float, float64: bool) -> Record:
    """Time the function that a callable optimizer is given. A tiny tolerance rules out float32."""
    case, record = Case.of_size(*size), {}

    def optimizer(f, x0, bounds):
        (loss, gradient), each = warm(lambda: f(x0), seconds)
        record.update(_record((loss, gradient[-case.Z.size :]), each))
        return x0, loss

    fit_ours(
        case,
        model,
        optimizer=optimizer,
        optimize_inducing=True,
        **({"tol": 1e-14} if float64 else {}),
    )
    return record


def measure_peer(peer: str, model: str, size: list[int], seconds: float) -> Record:
    """Time a peer in its fastest mode."""
    first, *others = PEERS[peer].build(Case.of_size(*size), model).gradient
    best = warm(first, seconds)
    for call in others:
        call()
        if timed(call)[1] < 1.5 * best[1]:  # a mode that is clearly slower needs no repeats
            best = min(best, warm(call, seconds), key=itemgetter(1))
    return _record(*best)


def compare(args, rate: float) -> Iterator[Record]:
    sizes, fill = ([(600, 10, 3)], 0.0) if args.tiny else (map(SIZES.get, args.sizes), 0.7)
    for n, m, d in sizes:
        for model in args.models:
            label = {"N": n, "M": m, "columns": d, "model": model}
            ours = isolated(measure_ours, model, (n, m, d), fill, args.float64)
            check = ours.pop("check")
            share = flops(model, n, m) / ours["seconds"] / 1e9 / rate
            yield {**label, "library": "ours", **ours, "gemm_share": share}
            for peer, python in args.peers:
                if model in PEERS[peer].models:
                    found = isolated(measure_peer, peer, model, (n, m, d), fill, python=python)
                    found["disagreement"] = disagreement(check, found.pop("check"), peer)
                    ratio = found["seconds"] / ours["seconds"]
                    yield {**label, "library": peer, **found, "Time / ours": ratio}


def main() -> None:
    parser = command_line(__doc__)
    add_peers_option(parser)
    parser.add_argument("--sizes", nargs="+", default=list(SIZES), choices=SIZES)
    models = ["vfe", "fitc", "blocks"]
    parser.add_argument("--models", nargs="+", default=models, choices=[*models, "pep"])
    parser.add_argument("--float64", action="store_true", help="keep ours from using float32")
    args = parser.parse_args()
    rate = isolated(gemm_rate, 200 if args.tiny else 1536)["gflops"]
    title = f"One evaluation. A matrix product in float64 reaches {rate:.0f} GFLOP/s."
    report(title, compare(args, rate))


if __name__ == "__main__":
    main()
