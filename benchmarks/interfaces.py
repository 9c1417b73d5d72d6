"""Time everything else that users call, at a small size and a large one.

The size is the number of queries for a call that takes them, and otherwise of training rows.
Growth is the exponent of the time in the size between the two: 1 is linear.
"""

from __future__ import annotations

import math
import pickle
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from datasets import synthetic, synthetic_raw
from harness import Record, command_line, timed
from report import report
from scoring import LEVELS
from sklearn.base import clone, is_regressor
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern, RationalQuadratic
from sklearn.model_selection import GridSearchCV

from sparse_gp_sklearn import (
    SparseGPClassifier,
    SparseGPRegressor,
    metrics,
    partition,
    predict_interval,
    predict_quantiles,
    selection,
)
from sparse_gp_sklearn.kernels import Columns, Periodic

COLUMNS = 6
TINY, LARGE = 40, 10_000
Regressor = partial(SparseGPRegressor, random_state=0)


class Row(NamedTuple):
    """``prepare(size)`` gives the call to time."""

    prepare: Callable[[int], Callable[[], Any]]
    small: int = 500
    large: int = LARGE
    #: Whether a second call would find the work done.
    once: bool = False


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
        model = fitted(300 if n == TINY else LARGE, prediction)
        return partial(getattr(model, method), synthetic(n, COLUMNS, seed=1)[0], **options)

    return prepare


def numbers(target: Callable = lambda y, rng: y) -> Callable:
    """A maker of numeric tables, whose target is drawn given a smooth function."""

    def make(n: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        X, y = synthetic(n, COLUMNS, seed)
        return X, target(y, np.random.default_rng([seed, 1]))

    return make


COUNTS = numbers(lambda y, rng: rng.poisson(np.exp(1 + y / 2)))
#: Each kind of model, with the maker of its tables.
MODELS = {
    "numbers": (Regressor(), numbers()),
    "compact": (Regressor(block_size=1, n_inducing=64), numbers()),
    "raw": (Regressor(), synthetic_raw),
    "skewed": (Regressor(), numbers(lambda y, rng: np.exp(y))),
    "student_t": (
        Regressor(likelihood="student_t"),
        numbers(lambda y, rng: y + 0.1 * rng.standard_t(2, len(y))),
    ),
    "poisson": (Regressor(likelihood="poisson"), COUNTS),
    "negative_binomial": (Regressor(likelihood="negative_binomial"), COUNTS),
    "2-classes": (SparseGPClassifier(random_state=0), numbers(lambda y, rng: y > 0)),
    "3-classes": (
        SparseGPClassifier(random_state=0),
        numbers(lambda y, rng: np.digitize(y, [-0.5, 0.5])),
    ),
}
#: The models that the timed fits leave, by kind and rows, for the tools to use.
_TRAINED: dict[tuple[str, int], Any] = {}


def train(kind: str, n: int) -> Any:
    estimator, make = MODELS[kind]
    _TRAINED[kind, n] = clone(estimator).fit(*make(n))
    return _TRAINED[kind, n]


def trained(kind: str, n: int) -> Any:
    return _TRAINED.get((kind, n)) or train(kind, n)


def asking(kind: str, tool: Callable) -> Row:
    """``tool(model, X, y)`` on new rows, for a large model."""

    def prepare(n: int) -> Callable:
        return partial(tool, trained(kind, TINY if n == TINY else LARGE), *MODELS[kind][1](n, 1))

    return Row(prepare, 100, 1_000)


def using(kind: str, tool: Callable) -> Row:
    """``tool(model, X, y)`` on the training rows, for a copy of the model."""
    make = MODELS[kind][1]
    return Row(lambda n: partial(tool, deepcopy(trained(kind, n)), *make(n)), once=True)


def tools(kind: str) -> dict[str, Row]:
    """The fit of one kind of model, and what users then do with it."""
    estimator, make = MODELS[kind]
    queries = {"predict_proba": lambda model, X, y: model.predict_proba(X)}
    uses = {"importances": lambda model, X, y: model.feature_importances_}
    if is_regressor(estimator):
        queries = {
            "predict_std": lambda model, X, y: model.predict(X, return_std=True),
            "predict_interval": lambda model, X, y: predict_interval(model, X),
            "19-quantiles": lambda model, X, y: predict_quantiles(model, X, LEVELS),
            "log_density_scorer": metrics.log_density_scorer,
            "neg_crps_scorer": metrics.neg_crps_scorer,
            "predict_gradient": lambda model, X, y: model.predict_gradient(X),
            "10-functions": lambda model, X, y: model.sample_functions(10, 0)(X),
        }
        uses["leave_one_out"] = lambda model, X, y: model.leave_one_out(X, y)
        uses["partial_fit-10"] = lambda model, X, y: model.partial_fit(*make(10, 1))
    if kind in ("numbers", "raw"):
        uses["warm_start"] = lambda model, X, y: model.set_params(warm_start=True).fit(X, y)
    rows = {"fit": Row(lambda n: partial(train, kind, n), once=True)}
    rows |= {name: asking(kind, tool) for name, tool in queries.items()}
    rows |= {name: using(kind, tool) for name, tool in uses.items()}
    return {f"model/{kind}/{name}": row for name, row in rows.items()}


def importing(module: str) -> Row:
    command = [sys.executable, "-c", f"import {module}"]
    return Row(lambda n: partial(subprocess.run, command, check=True), 1, 1)


def table() -> dict[str, Row]:
    """Every row, by name."""
    rows = {name: row for kind in MODELS for name, row in tools(kind).items()}
    for module in (selection, partition):
        for name in module.__all__:
            part = getattr(module, name)()
            rows[f"part/{name}.fit"] = Row(fitting(part), 5_000, 200_000)
            rows[f"part/{name}.transform"] = Row(transforming(part), 5_000, 200_000)

    ard = np.ones(COLUMNS)
    kernels = {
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
        "tight": fitting(Regressor(objective="tight", n_inducing=64)),
        "200-features": fitting(Regressor(), columns=200),
        "20-targets": fitting(Regressor(), y=twenty),
        "sample_weight": fitting(Regressor(), sample_weight=counts),
        "sample_noise": fitting(Regressor(), sample_noise=lambda X, y: 0.002 * counts(X, y)),
    }
    rows |= {f"fit/{name}": Row(prepare) for name, prepare in fits.items()}

    for rule in ("inducing", "block", "neighbors"):
        rows[f"rule/{rule}/mean"] = Row(querying(rule, "predict"), 100, 3_000)
        rows[f"rule/{rule}/std"] = Row(querying(rule, "predict", return_std=True), 100, 3_000)
        rows[f"rule/{rule}/cov"] = Row(querying(rule, "predict", return_cov=True), 100, 1_000)
        rows[f"rule/{rule}/sample_y"] = Row(querying(rule, "sample_y", n_samples=100), 100, 1_000)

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


def seconds(call: Callable[[], Any], once: bool) -> float:
    """A slow call is timed once. A quick one is timed again, now that it is warm."""
    first = timed(call)[1]
    return first if first > 0.2 or once else timed(call, 1 if first > 0.02 else 5)[1]


def measure(pattern: str, tiny: bool) -> Iterator[Record]:
    for name, row in table().items():
        if not re.search(pattern, name):
            continue
        sizes = [TINY] if tiny else sorted({row.small, row.large})
        times = [1e3 * seconds(row.prepare(n), tiny or row.once) for n in sizes]
        record = {"call": name, "small": sizes[0], "Small (ms)": times[0]}
        if len(sizes) > 1:
            growth = math.log(times[1] / times[0], row.large / row.small)
            record |= {"large": row.large, "Large (ms)": times[1], "growth": growth}
        yield record


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--calls", default="", help="a regular expression for the calls' names")
    args = parser.parse_args()
    report("Every interface", measure(args.calls, args.tiny))


if __name__ == "__main__":
    main()
