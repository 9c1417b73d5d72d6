"""What happens in each stage of the race, as the default kernel grows. A user's only climbs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._data.training import Training
from .aim import aimed
from .design import PIECES
from .entrants import Entrants
from .problem import Problem, Search
from .race import STAGES, Estimate, finer, heat, starts
from .residuals import Residuals, left_out
from .samples import Sample
from .starts import Candidate

#: Stands in for the variance of left-out errors where there are sites.
_SITE_ERROR = 0.3
#: On many rows, the noise is at least this share of the squared errors.
LEAST_NOISE = 0.03
#: The noise has moved into the kernel if its share of the squared errors falls by this much.
MOVED = 0.25
#: A piece whose length scale spans fewer rows than this may put a spike at each.
_SPIKE_ROWS = 10


def _as_it_is(candidate: Candidate) -> Candidate:
    return candidate


def _changed(field: list[Estimate], change: Callable[[Candidate], Candidate]) -> list[Estimate]:
    return [replace(each, candidate=change(each.candidate), information=None) for each in field]


@dataclass(frozen=True, eq=False)
class Stage:
    """A sample, and how far a search on it goes."""

    search: Search
    training: Training
    entrants: Entrants
    sample: Sample
    name: str
    slack: float
    #: Whether it aims at the errors of rows left out.
    aims: bool = False

    def _heat(self, field: list[Estimate]) -> tuple[Problem, list[Estimate]]:
        problem = self.sample.problem(self.search, self.training, field[0].candidate)
        problem = aimed(problem, self.training, self.sample) if self.aims else problem
        return problem, heat(self.search, self.name, problem, field, self.slack)

    def run(self, field: list[Estimate]) -> list[Estimate]:
        """One heat."""
        return self._heat(field)[1]

    def checked(self, field: list[Estimate], before: Estimate) -> tuple[Problem, list[Estimate]]:
        """One heat and its problem. Pieces that take over the noise must beat a kernel with none.

        Pieces that are shorter than the gaps between rows act as a noise that varies. Where it does
        vary, many rows make them likely, but they put a spike at each row and lower no error.
        """
        problem, field = self._heat(field)
        if not self._took_noise(field[0], before):
            return problem, field
        plain = self._heat(self.grown([before], denser=False, pieces=False))
        saved = self._left_out(plain[1][0]).error ** 2 - self._left_out(field[0]).error ** 2
        return (problem, field) if saved.sum() > 2.0 * np.linalg.norm(saved) else plain

    def _took_noise(self, after: Estimate, before: Estimate) -> bool:
        """Whether a kernel with pieces calls much of the errors signal that were noise before."""
        table, noise = after.candidate.covariance.table, self.entrants.noise
        size = self.training.rows.size
        if not (after.candidate.hyperprior and table and size > STAGES[0]):
            return False
        # An aim at errors moves noise into the kernel too, but with pieces that span many rows.
        weights = table.weights(after.candidate.theta)[table.basis.is_piece]
        return bool(
            np.any(weights > self.aims * (size / (PIECES * _SPIKE_ROWS)) ** 2)
            and noise(after.candidate) < (1.0 - MOVED) * noise(before.candidate)
            and self._left_out(after).noise_share < self._left_out(before).noise_share - MOVED
        )

    def first(self, start: Estimate) -> list[Estimate]:
        """The best starts, smooth at first and then as rough as the rows ask."""
        field = self.run(starts(self.search, self.training, self.sample, start.candidate))
        return self.run(self._roughened(field)) if start.candidate.hyperprior else field

    def grown(self, field: list[Estimate], denser: bool, pieces: bool = True) -> list[Estimate]:
        """Curves and their pieces, and a look for finer structure."""
        floored = self._floor(field[0]) if denser else _as_it_is
        field = _changed(field, lambda each: floored(self.entrants.grown(each, pieces)))
        return field + (finer(self.search, self.training, self.sample, field[0]) if denser else [])

    def slimmed(self, field: list[Estimate]) -> list[Estimate]:
        """The entrants of the last stage, without the terms that have come to nothing."""
        floored = self._floor(field[0])
        return _changed(field, lambda each: floored(self.entrants.pruned(each)))

    def _left_out(self, estimate: Estimate) -> Residuals:
        few = self.sample.some(2 * STAGES[0], np.random.RandomState(0))
        return left_out(self.search, self.training, few, estimate)

    def _floor(self, leader: Estimate) -> Callable[[Candidate], Candidate]:
        """Hold a default kernel's noise above a share of the errors on these rows.

        Where a target is flat or repeats, a sample can pass for noise-free, and other rows not.
        """
        if leader.candidate.hyperprior is None or self.training.reading.sites:
            return _as_it_is
        errors = self._left_out(leader).error
        return partial(Candidate.with_least_noise, least=LEAST_NOISE * float(np.mean(errors**2)))

    def _roughened(self, field: list[Estimate]) -> list[Estimate]:
        error = _SITE_ERROR
        if not self.training.reading.sites:
            found = left_out(self.search, self.training, self.sample, field[0])
            error = float(np.median(found.error**2))
        return _changed(field, partial(self.entrants.roughened, error=error))
