"""What happens in each stage of the race, as the default kernel grows. A user's only climbs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._data.training import Training
from .entrants import Entrants
from .problem import Search
from .race import STAGES, Estimate, finer, heat, starts
from .residuals import left_out
from .samples import Sample
from .starts import Candidate

#: Stands in for the variance of left-out errors where there are sites.
_SITE_ERROR = 0.3
#: On many rows, the noise is at least this share of the squared errors.
LEAST_NOISE = 0.03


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

    def run(self, field: list[Estimate]) -> list[Estimate]:
        """One heat."""
        problem = self.sample.problem(self.search, self.training, field[0].candidate)
        return heat(self.search, self.name, problem, field, self.slack)

    def first(self, start: Estimate) -> list[Estimate]:
        """The best starts, smooth at first and then as rough as the rows ask."""
        field = self.run(starts(self.search, self.training, self.sample, start.candidate))
        return self.run(self._roughened(field)) if start.candidate.hyperprior else field

    def grown(self, field: list[Estimate], denser: bool) -> list[Estimate]:
        """Curves and their pieces, and a look for finer structure."""
        floored = self._floor(field[0]) if denser else _as_it_is
        field = _changed(field, lambda each: floored(self.entrants.grown(each)))
        return field + (finer(self.search, self.training, self.sample, field[0]) if denser else [])

    def slimmed(self, field: list[Estimate]) -> list[Estimate]:
        """The entrants of the last stage, without the terms that have come to nothing."""
        floored = self._floor(field[0])
        return _changed(field, lambda each: floored(self.entrants.pruned(each)))

    def _floor(self, leader: Estimate) -> Callable[[Candidate], Candidate]:
        """Hold a default kernel's noise above a share of the errors on these rows.

        Where a target is flat or repeats, a sample can pass for noise-free, and other rows not.
        """
        if leader.candidate.hyperprior is None or self.training.reading.sites:
            return _as_it_is
        few = self.sample.some(2 * STAGES[0], np.random.RandomState(0))
        errors = left_out(self.search, self.training, few, leader).error
        return partial(Candidate.with_least_noise, least=LEAST_NOISE * float(np.mean(errors**2)))

    def _roughened(self, field: list[Estimate]) -> list[Estimate]:
        error = _SITE_ERROR
        if not self.training.reading.sites:
            found = left_out(self.search, self.training, self.sample, field[0])
            error = float(np.median(found.error**2))
        return _changed(field, partial(self.entrants.roughened, error=error))
