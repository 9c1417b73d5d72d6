"""Maximise an objective within bounds: a trust region for few variables, L-BFGS-B for many."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

from .._execution.backend import HostArray

#: The first and the largest step in a log hyperparameter, and one too small to matter.
_FIRST_RADIUS = 1.5
_MOST_RADIUS = 3.0
_LEAST_RADIUS = 1e-4
#: Damping, as a share of the gain that is worth an iteration, and its range in nats. Without it
#: a column that seems useless is pushed so far out that no later stage can bring it back.
_RIDGE_SHARE = 0.5
_RIDGE_RANGE = (1e-3, 1.0)
#: Rounds in which a step holds more of its entries at their limits.
_MOST_HOLDS = 5
#: A search is hopeless if this many times its next gain would leave it behind a rival.
_HOPE = 4.0
#: Steps that keep gaining less than they promised end a search after this many.
_NEWTON_WINDOW = 4
#: One step may go unchecked if the last gain was this share of its promise.
_KEPT_PROMISE = (0.7, 1.5)
#: That step is the last if promises that shrink at their last rate next fall under this many least
#: gains. A promise counts for no more than the second number of them, since early rates mislead.
_NEXT_GAINS, _MOST_GAINS = 1.5, 30.0
#: Nor is it the last while a term grows by this much, for the search may be leaving a plateau.
_GROWING = 0.5
#: L-BFGS-B's memory, and the iterations that its uneven progress is averaged over.
_MEMORY = 20
_WINDOW = 10
#: In nats: a gain that nobody would miss.
_LOST_GAIN = 0.5


class Point(NamedTuple):
    """An objective and its derivatives."""

    value: float
    gradient: HostArray
    #: A positive estimate of minus the Hessian, where the objective has one.
    information: HostArray | None = None


#: ``None`` stands for a point where the objective cannot be computed.
type Objective = Callable[[HostArray], Point | None]


class Status(IntEnum):
    """How a search ended, from best to worst."""

    CONVERGED = 0
    INTERRUPTED = 1
    OUT_OF_ITERATIONS = 2
    FAILED = 3


class Outcome(NamedTuple):
    """The best point of a search."""

    x: HostArray
    value: float
    n_iter: int
    status: Status
    information: HostArray | None = None


@dataclass(frozen=True)
class Stopping:
    """When a search ends."""

    max_iter: int
    #: The gain, in nats, that is no longer worth an iteration.
    gain: float
    #: Told the iteration and the objective. A true result interrupts the search.
    report: Callable[[int, float], bool | None]
    #: The value that another search has reached.
    rival: float = -np.inf
    #: Whether the last step may go unchecked, where that would only confirm that it is the last.
    unchecked: bool = False


def _stalled(history: list[float], window: int, gain: float) -> bool:
    """Whether the last steps gained too little on average."""
    return len(history) > window and history[-1] - history[-1 - window] < window * gain


def _best_step(
    H: HostArray, g: HostArray, low: HostArray, high: HostArray, ridge: float
) -> HostArray:
    """Nearly maximise ``gᵀs − ½ sᵀHs`` within a box, by holding what a Newton step takes out."""
    H = H + np.diag(ridge + 1e-9 * np.diagonal(H))
    step, tried = np.zeros(len(g)), [np.zeros(len(g))]
    free = (low < high) & ((low < 0) | (g > 0)) & ((high > 0) | (g < 0))
    while free.any() and len(tried) < 2 * _MOST_HOLDS:
        step[free] = 0.0
        factor = cho_factor(H[np.ix_(free, free)], check_finite=False)
        step[free] = cho_solve(factor, (g - H @ step)[free], check_finite=False)
        inside = np.clip(step, low, high)
        held = inside != step
        # Clipping can spoil a step along a narrow valley, which shortening cannot.
        shares = inside[held] / step[held]
        tried += [inside, np.clip(step * shares[shares > 0].min(initial=1.0), low, high)]
        step, free = inside.copy(), free & ~held & held.any()
    return max(tried, key=lambda s: g @ s - 0.5 * s @ H @ s)


def _secant(H: HostArray, step: HostArray, change: HostArray) -> HostArray:
    """The BFGS update, with Powell's damping to keep H positive."""
    expected = H @ step
    curvature, found = step @ expected, step @ change
    if curvature <= 1e-12:
        return H
    if found < 0.2 * curvature:
        share = 0.8 * curvature / (curvature - found)
        change = share * change + (1.0 - share) * expected
    gained = np.outer(change, change) / (step @ change)
    return np.asarray(H + gained - np.outer(expected, expected) / curvature)


def trust_region(
    objective: Objective,
    x: HostArray,
    bounds: HostArray,
    stopping: Stopping,
    information: HostArray | None = None,
) -> Outcome:
    """Newton steps on the objective's own information, or else on updates of the given one."""
    point = objective(x)
    if point is None:
        return Outcome(x, -np.inf, 0, Status.FAILED)
    H = information if point.information is None else point.information
    assert H is not None
    ridge = float(np.clip(_RIDGE_SHARE * stopping.gain, *_RIDGE_RANGE))
    radius, status, history = _FIRST_RADIUS, Status.OUT_OF_ITERATIONS, [point.value]
    kept = 0.0  # the last promise, if it came true
    for iteration in range(1, stopping.max_iter + 1):
        if stopping.report(iteration, point.value):
            status = Status.INTERRUPTED
            break
        low, high = np.maximum(bounds[:, 0] - x, -radius), np.minimum(bounds[:, 1] - x, radius)
        step = _best_step(H, point.gradient, low, high, ridge)
        promised, length = (
            point.gradient @ step - 0.5 * step @ H @ step,
            np.abs(step).max(initial=0),
        )
        # A step that a shrunken radius cut short says nothing about how much is left to gain.
        cut_short = radius < _FIRST_RADIUS and length > 0.99 * radius
        hopeless = point.value + _HOPE * promised < stopping.rival
        moved = np.clip(x + step, bounds[:, 0], bounds[:, 1])
        is_last = 0 < promised < kept and promised**2 < _NEXT_GAINS * stopping.gain * kept
        is_last = is_last and step.max() < _GROWING and not (cut_short or hopeless)
        if stopping.unchecked and is_last:
            return Outcome(moved, point.value + promised, iteration, Status.CONVERGED, H)
        if promised <= stopping.gain * (radius if cut_short else 1.0) or hopeless:
            status = Status.CONVERGED
            break
        trial = objective(moved)
        ratio = -1.0 if trial is None else (trial.value - point.value) / promised
        came_true = _KEPT_PROMISE[0] < ratio < _KEPT_PROMISE[1]
        kept = came_true * min(promised, _MOST_GAINS * stopping.gain)
        if ratio < 0.25:
            radius = (0.5 if ratio > 0 else 0.25) * length
        elif ratio > 0.6:
            radius = min(max(radius, 2.0 * length), _MOST_RADIUS)
        if trial is not None:
            if ratio > 0 and trial.information is not None:
                H = trial.information
            if ratio > 0 or trial.information is None:
                H = _secant(H, step, point.gradient - trial.gradient)
            if ratio > 0:
                x, point = moved, trial
                history.append(point.value)
        if radius < _LEAST_RADIUS or _stalled(history, _NEWTON_WINDOW, stopping.gain):
            status = Status.FAILED if trial is None else Status.CONVERGED
            break
    return Outcome(x, point.value, iteration, status, H)


def lbfgs(
    objective: Objective,
    x: HostArray,
    bounds: HostArray,
    stopping: Stopping,
    scale: HostArray,
    size: float,
) -> Outcome:
    """L-BFGS-B on the objective over ``size``, in steps of ``scale`` from x."""
    best_x, best_value = x, -np.inf
    history: list[float] = []
    status, failed = None, False

    def loss(u: HostArray) -> tuple[float, HostArray]:
        nonlocal best_x, best_value, failed
        moved = np.clip(x + scale * u, bounds[:, 0], bounds[:, 1])
        point = objective(moved)
        if point is None:
            # An infinite loss would end the search as a success. This one shortens the step.
            failed = True
            return (1.0 - best_value / size if np.isfinite(best_value) else 0.0), np.zeros(len(u))
        if point.value > best_value:
            best_x, best_value, failed = moved, point.value, False
        return -point.value / size, point.gradient * (-scale / size)

    def after_iteration(u: HostArray) -> None:
        nonlocal status
        history.append(best_value)
        if stopping.report(len(history), best_value):
            status = Status.INTERRUPTED
        elif _stalled(history, _WINDOW, stopping.gain):
            status = Status.CONVERGED
        elif len(history) >= stopping.max_iter:
            status = Status.OUT_OF_ITERATIONS
        if status is not None:
            raise StopIteration

    limitless = 2**30
    options: Any = {"maxcor": _MEMORY, "maxiter": limitless, "maxfun": limitless, "ftol": 1e-12}
    result = minimize(
        loss,
        np.zeros(len(x)),
        method="L-BFGS-B",
        jac=True,
        bounds=(bounds - x[:, None]) / scale[:, None],
        callback=after_iteration,
        options=options | {"gtol": 1e-8},
    )
    if status is None:
        # A line search that breaks down is no convergence, unless the slope promises nothing more.
        free = (
            np.clip(result.x - result.jac, *((bounds - x[:, None]) / scale[:, None]).T) - result.x
        )
        stuck = free @ free * size > max(stopping.gain, _LOST_GAIN)
        status = Status.FAILED if stuck else Status.CONVERGED
    if failed and status is Status.CONVERGED:
        status = Status.FAILED
    return Outcome(best_x, best_value, max(len(history), 1), status)


def run_callable(
    optimizer: Callable[..., Any], objective: Objective, x: HostArray, bounds: HostArray
) -> Outcome:
    """Run a user's optimizer, which minimises, as ``GaussianProcessRegressor`` does."""

    def loss(x: HostArray, eval_gradient: bool = True) -> Any:
        point = objective(np.asarray(x, dtype=float)) or Point(-np.inf, np.zeros(len(x)))
        return (-point.value, -point.gradient) if eval_gradient else -point.value

    result = optimizer(loss, x.copy(), bounds=bounds.copy())
    if not (
        isinstance(result, tuple | list) and len(result) >= 2 and np.shape(result[0]) == x.shape
    ):
        raise ValueError(
            f"optimizer must return the best x, of shape {x.shape}, and the value there. Got "
            f"{result!r:.200}."
        )
    status = Status.CONVERGED if np.isfinite(result[1]) else Status.FAILED
    return Outcome(np.asarray(result[0], dtype=float), -float(result[1]), 1, status)
