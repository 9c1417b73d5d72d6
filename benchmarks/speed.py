"""The jobs that stress speed, beside other versions of this package. Each has a new process.

map      means and standard deviations on a 300 x 300 grid over two columns of a table
query    one mean and standard deviation from a model of 100,000 rows
wide     a fit on 200 rows, of 500 and of 2,000 columns
classes  a fit of 50 classes on 1,500 rows
rows     a fit on 100,000 and on a million raw rows with text, dates and gaps; this version only

The error is the RMSE on new rows in standard deviations of the target, or the log loss.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from datasets import load_raw, split, synthetic, synthetic_raw
from harness import Record, add_versions_option, command_line, isolated, timed, warm
from report import report
from scoring import class_scores, rmse

TEST_ROWS = 500


def _fitted(X, X_test, y, y_test) -> tuple[Any, Record]:
    from sparse_gp_sklearn import SparseGPRegressor

    model, seconds = timed(partial(SparseGPRegressor(random_state=0).fit, X, y))
    return model, {"seconds": seconds, "error": rmse(y_test, model.predict(X_test)) / y_test.std()}


def _drawn(make: Callable, n: int) -> tuple[Any, ...]:
    (X, y), (X_test, y_test) = make(n), make(TEST_ROWS, seed=1)
    return X, X_test, y, y_test


def draw_map(side: int, folder: str, table: str, *columns: str) -> Record:
    X, y = load_raw(folder, table)
    X = X[list(columns)].to_numpy(float)
    model, record = _fitted(*split(X, y.to_numpy()))
    axes = np.linspace(X.min(axis=0), X.max(axis=0), side).T
    grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    return record | {"seconds": timed(partial(model.predict, grid, return_std=True))[1]}


def one_query(n: int) -> Record:
    parts = _drawn(partial(synthetic, d=6), n)
    model, record = _fitted(*parts)
    rng = np.random.default_rng(0)
    window = min(n / 25_000, 4.0)  # long enough to outlast a busy moment of the machine
    seconds = warm(lambda: model.predict(rng.choice(parts[1], 1), return_std=True), window)[1]
    return record | {"seconds": seconds}


def wide(d: int, n: int) -> Record:
    """Three columns matter."""

    def make(n: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        X, y = synthetic(n, 3, seed)
        return np.hstack([X, np.random.default_rng([seed, 1]).standard_normal((n, d - 3))]), y

    return _fitted(*_drawn(make, n))[1]


def many_classes(count: int, n: int) -> Record:
    """Each class is a Gaussian cloud in eight columns."""
    from sparse_gp_sklearn import SparseGPClassifier

    rng, y = np.random.default_rng(0), np.arange(n + TEST_ROWS) % count
    X = 1.5 * rng.standard_normal((count, 8))[y] + rng.standard_normal((len(y), 8))
    model, seconds = timed(partial(SparseGPClassifier(random_state=0).fit, X[:n], y[:n]))
    found = class_scores(y[n:], model.predict_proba(X[n:]), model.classes_)
    return {"seconds": seconds, "error": found["log_loss"]}


def raw_rows(n: int) -> Record:
    return _fitted(*_drawn(synthetic_raw, n))[1]


def compare(jobs: dict[str, tuple], versions: list[tuple[str, str]], limit: float) -> Iterator:
    """A job is its function, the name of its size, the sizes, and any other arguments."""
    for name, (job, unit, sizes, *arguments) in jobs.items():
        first = None
        for size in sizes:
            label = {"job": name, "size": unit.format(size)}
            ours = isolated(job, size, *arguments)
            growth = {"Time / the smaller's": ours["seconds"] / first["seconds"]} if first else {}
            first = first or ours
            yield {**label, "version": "ours", **ours, **growth}
            for version, source in versions if job is not raw_rows else ():
                try:
                    found = isolated(job, size, *arguments, source=source, limit=limit)
                    found["Time / ours"] = found["seconds"] / ours["seconds"]
                except TimeoutError:
                    found = {"seconds": f"stopped at {limit:g}"}
                yield {**label, "version": version, **found}


def main() -> None:
    parser = command_line(__doc__)
    names = ["map", "query", "wide", "classes", "rows"]
    parser.add_argument("--jobs", nargs="+", choices=names, help="all by default")
    parser.add_argument(
        "--map", nargs=4, metavar=("FOLDER", "TABLE", "X", "Y"), help="what the map job draws"
    )
    parser.add_argument("--limit", type=float, default=60, help="seconds for another version's job")
    add_versions_option(parser)
    args = parser.parse_args()
    chosen = args.jobs or names[args.map is None :]
    if "map" in chosen and not args.map:
        parser.error("the map job needs --map")
    tiny = args.tiny
    jobs = {
        "map": (draw_map, "{0} x {0}", [10 if tiny else 300], *(args.map or ())),
        "query": (one_query, "{:,} rows", [60 if tiny else 100_000]),
        "wide": (wide, "{:,} columns", [4, 8] if tiny else [500, 2_000], 40 if tiny else 200),
        "classes": (many_classes, "{} classes", [3 if tiny else 50], 30 if tiny else 1_500),
        "rows": (raw_rows, "{:,} rows", [40, 80] if tiny else [100_000, 1_000_000]),
    }
    report("Speed", compare({name: jobs[name] for name in chosen}, args.versions, args.limit))


if __name__ == "__main__":
    main()
