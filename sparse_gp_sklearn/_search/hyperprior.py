"""The prior on the default kernel's hyperparameters. All of the search's regularisation is here.

The log weights of the terms of one kind follow a Student's t about a common level, which is
learned. Few rows thus leave many columns tied, while its tails let a column that matters break
away at a price. The fewer rows there are for each column, the closer the tie.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._covariance import Covariance, Role
from .._execution.backend import HostArray
from .optimisers import Point

#: Where theta holds the odds of the profiles.
ROUGHNESS = slice(1, 3)
#: The t's scale at one row a column, its growth with their number, and its range.
TIE, _TIE_GROWTH, _TIE_RANGE = 0.5, 0.4, (0.5, 2.0)
#: In nats: the price of a log weight that lies e times as far out.
PRICE = 4.0
#: The standard deviation of a level, of the log amplitude and of the log odds of a profile.
_WIDTH = 3.0
#: In nats: the price of dividing the noise by e, which only noise-free rows will pay.
_NOISE_PRICE = 1.5
#: The log weights of curves and of pieces start this much below their centres.
CURVES_BELOW, PIECES_BELOW = 3.0, 0.5
#: The share of the variance that each kind of effect is expected to hold.
_EFFECT_SHARE = 0.05
#: A Newton step in a level is trusted up to this length.
_NEAR = 0.3


def _heavy(offset: HostArray, scale: float) -> tuple[float, HostArray]:
    """The t's log density, and the precision of the Gaussian that touches it there."""
    room = PRICE * scale**2
    return -0.5 * PRICE * float(np.log1p(offset**2 / room).sum()), PRICE / (room + offset**2)


@dataclass(frozen=True, eq=False)
class Hyperprior:
    """Theta holds the amplitude, the odds of the profiles, the terms' weights and any noise."""

    #: The most probable theta, and where the search starts.
    centre: HostArray
    start: HostArray
    #: The places in theta of each kind of term, and of all effects.
    kinds: list[HostArray]
    effects: HostArray
    noise: HostArray
    tie: float

    @classmethod
    def of(cls, covariance: Covariance, n_rows: float) -> Hyperprior:
        """For a default kernel at its first values."""
        assert covariance.table is not None
        basis, first = covariance.table.basis, covariance.table.share.slot
        assert first is not None
        places: dict[tuple[str, bool], list[int]] = {}
        for place, term in enumerate(basis.terms, first.start):
            # A category's distance is as plain as a number's, so they share a level.
            kind = "value" if term.kind == "level" and not term.additive else term.kind
            places.setdefault((kind, term.additive), []).append(place)
        centre, n_columns = covariance.theta.copy(), max(len(set(basis.source)) - 1, 1)
        centre[ROUGHNESS] = [-3.0, -0.5]
        centre[first] = np.log(np.where(basis.additive, _EFFECT_SHARE, 1.0) / n_columns)
        start = centre.copy()
        start[places.get(("curve", True), [])] -= CURVES_BELOW
        start[places.get(("piece", False), [])] -= PIECES_BELOW
        tie = float(np.clip(TIE * (n_rows / n_columns) ** _TIE_GROWTH, *_TIE_RANGE))
        effects, noise = (
            first.start + np.flatnonzero(basis.additive),
            covariance.roles == Role.NOISE,
        )
        return cls(
            centre, start, list(map(np.array, places.values())), effects, np.flatnonzero(noise), tie
        )

    def __call__(self, theta: HostArray, curved: bool = False) -> Point:
        """The log density up to a constant, its gradient and, on request, a positive curvature."""
        offset, gradient = theta - self.centre, np.zeros(len(theta))
        offset[self.effects] += offset[0]  # an effect's weight is relative to the amplitude
        H = np.zeros((len(theta) * curved,) * 2)
        value, precision = _heavy(offset[: ROUGHNESS.stop], _WIDTH)
        gradient[: ROUGHNESS.stop] = -precision * offset[: ROUGHNESS.stop]
        if curved:
            H[: ROUGHNESS.stop, : ROUGHNESS.stop] = np.diag(precision)
        places, kind = self._terms
        level = self._levels(own := offset[places])
        of_own, precision = _heavy(own - level[kind], self.tie)
        of_levels, pull = _heavy(level, _WIDTH)
        value += of_own + of_levels
        gradient[places] = -precision * (own - level[kind])
        if curved:
            shared = np.zeros((len(theta), len(level)))
            shared[places, kind] = precision / np.sqrt(np.bincount(kind, precision) + pull)[kind]
            H -= shared @ shared.T
            H[places, places] += precision
        gradient[0] += gradient[self.effects].sum()
        if curved:
            H[0] += H[self.effects].sum(axis=0)
            H[:, 0] += H[:, self.effects].sum(axis=1)

        below = offset[self.noise]
        value -= _NOISE_PRICE * float(np.logaddexp(0.0, -below).sum())
        gradient[self.noise] = _NOISE_PRICE / (1.0 + np.exp(below))
        return Point(value, gradient, H if curved else None)

    @cached_property
    def _terms(self) -> tuple[HostArray, HostArray]:
        """The place in theta of each term, and its kind."""
        sizes = list(map(len, self.kinds))
        return np.concatenate(self.kinds), np.repeat(np.arange(len(sizes)), sizes)

    def _levels(self, own: HostArray) -> HostArray:
        """The likeliest level of each kind, by reweighted means and, near it, Newton steps."""
        kind, count = self._terms[1], len(self.kinds)
        ranked, ends = own[np.lexsort((own, kind))], np.cumsum(sizes := np.bincount(kind))
        level = 0.5 * (ranked[ends - 1 - sizes // 2] + ranked[ends - sizes + sizes // 2])
        # A level's own prior acts as one more term, at zero.
        offsets, kind = np.append(own, np.zeros(count)), np.append(kind, np.arange(count))
        room = PRICE * np.repeat([self.tie, _WIDTH], [len(own), count]) ** 2
        for _ in range(1000):
            away = offsets - level[kind]
            precision = 1.0 / (room + away**2)
            slope, bound = np.bincount(kind, precision * away), np.bincount(kind, precision)
            curvature = 2.0 * np.bincount(kind, room * precision**2) - bound
            level += (step := slope / np.where(abs(slope) < _NEAR * curvature, curvature, bound))
            if abs(step).max() < 1e-6:
                break
        return np.asarray(level)
