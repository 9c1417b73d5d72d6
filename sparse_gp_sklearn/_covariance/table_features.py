"""Random features of the table kernel: waves for its profile and its codes, and its own effects.

Each profile is a mixture of ``exp(−g s / 2)`` over a precision g. Given g, a frequency is normal
with variance ``g w`` in a coordinate of weight w, and each level of a large category adds a phase
of its own with variance ``g w / 2``.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from .._execution.backend import HostArray
from .basis import Basis, Expanded
from .frequencies import RAREST, matern_squares, on_sphere, stratified_tails, waves, weighted
from .table import STRETCH, Table

#: The ν of each profile, in the order of their shares.
_SMOOTHNESS = (0.5, 1.5, math.inf)


def _expand(basis: Basis, X: HostArray) -> Expanded:
    """The features, with those of every gap that a query may have."""
    return basis.allowing(basis.expand(X), np.ones(X.shape[1], dtype=bool))


def _is_unexpected_gap(basis: Basis) -> HostArray:
    """Which coordinates only mark a gap in a column that had none."""
    row = basis.expand(basis.centre[None])
    blank = row.coordinates._replace(values=0.0 * row.coordinates.values)
    row = row._replace(coordinates=blank, gaps=~row.gaps)
    return np.asarray(basis.allowing(row, row.gaps[0]).coordinates.values[0] > 0)


def _spectrum(
    nu: float, d: int, count: int, rng: np.random.RandomState
) -> tuple[HostArray, HostArray, HostArray]:
    """One profile's frequencies, a draw of g given each, and their shares of its variance."""
    tails, shares = stratified_tails(count, 1, rng)
    if nu == math.inf:
        squares, g = special.chdtri(d, tails[:, 0]), np.ones(len(tails))
    else:
        squares = STRETCH * matern_squares(d, nu, tails[:, 0])
        g = (STRETCH + squares) / rng.chisquare(2 * nu + d, len(tails))
    return on_sphere(squares, d, rng), g, shares


class _Profile(NamedTuple):
    """The waves of the function of the distance."""

    #: Of shape (coordinates, count).
    frequencies: HostArray
    amplitudes: HostArray
    #: For each large category: the size of a level's phase, and a slope and an offset in [0, 1).
    levels: HostArray

    def features(self, rows: HostArray) -> HostArray:
        """The features of rows that hold the coordinates, then the codes of those categories."""
        coordinates, codes = np.hsplit(rows, [len(self.frequencies)])
        phases = coordinates @ self.frequencies
        for column, (size, slope, offset) in zip(codes.T, self.levels, strict=True):
            distinct, index = np.unique(column, return_inverse=True)
            # These are uniform, and independent for any two levels, with no table of all levels.
            turns = distinct[:, None] * slope + offset
            phases += (size * special.ndtri(np.maximum(turns - np.floor(turns), RAREST)))[index]
        return waves(phases, self.amplitudes)


class _Match(NamedTuple):
    """The waves that tell whether two whole numbers are equal: their spectrum is flat up to π."""

    frequencies: HostArray
    amplitudes: HostArray

    @classmethod
    def draw(cls, variance: float, count: int, rng: np.random.RandomState) -> _Match:
        """One frequency from each of equal strata."""
        frequencies = math.pi * (np.arange(count) + rng.uniform(size=count)) / count
        return cls(frequencies, np.full(count, math.sqrt(variance / count)))

    def features(self, codes: HostArray) -> HostArray:
        """The features of each code."""
        return waves(codes[:, None] * self.frequencies, self.amplitudes)


@dataclass(frozen=True, eq=False)
class TableFeatures:
    """The features of a table kernel times an amplitude."""

    table: Table
    profile: _Profile
    #: The standard deviation of each effect's coefficient.
    effects: HostArray
    matches: list[_Match]

    @classmethod
    def draw(
        cls,
        table: Table,
        amplitude: float,
        theta: HostArray,
        count: int,
        rng: np.random.RandomState,
    ) -> TableFeatures:
        """The profiles share ``count`` frequencies equally, since the weakest may matter most."""
        basis, weights, each = table.basis, table.weights(theta), count // len(_SMOOTHNESS)
        coordinates, effects, codes, _ = _expand(basis, basis.centre[None])
        usual = ~_is_unexpected_gap(basis)
        spectra = [_spectrum(nu, max(int(usual.sum()), 1), each, rng) for nu in _SMOOTHNESS]
        stratified, g, shares = map(np.concatenate, zip(*spectra, strict=True))
        frequencies = np.sqrt(g) * rng.standard_normal((len(usual), len(g)))
        frequencies[usual] = stratified.T[: usual.sum()]
        shares *= amplitude * table.mixture(theta).repeat(len(g) // len(_SMOOTHNESS))
        levels = rng.uniform(size=(len(basis.apart), 3, len(g)))
        levels[:, 0] = np.sqrt(0.5 * np.outer(weights[basis.apart], g))
        return cls(
            table,
            _Profile(frequencies * weights[coordinates.terms, None] ** 0.5, shares**0.5, levels),
            np.sqrt(amplitude * weights[effects.terms]),
            [_Match.draw(amplitude * weight, each, rng) for weight in weights[codes.terms]],
        )

    @property
    def _widths(self) -> list[int]:
        parts: list[_Profile | _Match] = [self.profile, *self.matches]
        return [len(self.effects), *(2 * len(part.amplitudes) for part in parts)]

    @property
    def width(self) -> int:
        """The number of features."""
        return sum(self._widths)

    def __call__(self, X: HostArray, weights: HostArray) -> HostArray:
        """The features of each row, times weights."""
        coordinates, effects, codes, _ = _expand(self.table.basis, X[:, self.table.columns])
        of_effects, of_profile, *of_matches = (
            weights[end - width : end]
            for width, end in zip(self._widths, np.cumsum(self._widths), strict=True)
        )
        rows = np.hstack([coordinates.values, codes.values])
        out = weighted(self.profile.features, rows, of_profile)
        out += effects.values * self.effects @ of_effects
        for match, column, own in zip(self.matches, codes.values.T, of_matches, strict=True):
            distinct, index = np.unique(column, return_inverse=True)
            out += weighted(match.features, distinct, own)[index]
        return np.asarray(out)
