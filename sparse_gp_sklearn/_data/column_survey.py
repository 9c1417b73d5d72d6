"""Find out what one column holds, from all its rows or from partitions of them."""

from typing import Any, NamedTuple

import numpy as np

from .cell_values import Kind, Level, Value, in_order, infer_kind, level_of, parse, unreadable
from .cells import Cells

#: Text that spells more distinct numbers than this in one partition is no list of codes.
_MOST_KEPT = 1000
_ONLY_GAPS: frozenset[Value] = frozenset([None])


class Finding(NamedTuple):
    """What is known of a column."""

    kind: Kind
    #: The distinct values. Text that looks numeric keeps them, since more rows may show it is not.
    values: frozenset[Value] | None = None
    #: Whether the user says that they are categories.
    declared: bool = False

    @classmethod
    def of(cls, cells: Cells, declared: bool, label: str) -> Finding:
        """Read a column. Numbers are read no further than the first, unless that is a gap."""
        if cells.kind is not None and not declared:
            empty = np.isnan(cells.values[0]) and cells.missing().all()
            return cls(Kind.NUMBER, _ONLY_GAPS) if empty else cls(cells.kind)
        found = cls._of_values(frozenset(cells.distinct(label)[0]), declared, label)
        kept = found.kind is Kind.CATEGORY or len(found.values or ()) <= _MOST_KEPT
        return found if kept else cls(found.kind)

    @classmethod
    def _of_values(cls, values: frozenset[Value], declared: bool, label: str) -> Finding:
        if values == _ONLY_GAPS:
            return cls(Kind.NUMBER, values, declared)
        return cls(Kind.CATEGORY if declared else infer_kind(values, label), values, declared)

    @property
    def empty(self) -> bool:
        """Whether every row is a gap."""
        return self.values == _ONLY_GAPS

    @property
    def levels(self) -> tuple[Level, ...]:
        """The levels in order, if they are categories."""
        values = self.values if self.kind is Kind.CATEGORY else None
        return in_order(set(map(level_of, values or ())))

    def union(self, other: Finding, label: str) -> Finding:
        """What the rows of both show."""
        if self.values is not None and other.values is not None:
            values = self.values | other.values
            return self._of_values(values, self.declared or other.declared, label)
        many, rest = (self, other) if self.values is None else (other, self)
        strays = [value for value in map(parse, rest.values or ()) if value is not None]
        if rest.kind is many.kind or (rest.values is not None and not strays):
            return many
        if strays:
            raise unreadable(label, strays)
        raise ValueError(
            f"{label} holds a {many.kind} in one partition and a {rest.kind} in another. "
            "Give it one dtype."
        )


def named_categories(chosen: Any, names: tuple[str, ...] | None, width: int) -> set[int]:
    """The positions of the columns that ``categorical_features`` lists."""
    if chosen is None or (isinstance(chosen, str) and chosen == "from_dtype"):
        return set()
    entries = np.asarray(chosen, dtype=object)
    if entries.ndim != 1:
        raise ValueError(
            "categorical_features must be 'from_dtype', None, or a list of column names, "
            f"positions or booleans, got {chosen!r}."
        )
    if not entries.size or not all(isinstance(entry, bool | np.bool_) for entry in entries):
        return {position(entry, names, width, "categorical_features: ") for entry in entries}
    if len(entries) != width:
        raise ValueError(
            f"categorical_features is a mask of {len(entries)} booleans. Give one for each of "
            f"the {width} columns of X."
        )
    return set(np.flatnonzero(entries).tolist())


def position(column: Any, names: tuple[str, ...] | None, width: int, context: str = "") -> int:
    """Where a column stands, from its name or position."""
    if isinstance(column, int | np.integer) and 0 <= column < width:
        return int(column)
    if isinstance(column, str) and column in (names or ()):
        return (names or ()).index(column)
    known = f"or one of the names {list(names)}" if names else "since X has no column names"
    raise ValueError(
        f"{context}X has no column {column!r}. Give a position from 0 to {width - 1}, {known}."
    )
