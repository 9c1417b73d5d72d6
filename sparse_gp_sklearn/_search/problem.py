"""The objective on some rows, as a function of one vector."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._covariance import Covariance
from .._execution.backend import HostArray
from .._execution.chunks import Chunk, Chunked, Engine, LocalChunks, Rows
from .._inference.objective import (
    EXACT,
    Approximation,
    Evaluated,
    condition,
    evaluate,
    evaluate_independent,
)
from .._inference.posterior import Posterior
from .._inference.prior import NO_ROUNDING, Prior, Rounding
from .._inference.sites import Propagation
from .._likelihood.base import Likelihood
from .._progress import Report
from .hyperprior import Hyperprior
from .optimisers import Point, Stopping
from .starts import Scales, inner_bounds

#: In nats: sweeps that change less than this are lost in rounding.
_LEAST_TOLERANCE = 1e-12
#: The most features that a sample keeps for its rows: 128 MB.
_PACKED_ELEMENTS = 2**24


def _attempt[Result: (float, Point)](compute: Callable[[], Result]) -> Result | None:
    """A search may try hyperparameters that overflow, and must be able to step back from them."""
    try:
        with np.errstate(all="ignore"):
            result = compute()
    except np.linalg.LinAlgError:
        return None
    parts = result if isinstance(result, tuple) else [result]
    return result if all(np.isfinite(part).all() for part in parts if part is not None) else None


def chunked(
    engine: Engine,
    rows: Rows,
    labels: HostArray,
    covariance: Covariance,
    approximation: Approximation = EXACT,
    n_inducing: int = 0,
) -> LocalChunks:
    """Rows in memory, in the chunks that an objective reads."""
    if approximation.ignores_blocks:
        labels = np.arange(rows.size)
    return engine.chunks(
        rows, labels, n_inducing, covariance.matrices_held + approximation.ignores_blocks
    )


def packed(
    engine: Engine, rows: Rows, labels: HostArray, covariance: Covariance
) -> tuple[Covariance, LocalChunks]:
    """Independent blocks that are evaluated often, and the kernel that reads them."""
    data, packing = chunked(engine, rows, labels, covariance), covariance.packing(rows.X)
    if rows.size * packing.width > _PACKED_ELEMENTS:
        return covariance, data

    def pack(chunk: Chunk) -> Chunk:
        return replace(chunk, rows=chunk.rows._replace(X=packing.pack(chunk.rows.X)))

    return packing, replace(data, chunks=list(engine.workers.map(pack, data.chunks)))


@dataclass(frozen=True, eq=False)
class Problem:
    """x holds the log hyperparameters, then the pseudo-points if they move.

    With no pseudo-points, each block is an exact GP of its own.
    """

    covariance: Covariance
    data: Chunked
    #: The number of distinct rows.
    size: int
    Z: HostArray
    approximation: Approximation = EXACT
    moves: bool = False
    hyperprior: Hyperprior | None = None
    #: If it is not Gaussian, with how far from settled its sites may be, in nats.
    likelihood: Likelihood | None = None
    tolerance: float = 0.0
    rounding: Rounding = NO_ROUNDING

    @cached_property
    def sites(self) -> Propagation | None:
        """They last from one evaluation to the next."""
        tolerance = max(self.tolerance, _LEAST_TOLERANCE)
        return self.likelihood and Propagation(
            self.likelihood, self.approximation, self.data, tolerance
        )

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
        Z = self.data.backend.asarray(Z)
        return Prior.build(self.covariance.at(theta), Z, self.moves, self.rounding)

    def given(self, prior: Prior) -> Posterior:
        """The posterior under a prior. Its value leaves out the hyperprior."""
        if self.sites:
            return self.sites.settle(prior)
        return condition(prior, self.approximation, self.data)

    def posterior(self, x: HostArray) -> Posterior:
        """The same at x."""
        return self.given(self.prior(x))

    def value(self, x: HostArray) -> float:
        """The objective alone, or minus infinity where it cannot be computed."""
        value = _attempt(lambda: self.posterior(x).value)
        if value is None:
            return -np.inf
        return value + (self.hyperprior(self.unpack(x)[0]).value if self.hyperprior else 0.0)

    def evaluate(self, prior: Prior) -> Evaluated:
        """The rows' part of the objective and its derivatives."""
        if self.sites:
            return self.sites.evaluate(prior)
        if len(self.Z):
            return evaluate(prior, self.approximation, self.data)
        return evaluate_independent(prior, self.data)

    def point(self, x: HostArray) -> Point:
        """The objective and its derivatives."""
        value, theta_bar, Z_bar, H = self.evaluate(self.prior(x))
        if self.hyperprior:
            extra = self.hyperprior(self.unpack(x)[0], curved=H is not None)
            value, theta_bar = value + extra.value, theta_bar + extra.gradient
            H = None if H is None else H + extra.information
        return Point(value, np.append(theta_bar, Z_bar), H)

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
    rounding: Rounding = NO_ROUNDING
    #: As in :class:`Stopping`, for the race.
    unchecked: bool = False
    #: Once a report has asked to stop, every later stage stops at its start.
    interrupted: bool = False

    def stopping(
        self, stage: str, size: int, slack: float = 1.0, rival: float = -np.inf
    ) -> Stopping:
        """The stopping rule of a stage on this many rows, ``slack`` times looser than asked."""

        def report(iteration: int, value: float) -> bool:
            self.interrupted = self.interrupted or bool(self.report(stage, iteration, value / size))
            return self.interrupted

        return Stopping(self.max_iter, slack * self.tol * size, report, rival)
