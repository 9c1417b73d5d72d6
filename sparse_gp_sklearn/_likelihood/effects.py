"""Effects of single values of a column, such as a customer or a holiday, found from all rows.

Blocks and neighbours follow one distance, so they miss an effect whose rows lie all over the table,
and pseudo-points are too few for thousands of values. Such effects are solved for apart, as ridge
regressions of the residuals on a lattice, and the Gaussian process is fitted to what they leave.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._covariance.basis import Column
from .._execution.backend import HostArray
from .._geometry import GAP
from .spread import PRICE

#: The kernel has no trouble with fewer values than this.
FEWEST_VALUES = 24
#: A number gets effects if its values, or the days of the year, repeat this often.
_ROWS_A_VALUE = 4
#: Each lattice is this many times as coarse as the last.
_COARSER = 4
#: The noise variances, relative to the effects', that are tried.
_RIDGES = 2.0 ** np.arange(-1.0, 9.0, 1.5)
_SWEEPS = 3


def _calendar(days: HostArray, way: int) -> HostArray:
    """Dates, numbered in a way in which holidays recur.

    Way 1 is by month and day, 2 parts those on weekends, and 3 is "the fourth Thursday of May".
    """
    date = np.floor(np.clip(days, -1e6, 1e6)).astype("datetime64[D]")
    month = date.astype("datetime64[M]")
    day, weekday = (date - month).astype(int), (date.astype(int) + 3) % 7
    within = [day, day + 12 * 35 * (weekday > 4), day - day % 7 + weekday][way - 1]
    return np.asarray(35.0 * (month.astype(int) % 12) + within)


class Lattice(NamedTuple):
    """Evenly spaced knots in a column. The first and the last stand for all that lies beyond."""

    column: int
    origin: float
    #: Zero for a category, whose codes are the knots.
    step: float
    size: int
    #: Which of the calendar's ways to number a date applies, if any.
    calendar: int = 0

    def place(self, X: HostArray) -> tuple[HostArray, HostArray]:
        """The two knots around each row, and its share in each, both of shape (2, rows)."""
        x = X[:, self.column]
        inside = (
            np.where(x == GAP, -np.inf, _calendar(x, self.calendar) if self.calendar else x)
            - self.origin
        )
        position = np.clip(
            (inside / self.step if self.step else np.rint(inside)) + 1, 0, self.size - 1
        )
        below = np.minimum(position.astype(int), self.size - 2)
        return np.stack([below, below + 1]), np.stack([below + 1 - position, position - below])


class Effect(NamedTuple):
    """A value at each knot."""

    lattice: Lattice
    values: HostArray
    #: The weight behind each knot, and that of the prior.
    weights: HostArray
    ridge: float
    #: The noise variance, and the mean variance of the effect at training rows, which it includes.
    noise: float
    usual_variance: float


class Effects(NamedTuple):
    """The sum of several, at some rows."""

    mean: HostArray
    #: The variance beyond that of a usual training row.
    variance: HostArray
    #: How far the mean follows a training row's own target, for each unit of its weight.
    leverage: HostArray

    @classmethod
    def at(cls, effects: Sequence[Effect], X: HostArray) -> Effects:
        """Interpolate."""
        total = np.zeros((3, len(X)))
        for effect in effects:
            knots, shares = effect.lattice.place(X)
            leverage = shares / (effect.weights[knots] + effect.ridge)
            total[0] += np.sum(shares * effect.values[knots], axis=0)
            total[1] += np.maximum(effect.noise * leverage.sum(axis=0) - effect.usual_variance, 0.0)
            total[2] += np.sum(shares * leverage, axis=0)
        return cls(*total)


def lattices_of(columns: Sequence[Column], X: HostArray) -> list[Lattice]:
    """Those that may have effects."""
    return list(_lattices(columns, X))


def _lattices(columns: Sequence[Column], X: HostArray) -> Iterator[Lattice]:
    for c, column in enumerate(columns):
        if column.get("levels", 0) >= FEWEST_VALUES:
            yield Lattice(c, 0.0, 0.0, int(X[:, c].max()) + 3)
        elif "line" in column:
            values = np.unique(X[X[:, c] != GAP, c])
            if "cycles" not in column and len(values) > len(X) / _ROWS_A_VALUE:
                continue
            span = float(np.ptp(values))
            step = max(float(np.diff(values).min()), _ROWS_A_VALUE * span / len(X))
            while span >= (FEWEST_VALUES - 1) * step and len(values) >= FEWEST_VALUES:
                yield Lattice(c, float(values[0]), step, int(span / step + 1e-6) + 4)
                step *= _COARSER
            if "cycles" in column and span >= _ROWS_A_VALUE * 365:
                yield from (Lattice(c, 0.0, 0.0, 2 * 12 * 35 + 2, way) for way in (1, 2, 3))


def _fit(
    lattice: Lattice, X: HostArray, residual: HostArray, weight: HostArray, ridges: HostArray
) -> tuple[Effect, HostArray]:
    """The effect whose ridge predicts rows left out best, and the squared errors that it saves."""
    knots, shares = lattice.place(X)
    own = shares * weight
    weights, sums = (
        np.bincount(knots.ravel(), a.ravel(), lattice.size) for a in (own, own * residual)
    )
    pull, rest = shares * (sums[knots] - own * residual), weights[knots] - own

    def saved(ridge: float) -> HostArray:
        left_out = np.add(*(pull / (rest + ridge)))
        return np.asarray(weight * left_out * (2.0 * residual - left_out))

    ridge = float(max(ridges, key=lambda ridge: saved(ridge).sum()))
    noise = float(np.mean(weight * residual**2 - saved(ridge)))
    usual = noise * float(np.mean(np.add(*(shares / (weights[knots] + ridge)))))
    return Effect(lattice, sums / (weights + ridge), weights, ridge, noise, usual), saved(ridge)


def learn_effects(
    lattices: Sequence[Lattice], X: HostArray, residual: HostArray, weight: HostArray, needed: float
) -> tuple[Effect, ...]:
    """The effects that left-out rows agree with, each fitted to what the others leave."""
    residual = residual - np.average(residual, weights=weight)
    worth = max(needed, 4 * PRICE / len(X)) * weight @ residual**2

    def pays(saved: HostArray) -> bool:
        return bool(saved.sum() > max(worth, 2.0 * np.linalg.norm(saved)))

    trials = (_fit(lattice, X, residual, weight, _RIDGES) for lattice in lattices)
    hopeful = sorted(((-saved.sum(), effect.lattice) for effect, saved in trials if pays(saved)))
    effects: dict[Lattice, Effect] = {}
    for sweep in range(_SWEEPS):
        for lattice in list(effects) if sweep else [lattice for _, lattice in hopeful]:
            if sweep:
                residual = residual + Effects.at([effects[lattice]], X).mean
            elif any(
                (other.column, other.calendar) == (lattice.column, lattice.calendar)
                for other in effects
            ):
                continue
            effect, saved = _fit(lattice, X, residual, weight, _RIDGES)
            if sweep or pays(saved):
                effects[lattice], residual = effect, residual - Effects.at([effect], X).mean
    return tuple(effects.values())
