"""The objective on some rows, as a function of one vector."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self, TypeAlias, TypeVar

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from .._covariance import Covariance
from .._execution.backend import HostArray
from .._execution.chunks import Chunked, Engine, Rows
from .._inference.held_out import HeldOut, held_out
from .._inference.objective import EXACT, Approximation, condition, evaluate, evaluate_independent
from .._inference.posterior import Posterior
from .._inference.prior import Prior
from .optimisers import Point, Stopping
from .starts import Candidate, Scales, inner_bounds, random_start

#: Told the stage, the iteration and the objective for each row. A true result ends the search.
Report: TypeAlias = Callable[[str, int, float], bool | None]
Result = TypeVar("Result", float, Point, HeldOut)


def _attempt(compute: Callable[[], Result]) -> Result | None:
    """A search may try hyperparameters that overflow, and must be able to step back from them."""
    try:
        with np.errstate(all="ignore"):
            result = compute()
    except np.linalg.LinAlgError:
        return None
    parts = result if isinstance(result, tuple) else [result]
    return result if all(np.isfinite(part).all() for part in parts if part is not None) else None


@dataclass(frozen=True, eq=False)
class Problem:
    """x holds the log hyperparameters, then the pseudo-points if they move."""

    covariance: Covariance
    approximation: Approximation
    Z: HostArray
    moves: bool
    data: Chunked
    #: The number of distinct rows.
    size: int

    @classmethod
    def build(
        cls,
        engine: Engine,
        rows: Rows,
        labels: HostArray,
        covariance: Covariance,
        approximation: Approximation = EXACT,
        Z: HostArray | None = None,
        moves: bool = False,
    ) -> Self:
        """Chunk rows in memory. The defaults make each block an exact GP of its own."""
        Z = rows.X[:0] if Z is None else Z
        if approximation.ignores_blocks:
            labels = np.arange(rows.size)
        held = covariance.matrices_held + approximation.ignores_blocks
        data = engine.chunks(rows, labels, len(Z), held)
        return cls(covariance, approximation, Z, moves, data, rows.size)

    def pack(self, theta: HostArray) -> HostArray:
        """x from theta and this problem's pseudo-points."""
        return np.concatenate([theta, self.Z.ravel()]) if self.moves else theta

    def unpack(self, x: HostArray) -> tuple[HostArray, HostArray]:
        """Theta and the pseudo-points."""
        p = len(self.covariance.theta)
        return x[:p], x[p:].reshape(self.Z.shape) if self.moves else self.Z

    @property
    def bounds(self) -> HostArray:
        """The bounds on x."""
        free = np.tile([-np.inf, np.inf], (self.Z.size * self.moves, 1))
        return np.vstack([inner_bounds(self.covariance), free])

    def prior(self, x: HostArray) -> Prior:
        """The prior at x, on the data's backend."""
        theta, Z = self.unpack(x)
        return Prior.build(self.covariance.at(theta), self.data.backend.asarray(Z), self.moves)

    def posterior(self, x: HostArray) -> Posterior:
        """The posterior at x, with the objective's value."""
        return condition(self.prior(x), self.approximation, self.data)

    def value(self, x: HostArray) -> float:
        """The objective alone, or minus infinity where it cannot be computed."""
        value = _attempt(lambda: self.posterior(x).value)
        return -np.inf if value is None else value

    def held_out(self, x: HostArray) -> HeldOut | None:
        """Each row's prediction from the rest of its block, if it can be computed."""
        return _attempt(lambda: held_out(self.prior(x), self.data))

    def point(self, x: HostArray) -> Point:
        """The objective and its derivatives."""
        prior = self.prior(x)
        if len(self.Z):
            found = evaluate(prior, self.approximation, self.data)
        else:
            found = evaluate_independent(prior, self.data)
        return Point(found.value, np.append(found.theta_bar, found.Z_bar), found.information)

    def __call__(self, x: HostArray) -> Point | None:
        """As :meth:`point`, but ``None`` where it cannot be computed."""
        return _attempt(lambda: self.point(x))


@dataclass(eq=False)
class Search:
    """What all the stages of one fit share."""

    engine: Engine
    scales: Scales
    max_iter: int
    tol: float
    report: Report
    rng: np.random.RandomState
    #: On the normalised scale.
    fixed_noise: float | None = None
    #: Once a report has asked to stop, every later stage stops at its start.
    interrupted: bool = False

    def candidate(self, kernel: Kernel) -> Candidate:
        """A regressor's kernel, with its noise."""
        return Candidate.build(kernel, self.scales, self.fixed_noise)

    def restarts(self, covariance: Covariance, count: int) -> Iterator[HostArray]:
        """Random values of theta, until the search is interrupted."""
        for _ in range(count):
            if not self.interrupted:
                yield random_start(covariance, self.scales, self.rng)

    def stopping(self, stage: str, size: int, slack: float = 1.0) -> Stopping:
        """The stopping rule of a stage on this many rows, ``slack`` times looser than asked."""

        def report(iteration: int, value: float) -> bool:
            self.interrupted = self.interrupted or bool(self.report(stage, iteration, value / size))
            return self.interrupted

        return Stopping(self.max_iter, slack * self.tol * size, report)


def some_blocks(
    rows: Rows, labels: HostArray, most_rows: float, rng: np.random.RandomState
) -> tuple[Rows, HostArray]:
    """Whole blocks, drawn at random until they hold ``most_rows``."""
    if rows.size <= most_rows:
        return rows, labels
    sizes = np.bincount(labels)
    order = rng.permutation(len(sizes))
    chosen = np.zeros(len(sizes), dtype=bool)
    chosen[order[: 1 + np.searchsorted(np.cumsum(sizes[order]), most_rows)]] = True
    index = np.flatnonzero(chosen[labels])
    some, repeats = rows.take(index), np.maximum(rows.weight - 1.0, 0.0)
    if repeats.any() and not rows.noise.any():
        # A few replicates can hold most of the scatter, so each gets its share of that of all rows.
        some = some._replace(scatter=repeats[index] * (rows.scatter.sum() / repeats.sum()))
    return some, labels[index]
