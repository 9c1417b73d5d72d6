"""Power EP for any likelihood: sweep the sites to their fixed point, and run the Gaussian passes.

The energy is the pseudo-observations' objective plus ``Σ (ℓ − ℓ_pseudo)``. At the fixed point it
is stationary in the sites, so its gradient is that of the objective.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._execution.backend import HostArray
from .._execution.chunks import Chunk, Chunked, LocalChunks, Rows
from .._likelihood.base import Likelihood
from .._likelihood.learning import Evidence, learn
from .cavities import Cavities
from .mixing import Move, sweep
from .objective import EXACT, Approximation, Derivatives, Evaluated, Shared, differentiate
from .posterior import Posterior, Sums
from .prior import Prior
from .site_blocks import Model, Sites, gaussian_rows
from .sweep_sums import sweep_sums

#: Sites that are derived from a posterior settle this much further than the posterior must.
_INNER = 0.01
#: This many rows decide a likelihood's few parameters well enough.
_LEARNING_ROWS = 4096


class _Settled(NamedTuple):
    """What is summed over chunks that each swept alone."""

    result: Any
    correction: float
    unsettled: int


def _begin(model: Model, guess: Posterior | None, sites: Sites) -> Sums:
    sites.begin(model, guess)
    return _sums(sites)


def _move(move: Move, sites: Sites) -> Sums:
    sites.move(move)
    return _sums(sites)


def _sums(sites: Sites) -> Sums:
    return sites.blocks().sums()


def _independent(sites: Sites) -> Any:
    return sites.blocks().independent()


def _derivatives(shared: Shared, sites: Sites) -> Derivatives:
    blocks = sites.blocks()
    return blocks.derivatives(shared, blocks.beta(shared.m))


def _evidence(stride: int, sites: Sites) -> list[HostArray]:
    fields = (sites.y, sites.weight, *sites.cavities, *sites.natural)
    return [np.stack([field.ravel()[::stride] for field in fields])]


def _alone(
    model: Model,
    posterior: Posterior | None,
    tolerance: float,
    function: Callable[[Sites], Any],
    sites: Sites,
) -> _Settled:
    """Settle one chunk against a posterior that stays as it is, and apply a function to it."""
    sites.begin(model, posterior)
    settled = sites.settle(posterior, tolerance)
    return _Settled(function(sites), sites.correction, int(not settled))


def _afresh[Result](function: Callable[[Sites], Result], chunk: Chunk) -> Result:
    return function(Sites(chunk.rows))


def _size(chunk: Chunk) -> int:
    return chunk.rows.size


def _pseudo_rows(sites: Sites) -> tuple[HostArray, ...]:
    return sites.backend.to_host(sites.rows.X), *sites.pseudo_observations()


class Propagation:
    """Sites that follow one prior after another, to a tolerance in nats.

    ``LocalChunks`` keep their sites. Any other data is read afresh or lives elsewhere, so each
    pass derives the sites from the last posterior. ``guess``, under any prior, gives the first
    sites to rows that have none. With no pseudo-points each block is exact, whatever the power.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        approximation: Approximation,
        data: Chunked,
        tolerance: float,
        guess: Posterior | None = None,
    ) -> None:
        self.likelihood, self.data, self.tolerance, self.guess = likelihood, data, tolerance, guess
        self.approximation = Approximation.named("pep", approximation.power)
        #: Whether the last sweeps reached the tolerance.
        self.settled = False
        chunks = data.chunks if isinstance(data, LocalChunks) else ()
        self._sites = {chunk: Sites(chunk.rows) for chunk in chunks}
        self._size = sum(map(_size, chunks)) or data.sum(_size)
        #: The last sweeps' model, and the posterior from which sites that are not kept follow.
        self._source: tuple[Model, Posterior | None]

    def settle(self, prior: Prior) -> Posterior:
        """The posterior at the sites' fixed point. Its value is the energy."""
        with self._undone_on_failure():
            if not len(prior.Z):
                sums, correction = self._sweep_blocks(prior, _sums)
                return Posterior.build(prior, sums).plus(correction)
            model = Model(self.likelihood, self.approximation, prior)
            first = Posterior.build(prior, self._sum(partial(_begin, model, self.guess)))
            return self._sweep_sites(first) if self._sites else self._sweep_sums(model, first)

    def evaluate(self, prior: Prior) -> Evaluated:
        """The energy and its gradient, and with no pseudo-points the information too."""
        with self._undone_on_failure():
            if not len(prior.Z):
                independent, correction = self._sweep_blocks(prior, _independent)
                self._require_settled()
                evaluated: Evaluated = independent.evaluated(prior.backend)
                return evaluated._replace(value=evaluated.value + correction)
            posterior = self.settle(prior)
            self._require_settled()
            return differentiate(
                posterior,
                self.approximation,
                lambda shared: self._sum_settled(partial(_derivatives, shared)),
            )

    def learn(self) -> float:
        """Fit the likelihood's parameters to the last cavities. Returns the gain in nats."""
        if not self.likelihood.learned:
            return 0.0
        stride = -(-self._size // _LEARNING_ROWS)
        fields = np.hstack(self._sum_settled(partial(_evidence, stride)))
        (y, weight, mean, variance), power = fields[:4], self._source[0].approximation.power
        evidence = Evidence(y, weight, mean, variance, power, fields[4:])
        self.likelihood, gain = learn(self.likelihood, evidence)
        return gain * self._size / len(evidence.y)

    def pseudo_rows(self) -> Rows:
        """The sites of local chunks as Gaussian rows on the host, in row order."""
        return gaussian_rows(*self._in_row_order(_pseudo_rows))

    def cavities(self) -> Cavities:
        """The last cavities of local chunks, in row order."""
        return Cavities(*self._in_row_order(lambda sites: sites.cavities))

    def _in_row_order(self, function: Callable[[Sites], Any]) -> list[HostArray]:
        assert isinstance(self.data, LocalChunks)
        return self.data.in_row_order(lambda chunk: function(self._sites[chunk]))

    def _visit[Result](self, function: Callable[[Sites], Result], chunk: Chunk) -> Result:
        sites = self._sites[chunk]
        try:
            return function(sites)
        finally:
            if not chunk.may_keep:
                sites.release()

    def _sum[Result](self, function: Callable[[Sites], Result]) -> Result:
        return self.data.sum(partial(self._visit if self._sites else _afresh, function))

    def _sum_alone(self, tolerance: float, function: Callable[[Sites], Any]) -> _Settled:
        return self._sum(partial(_alone, *self._source, tolerance / self._size, function))

    def _sum_settled[Result](self, function: Callable[[Sites], Result]) -> Result:
        """A sum over the sites that the last sweeps ended with."""
        if self._sites:
            return self._sum(function)
        result: Result = self._sum_alone(_INNER * self.tolerance, function).result
        return result

    def _require_settled(self) -> None:
        if not self.settled:  # the gradient holds only at a fixed point, so a search must step back
            raise np.linalg.LinAlgError("The Power EP sweeps did not settle.")

    @contextmanager
    def _undone_on_failure(self) -> Iterator[None]:
        guess, before = self.guess, [sites.natural for sites in self._sites.values()]
        try:
            yield
        except np.linalg.LinAlgError:
            self.guess, self.settled = guess, False
            for sites, natural in zip(self._sites.values(), before, strict=True):
                sites.natural = natural
            raise

    def _sweep_blocks(self, prior: Prior, function: Callable[[Sites], Any]) -> tuple[Any, float]:
        """With no pseudo-points, each chunk does all its sweeps in one task."""
        self._source = Model(self.likelihood, EXACT, prior), self.guess
        result, correction, unsettled = self._sum_alone(self.tolerance, function)
        self.settled = not unsettled
        return result, correction

    def _sweep_sites(self, posterior: Posterior) -> Posterior:
        """All chunks move their sites together, and the posterior follows."""
        self._source = Model(self.likelihood, self.approximation, posterior.prior), None

        def measure() -> HostArray:
            return self._sum(lambda sites: sites.measure(posterior))

        def move(move: Move) -> None:
            nonlocal posterior
            posterior = Posterior.build(posterior.prior, self._sum(partial(_move, move)))

        self.settled = sweep(measure, move, self.tolerance)
        return posterior.plus(sum(sites.correction for sites in self._sites.values()))

    def _sweep_sums(self, model: Model, first: Posterior) -> Posterior:
        """The sums move, and each pass derives the sites from them."""
        last = _Settled(first.sums, 0.0, 0)

        def update(posterior: Posterior) -> Any:
            nonlocal last
            self._source = model, posterior
            last = self._sum_alone(_INNER * self.tolerance, _sums)
            return last.result

        posterior, settled = sweep_sums(first, update, self.tolerance)
        self.guess, self.settled = posterior, settled and not last.unsettled
        return posterior.plus(last.correction)
