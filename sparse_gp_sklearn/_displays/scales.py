"""Lay a column of numbers, dates or levels along an axis."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from .._data.cell_values import Kind, from_days
from .._execution.backend import HostArray

#: For the user's own words, in which "$" starts no formula.
PLAIN = {"parse_math": False, "usetex": False}
#: More levels than this cannot all be named on an axis.
MOST_LEVELS = 30
#: The most characters in one name, and in all that stand side by side.
_LONGEST, _ACROSS = 32, 60
#: Rows of one level are strewn over this much of the distance to the next.
_STREWN = 0.6


def shortened(name: Any) -> str:
    """A name or a level that leaves room for the picture."""
    text = "(missing)" if name is None else str(name)
    return text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"


class Scale(NamedTuple):
    """What places on an axis mean: numbers, days or positions among levels."""

    kind: Kind = Kind.NUMBER
    levels: Sequence[Any] = ()

    def named(self, name: str) -> str:
        """A column's name, with the unit that a duration is drawn in."""
        return f"{name} (days)" if self.kind is Kind.DURATION else name

    def values(self, places: HostArray) -> HostArray:
        """What matplotlib should be given."""
        return from_days(places, self.kind) if self.kind is Kind.DATE else places

    def strewn(self, places: HostArray, seed: int = 0) -> HostArray:
        """As :meth:`values`, for rows that would hide each other at a level."""
        if self.kind is not Kind.CATEGORY:
            return self.values(places)
        return places + _STREWN * np.random.default_rng(seed).uniform(-0.5, 0.5, len(places))

    def label(self, axis: Any, name: str) -> None:
        """Name an axis and its ticks."""
        axis.set_label_text(name, **PLAIN)
        if self.kind is Kind.DATE:
            dates = import_module("matplotlib.dates")
            axis.set_major_formatter(dates.ConciseDateFormatter(axis.get_major_locator()))
        elif self.kind is Kind.CATEGORY:
            ticks = range(0, len(self.levels), -(-len(self.levels) // MOST_LEVELS))
            names = [shortened(self.levels[tick]) for tick in ticks]
            crowded = axis.axis_name == "x" and max(map(len, names)) * len(names) > _ACROSS
            turned = {"rotation": 90, "fontsize": "small"} if crowded else {}
            axis.set_ticks(ticks, names, **PLAIN, **turned)
