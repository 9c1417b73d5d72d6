"""The fixed features through which the table kernel reads a row. Host arrays in and out.

A column is described by a plain dict, whose keys switch its *terms* on:

========== ======================================================================================
``unit``   (centre, spread) of a number. The column is a coordinate of the distance.
``line``   (low, high, gain), in spreads: a straight effect, which is flat beyond those ends.
``knots``  Quantiles, in spreads: a piecewise-linear effect. With ``rank``, also a coordinate.
``pieces`` Each piece of that curve is a coordinate too, which lets a threshold interact.
``gaps``   Rows with a gap get an effect and a coordinate of their own.
``cycles`` (period, harmonics) pairs, each an effect that may grow, and a circle of coordinates.
``sites``  Irregular values that many rows share, such as stations. They are levels as well.
``levels`` The number of levels of a category. Each has an effect, and all lie equally far apart.
``means``  One number for each level, as a coordinate and as a straight effect.
========== ======================================================================================

A column with neither ``unit`` nor ``levels`` is ignored.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._execution.backend import Array, HostArray
from .._geometry import GAP, UNSEEN

type Column = dict[str, Any]

#: Up to this many levels, one indicator for each costs less than comparing codes.
_INDICATED_LEVELS = 12
#: In spreads or days. Farther values are as good as infinite, and would overflow when squared.
_FAR = 1e15
#: In spreads: a value this near to a site, as its float32 copy is, is that site.
_SITE_WIDTH = 1e-5


class Term(NamedTuple):
    """A part of the kernel with one weight."""

    column: int
    kind: str
    #: Whether it is added to the kernel. If not, it is added to the squared distance.
    additive: bool
    #: Tells a column's terms of one kind apart: a cycle's period, or a piece's number.
    period: float = 0.0


class Side(NamedTuple):
    """Features along the last axis. Those of one term are adjacent."""

    values: HostArray
    #: The term of each feature.
    terms: HostArray
    #: The slope of each in its term's column, on request.
    slopes: HostArray | None = None


#: The coordinates, the effects and the codes.
type Sides = tuple[Side, Side, Side]


class Expanded(NamedTuple):
    """Rows as the kernel sees them."""

    coordinates: Side
    effects: Side
    #: Those of the large categories, with the terms of their effects.
    codes: Side
    #: Where a number is missing.
    gaps: HostArray


class Basis:
    """The terms of some columns, and their features."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = columns
        self.terms: list[Term] = []
        self.centre, self.spread = np.array([c.get("unit", (0.0, 1.0)) for c in columns]).T
        self.levels = np.array([c.get("levels", 0) for c in columns])
        self.is_number = np.array(["unit" in c for c in columns])
        #: Whether any point between two rows is a row too.
        self.is_numeric = not any(c.get(k) for c in columns for k in ("levels", "gaps", "sites"))
        every = list(enumerate(columns))

        def having(key: str) -> list[int]:
            return [c for c, column in every if column.get(key)]

        def add(kind: str, which: Sequence[int], additive: bool, widths: Any = 1) -> HostArray:
            self.terms.extend(Term(c, kind, additive) for c in which)
            widths = np.asarray(widths, dtype=int)
            return np.repeat(np.arange(len(self.terms) - len(which), len(self.terms)), widths)

        numbers, gapped = having("unit"), having("gaps")
        self._numbers, self._gapped = np.array(numbers, dtype=int), np.array(gapped, dtype=int)
        # A level's mean, and whether it has none. That gives its effect the variance of the means.
        self._means = [
            (c, np.array([*((mean, 0.0) for mean in columns[c]["means"]), (0.0, 1.0)]).T)
            for c in having("means")
        ]
        lined, curved, ranked = having("line"), having("knots"), having("rank")
        few = [c for c in having("levels") if self.levels[c] <= _INDICATED_LEVELS]
        self._many = [c for c in having("levels") if c not in few] + having("sites")
        self._sites = [(c, np.array(columns[c]["sites"])) for c in having("sites")]
        self._build_ramps(lined, curved, ranked)
        # One more indicator stands for any level that is not known.
        slots = [level for c in few for level in range(self.levels[c] + 1)]
        self._few, self._slot_level = few, np.array(slots, dtype=float)[:, None]
        cycles = [(c, *cycle) for c in having("cycles") for cycle in columns[c]["cycles"]]
        self._build_waves(cycles)
        periods, harmonics = [cycle[:2] for cycle in cycles], [2 * cycle[2] for cycle in cycles]
        #: The ramp of each wave's line.
        self._wave_line = np.searchsorted(lined, self._wave_column)

        def add_parts(kind: str, parts: list[Any], additive: bool, widths: Any = 1) -> HostArray:
            terms = add(kind, [int(c) for c, _ in parts], additive, widths)
            for term, (_, part) in zip(np.unique(terms), parts, strict=True):
                self.terms[term] = self.terms[term]._replace(period=part)
            return terms

        self._coordinate_terms = np.concatenate(
            [
                add("value", numbers, False),
                add("rank", ranked, False),
                add("gap", gapped, False),
                add("level", few, False, self.levels[few] + 1),
                add_parts("cycle", periods, False, 2),
                add("mean", having("means"), False),
                add_parts("piece", self._pieces, False),
            ]
        )
        #: The terms that add to the distance where the first codes differ.
        self.apart = add("level", self._many, False)
        self._effect_terms = np.concatenate(
            [
                add("line", lined, True),
                add("curve", curved, True, [len(columns[c]["knots"]) - 1 for c in curved]),
                add("gap", gapped, True),
                add("level", few, True, self.levels[few] + 1),
                add_parts("cycle", periods, True, harmonics),
                add_parts("growth", periods, True, harmonics),
                add("mean", having("means"), True, 2),
                add("constant", [-1], True),
            ]
        )
        self._code_terms = add("level", self._many, True)
        #: The column of each term, or -1.
        self.source = np.array([term.column for term in self.terms])
        self.additive = np.array([term.additive for term in self.terms])
        self.is_piece = np.array([term.kind == "piece" for term in self.terms])
        #: The term of each coordinate, effect and code.
        self.sides = (self._coordinate_terms, self._effect_terms, self._code_terms)
        #: The features of a row.
        self.width = sum(map(len, self.sides))
        self._complete = self.is_number.copy()
        self._complete[self._gapped] = False

    def _build_ramps(self, lined: list[int], curved: list[int], ranked: list[int]) -> None:
        """A ramp is ``(clip(z, low, high) − middle) × gain``. Each term has a variance near one."""
        ramps: list[Any] = [(c, *self.columns[c]["line"], 0.0) for c in lined]
        ranks: list[slice] = []
        pieces: list[Any] = []
        #: The column and the number of each piece. Their ramps follow those of the effects.
        self._pieces: list[tuple[int, int]] = []
        for c in curved:
            knots = np.array(self.columns[c]["knots"])
            count, widths = len(knots) - 1, np.diff(knots)
            middles = knots[1:] - widths * (np.arange(count) + 0.5) / count
            gains = math.sqrt(6.0 / count) / widths
            if c in ranked:
                ranks.append(slice(len(ramps), len(ramps) + count))
            ramps.extend(zip([c] * count, knots[:-1], knots[1:], gains, middles, strict=True))
            if self.columns[c].get("pieces"):
                # The outer ones never end, so that a row beyond the data is far from all others.
                edges = [-np.inf, *knots[1:-1], np.inf]
                pieces.extend(zip([c] * count, edges[:-1], edges[1:], gains, middles, strict=True))
                self._pieces += [(c, number) for number in range(count)]
        table, self._n_effects = np.reshape(ramps + pieces, (-1, 5)).T, len(ramps)
        self._ramp_column = table[0].astype(int)
        self._low, self._high, self._gain, self._middle = table[1:, :, None].copy()
        self._to_ranks = np.zeros((len(ranked), len(ramps)))
        for rank, span in enumerate(ranks):
            self._to_ranks[rank, span] = math.sqrt(2.0 / (span.stop - span.start))

    def _build_waves(self, cycles: list[Any]) -> None:
        """Harmonics weaken with their number, as those of a rough periodic function do."""
        waves = [
            (c, 2.0 * math.pi * k / period, phase, 1.0 / k, k == 1)
            for c, period, count in cycles
            for k in range(1, count + 1)
            for phase in (0.0, 0.5 * math.pi)
        ]
        table = np.reshape(waves, (-1, 5)).T
        self._wave_column, self._circles = table[0].astype(int), table[4] > 0
        self._rate, self._phase, self._height = table[1:4, :, None].copy()

    def _of_levels(
        self, z: HostArray, gaps: HostArray
    ) -> tuple[HostArray, list[HostArray], HostArray]:
        """The indicators, the means and the codes, from columns in rows."""
        if not (self._few or self._many):
            return z[:0], [], z[:0]

        def known(columns: Any) -> HostArray:
            level, count = np.rint(z[columns]), self.levels[columns, None]
            return np.where((level < 0) | (level > count), count, level)

        codes = np.rint(z[self._many])
        for code, (c, sites) in zip(
            codes[len(codes) - len(self._sites) :], self._sites, strict=True
        ):
            place = np.searchsorted(sites, z[c] - _SITE_WIDTH).clip(max=len(sites) - 1)
            there = (np.abs(sites[place] - z[c]) <= _SITE_WIDTH) & ~gaps[c]
            code[...] = np.where(there, place, UNSEEN)
        means = [table.take(known(c).astype(int), axis=1, mode="clip") for c, table in self._means]
        slots = known(self._few).repeat(self.levels[self._few] + 1, axis=0) == self._slot_level
        return slots, means, codes

    def expand(
        self, X: HostArray, with_slopes: bool = False, only_distance: bool = False
    ) -> Expanded:
        """The features of rows of any batch shape. ``only_distance`` leaves out the effects."""
        # With the features first, every step reads whole contiguous rows.
        batch, x = X.shape[:-1], np.array(X.reshape(-1, X.shape[-1]).T, order="C")
        gaps = x == GAP
        np.copyto(x, self.centre[:, None], where=gaps)
        z = ((x - self.centre[:, None]) / self.spread[:, None]).clip(-_FAR, _FAR)
        ramps = z.take(self._ramp_column, axis=0)
        np.minimum(np.maximum(ramps, self._low, out=ramps), self._high, out=ramps)
        ramps -= self._middle
        ramps *= self._gain
        ramps, pieces = ramps[: self._n_effects], ramps[self._n_effects :]
        slots, means, codes = self._of_levels(z, gaps)
        angles = heights = waves = circles = growths = z[:0]
        if len(self._wave_column):
            angles = x[self._wave_column].clip(-_FAR, _FAR) * self._rate + self._phase
            heights = self._height * ~gaps[self._wave_column]
            waves = np.sin(angles) * heights
            circles, growths = waves[self._circles], waves * ramps[self._wave_line]
        values, marks = z.take(self._numbers, axis=0), gaps.take(self._gapped, axis=0)
        coordinates = [values, self._to_ranks @ ramps, marks, slots * 0.5**0.5, circles]
        coordinates += [*(mean[:1] for mean in means), pieces]
        effects = [z[:0]]
        if not only_distance:
            effects = [ramps, marks, slots, waves, growths, *means, np.ones((1, x.shape[1]))]

        def by_row(features: HostArray) -> HostArray:
            return features.T.reshape(*batch, len(features))

        def side(parts: list[HostArray], terms: HostArray, slopes: dict[int, Any]) -> Side:
            if not with_slopes:
                return Side(by_row(np.concatenate(parts)), terms)
            own = np.concatenate(
                [slopes.get(i, 0.0) + np.zeros(p.shape) for i, p in enumerate(parts)]
            )
            own *= ~gaps[self.source[terms]] / self.spread[self.source[terms], None]
            return Side(by_row(np.concatenate(parts)), terms, by_row(own))

        of_coordinates, of_effects = {}, {}
        if with_slopes:
            # On a knot, the average of the slopes on both sides.
            under = z[self._ramp_column]
            of_ramps = 0.5 * (np.sign(under - self._low) + np.sign(self._high - under)) * self._gain
            of_ramps, of_pieces = np.split(of_ramps, [self._n_effects])
            of_waves = np.cos(angles) * heights * self._rate * self.spread[self._wave_column, None]
            of_coordinates = {0: 1.0, 1: self._to_ranks @ of_ramps, 4: of_waves[self._circles]}
            of_coordinates[len(coordinates) - 1] = of_pieces
            of_growth = of_waves * ramps[self._wave_line] + waves * of_ramps[self._wave_line]
            of_effects = {0: of_ramps, 3: of_waves, 4: of_growth}
        return Expanded(
            side(coordinates, self._coordinate_terms, of_coordinates),
            side(effects, self._effect_terms, of_effects),
            Side(by_row(codes), self._code_terms),
            by_row(gaps),
        )

    def expects(self, X: HostArray) -> bool:
        """Whether rows have gaps only in the columns that had some in training."""
        return not ((X == GAP) & self._complete).any()

    def pack(self, X: HostArray) -> HostArray:
        """The features of rows that it :meth:`expects`, side by side."""
        out = np.empty((*X.shape[:-1], self.width))
        return np.concatenate([side.values for side in self.expand(X)[:3]], axis=-1, out=out)

    def unpack(self, packed: Array) -> Sides:
        """Views of packed rows, on any backend."""
        a, b = len(self.sides[0]), self.width - len(self.sides[2])
        coordinates, effects, codes = self.sides
        return (
            Side(packed[..., :a], coordinates),
            Side(packed[..., a:b], effects),
            Side(packed[..., b:], codes),
        )

    def allowing(self, rows: Expanded, missing: HostArray) -> Expanded:
        """Rows with a further feature for each term of some columns that had no gaps in training.

        A gap there lies a typical distance from every value, which widens its prediction.
        """
        unexpected = missing & self._complete

        def widened(side: Side) -> Side:
            terms = np.unique(side.terms)
            terms = terms[unexpected[self.source[terms]] & (self.source[terms] >= 0)]
            marks = rows.gaps[..., self.source[terms]] * 1.0
            order = np.argsort(every := np.append(side.terms, terms), kind="stable")
            values = np.concatenate([side.values, marks], axis=-1)[..., order]
            if side.slopes is None:
                return Side(values, every[order])
            slopes = np.concatenate([side.slopes, 0.0 * marks], axis=-1)[..., order]
            return Side(values, every[order], slopes)

        if not unexpected.any():
            return rows
        return rows._replace(coordinates=widened(rows.coordinates), effects=widened(rows.effects))
