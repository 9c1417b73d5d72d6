"""How the time and memory of the default fit, and of its predictions, grow with the rows."""

from __future__ import annotations

import pickle
import tempfile
from pathlib import Path

from harness import Record, command_line, isolated, peak_megabytes, scores, show, synthetic, timed

COLUMNS = 6


def measure_fit(n: int, path: str) -> Record:
    """Fit with no arguments, and leave the model in a file."""
    from sparse_gp_sklearn import SparseGPRegressor

    X, y = synthetic(n, COLUMNS)
    model, seconds = timed(lambda: SparseGPRegressor(random_state=0).fit(X, y))
    peak = peak_megabytes()
    Path(path).write_bytes(pickle.dumps(model))
    return {"fit": seconds, "fit_peak_mb": peak, "model_mb": Path(path).stat().st_size / 2**20}


def measure_predict(n: int, path: str) -> Record:
    """Scratch memory is the peak beyond the model, the queries and the results."""
    model = pickle.loads(Path(path).read_bytes())
    X, y = synthetic(n, COLUMNS, seed=1)
    before = peak_megabytes(reset=True)
    (mean, std), seconds = timed(lambda: model.predict(X, return_std=True))
    scratch = peak_megabytes() - before - (mean.nbytes + std.nbytes) / 2**20
    return {"predict": seconds, "scratch_mb": scratch, **scores(y, mean, std, y.std())}


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[100_000, 1_000_000])
    parser.add_argument(
        "--queries",
        nargs="*",
        type=int,
        default=[10_000, 100_000],
        help="asked of the last model; a million take minutes",
    )
    args = parser.parse_args()
    rows, queries = ([50, 100], [20]) if args.tiny else (args.rows, args.queries)
    with tempfile.TemporaryDirectory() as folder:
        path, first = str(Path(folder, "model.pickle")), None
        for n in rows:
            record = isolated(measure_fit, n, path)
            first = first or record
            show({"N": n, **record, "ratio": record["fit"] / first["fit"]})
        for n in queries:
            show({"N": rows[-1], "queries": n, **isolated(measure_predict, n, path)})


if __name__ == "__main__":
    main()
