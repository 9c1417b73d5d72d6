"""Time everything else that users call, at a small size and a large one.

``growth`` is the exponent of the time in the size between the two: 1 is linear.
"""

from __future__ import annotations

import math
import pickle
import re
import subprocess
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from harness import command_line, show, synthetic, timed
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern, RationalQuadratic
from sklearn.model_selection import GridSearchCV

from sparse_gp_sklearn import SparseGPRegressor, partition, selection
from sparse_gp_sklearn.kernels import Columns, Periodic

COLUMNS = 6
TINY = 40
Regressor = partial(SparseGPRegressor, random_state=0)


class Row(NamedTuple):
    """``prepare(size)`` gives the call to time."""

    prepare: Callable[[int], Callable[[], Any]]
    small: int = 500
    large: int = 10_000


class OwnKernel(RBF):
    """A subclass may compute anything, so it takes the route of a user's own kernel."""


def fitting(estimator: Any, columns: int = COLUMNS, **arguments: Callable) -> Callable:
    """``fit``, with arguments that are each made from X and y."""

    def prepare(n: int) -> Callable:
        X, y = synthetic(n, columns)
        made = {name: make(X, y) for name, make in arguments.items()}
        return partial(estimator.fit, X, **{"y": y, **made})

    return prepare


def transforming(part: Any) -> Callable:
    """``transform`` by a part that has seen the same rows."""

    def prepare(n: int) -> Callable:
        X = synthetic(n, COLUMNS)[0]
        return partial(part.fit(X).transform, X)

    return prepare


@cache
def fitted(n: int, prediction: str = "auto") -> SparseGPRegressor:
    kernel = 1.0 * Matern(np.full(COLUMNS, 3.0))
    model = Regressor(kernel, noise_variance=0.01, optimizer=None, prediction=prediction)
    return model.fit(*synthetic(n, COLUMNS))


def querying(prediction: str, method: str, **options: Any) -> Callable:
    """A method of a fitted model. The size is the number of queries."""

    def prepare(n: int) -> Callable:
        model = fitted(300 if n == TINY else 10_000, prediction)
        return partial(getattr(model, method), synthetic(n, COLUMNS, seed=1)[0], **options)

    return prepare


def importing(module: str) -> Row:
    command = [sys.executable, "-c", f"import {module}"]
    return Row(lambda n: partial(subprocess.run, command, check=True), 1, 1)


def table() -> dict[str, Row]:
    """Every row, by name."""
    rows = {}
    for module in (selection, partition):
        for name in module.__all__:
            part = getattr(module, name)()
            rows[f"part/{name}.fit"] = Row(fitting(part), 5_000, 200_000)
            rows[f"part/{name}.transform"] = Row(transforming(part), 5_000, 200_000)

    ard = np.ones(COLUMNS)
    kernels = {
        "default": None,
        "rbf": 1.0 * RBF(ard),
        "matern-0.5": 1.0 * Matern(ard, nu=0.5),
        "matern-2.5": 1.0 * Matern(ard, nu=2.5),
        "quadratic": 1.0 * RationalQuadratic(),
        "dot": 1.0 * DotProduct(),
        "periodic": 1.0 * Periodic(ard, 20.0 * ard),
        "composite": 1.0 * RBF(ard) + 1.0 * Columns(Periodic(), [0]) * Matern() + DotProduct(),
    }
    rows |= {f"kernel/{name}": Row(fitting(Regressor(k))) for name, k in kernels.items()}
    for name, kernel in {"matern-2.0": Matern(nu=2.0), "custom": OwnKernel(ard)}.items():
        rows[f"kernel/{name}"] = Row(fitting(Regressor(1.0 * kernel)), 300, 3_000)

    def ragged(X, y):
        """Slabs along one column, whose sizes run from one row to several hundred."""
        return np.sqrt(np.argsort(np.argsort(X[:, 0])) * len(X) / 40_000).astype(int)

    def twenty(X, y):
        return y[:, None] * np.linspace(1, 2, 20) + np.sin(X[:, :1] * np.linspace(0, 1, 20))

    def counts(X, y):
        return 1.0 + np.arange(len(y)) % 3

    fits = {
        **{name: fitting(Regressor(partitioner=name)) for name in ("kmeans", "inducing", "random")},
        "greedy": fitting(Regressor(selector="greedy")),
        "blocks-of-4": fitting(Regressor(block_size=4)),
        "ragged-blocks": fitting(Regressor(), blocks=ragged),
        "compact": fitting(Regressor(block_size=1, n_inducing=64)),
        "tight": fitting(Regressor(objective="tight", n_inducing=64)),
        "200-features": fitting(Regressor(), columns=200),
        "20-targets": fitting(Regressor(), y=twenty),
        "sample_weight": fitting(Regressor(), sample_weight=counts),
        "sample_noise": fitting(Regressor(), sample_noise=lambda X, y: 0.002 * counts(X, y)),
    }
    rows |= {f"fit/{name}": Row(prepare) for name, prepare in fits.items()}

    for rule in ("inducing", "block", "neighbors"):
        rows[f"{rule}/mean"] = Row(querying(rule, "predict"), 100, 3_000)
        rows[f"{rule}/std"] = Row(querying(rule, "predict", return_std=True), 100, 3_000)
        rows[f"{rule}/cov"] = Row(querying(rule, "predict", return_cov=True), 100, 1_000)
        rows[f"{rule}/sample_y"] = Row(querying(rule, "sample_y", n_samples=100), 100, 1_000)

    rows["pickle/dumps"] = Row(lambda n: partial(pickle.dumps, fitted(n)), 500, 50_000)
    rows["pickle/loads"] = Row(
        lambda n: partial(pickle.loads, pickle.dumps(fitted(n))), 500, 50_000
    )
    rows["import/ours"] = importing("sparse_gp_sklearn")
    rows["import/sklearn"] = importing("sklearn.gaussian_process")
    for n_jobs in (1, 2):
        search = GridSearchCV(Regressor(), {"n_inducing": [64, 128]}, cv=2, n_jobs=n_jobs)
        rows[f"search/n_jobs-{n_jobs}"] = Row(fitting(search), 500, 5_000)
    return rows


def seconds(call: Callable[[], Any], tiny: bool) -> float:
    """A slow call is timed once. A quick one is timed again, now that it is warm."""
    first = timed(call)[1]
    return first if first > 1.0 or tiny else timed(call, 1 if first > 0.05 else 5)[1]


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--rows", default="", help="a regular expression for the rows' names")
    args = parser.parse_args()
    for name, row in table().items():
        if not re.search(args.rows, name):
            continue
        sizes = [TINY] if args.tiny else sorted({row.small, row.large})
        times = [seconds(row.prepare(n), args.tiny) for n in sizes]
        record = {"row": name, "small": sizes[0], "small_seconds": times[0]}
        if len(sizes) > 1:
            growth = math.log(times[1] / times[0], row.large / row.small)
            record |= {"large": row.large, "large_seconds": times[1], "growth": growth}
        show(record)


if __name__ == "__main__":
    main()
