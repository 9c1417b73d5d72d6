"""The one place where the user's table becomes numbers."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe

from .._execution.backend import HostArray
from .._geometry import GAP, UNSEEN
from .cell_values import Kind, Level, from_days, in_order, kind_of, level_of, parse
from .cells import FEW_ROWS, Cells, WrongKindError, as_table, columns_of, names_of
from .column_survey import Finding, named_categories, position

__all__ = ["Kind", "Schema", "as_table"]

#: Squared distances between larger numbers may overflow, once a length scale has divided them.
_LARGEST = 1e120
_OWN_KERNEL = "which a kernel of your own cannot take. Leave kernel=None, or"


def _label(names: tuple[str, ...] | None, column: int) -> str:
    return f"column {names[column] if names else int(column)!r}"


def _in_range(numbers: HostArray) -> bool:
    """False for NaN too."""
    return bool(numbers.min() >= -_LARGEST and numbers.max() <= _LARGEST)


@dataclass(frozen=True)
class Schema:
    """What each column of X holds, and how it becomes a number."""

    kinds: tuple[Kind, ...]
    names: tuple[str, ...] | None
    #: Each category's values, in the order of their codes. None is the level of a gap.
    levels: tuple[tuple[Level, ...], ...]
    #: Whether the model has the user's own kernel, which takes no categories and no gaps.
    plain: bool = False
    #: The columns that held only gaps. They count as numbers, and read anything else as gaps.
    empty: tuple[int, ...] = ()
    #: Whether dates are read as ticks of their own resolution, as the first release did.
    ticks: bool = False
    #: What :meth:`union` needs. A stored schema has none.
    findings: tuple[Finding, ...] = field(default=(), compare=False, repr=False)

    @classmethod
    def learn(cls, X: Any, categorical_features: Any = "from_dtype", plain: bool = False) -> Schema:
        """The schema of training rows. Gaps and infinities are judged by :meth:`encode`."""
        table = as_table(X)
        names = names_of(table)
        named = named_categories(categorical_features, names, table.shape[1])
        by_dtype = isinstance(categorical_features, str)
        findings = []
        for c, cells in enumerate(columns_of(table)):
            label = f"X's {_label(names, c)}"
            declared = not plain and (c in named or (by_dtype and cells.declared))
            found = Finding.of(cells, declared, label)
            if plain and found.kind is Kind.CATEGORY:
                raise ValueError(
                    f"{label} holds text such as {max(found.levels, key=_is_text)!r}, "
                    f"{_OWN_KERNEL} encode the column as numbers, for example with OneHotEncoder."
                )
            findings.append(
                found._replace(kind=Kind.CATEGORY) if declared and c in named else found
            )
        return cls._of(findings, names, plain)

    @classmethod
    def _of(cls, findings: Sequence[Finding], names: tuple[str, ...] | None, plain: bool) -> Schema:
        kinds = tuple(found.kind for found in findings)
        levels = tuple(found.levels for found in findings)
        empty = tuple(c for c, found in enumerate(findings) if found.empty and not plain)
        return cls(kinds, names, levels, plain, empty, findings=tuple(findings))

    @classmethod
    def of_release(cls, n_features: int, names: Iterable[str] | None) -> Schema:
        """The schema of a model that the first release pickled."""
        labels = None if names is None else tuple(map(str, names))
        return cls((Kind.NUMBER,) * n_features, labels, ((),) * n_features, True, ticks=True)

    def union(self, other: Schema) -> Schema:
        """The schema of the rows of two partitions, each fresh from :meth:`learn` or from here."""
        if (self.names, len(self.kinds)) != (other.names, len(other.kinds)):
            raise ValueError("The partitions of X differ in their columns. Give all the same ones.")
        findings = [
            ours if ours == theirs else ours.union(theirs, f"X's {self.label(c)}")
            for c, (ours, theirs) in enumerate(zip(self.findings, other.findings, strict=True))
        ]
        return self._of(findings, self.names, self.plain)

    def extended(self, X: Any) -> Schema:
        """The schema with the new levels of X after the old ones, whose codes stay."""
        levels = list(self.levels)
        for c, cells in enumerate(columns_of(self._checked(X))):
            if self.kinds[c] is Kind.CATEGORY:
                found = set(self._levels_in(c, cells)[0])
                levels[c] += in_order(found.difference(levels[c]))
        return replace(self, levels=tuple(levels), findings=())

    def label(self, column: int) -> str:
        """A column as messages name it: "column 'age'" or "column 3"."""
        return _label(self.names, column)

    def position(self, name_or_index: str | int) -> int:
        """Where a column stands."""
        return position(name_or_index, self.names, len(self.kinds))

    @cached_property
    def _numeric(self) -> bool:
        return all(kind is Kind.NUMBER for kind in self.kinds)

    @cached_property
    def _codes(self) -> list[dict[Level, int]]:
        return [{level: code for code, level in enumerate(levels)} for levels in self.levels]

    @cached_property
    def _spellings(self) -> list[dict[Kind, dict[Level, Level]]]:
        """Each column's levels, by the kind and the value that they spell."""
        columns: list[dict[Kind, dict[Level, Level]]] = [{} for _ in self.levels]
        for spellings, levels in zip(columns, self.levels, strict=True):
            for level in levels:
                if (value := parse(level)) is not None:
                    spellings.setdefault(kind_of(value), {})[level_of(value)] = level
        return columns

    def _checked(self, X: Any) -> Any:
        table = as_table(X)
        if table.shape[1:] != (len(self.kinds),):
            width = table.shape[1]
            raise ValueError(f"X has {width} columns. Give the {len(self.kinds)} seen in fit.")
        return table

    def encode(self, X: Any) -> HostArray:
        """X as C-contiguous float64. That is X itself if nothing in it needs to change."""
        table = self._checked(X)
        if is_pandas_dataframe(table) and len(table) <= FEW_ROWS and not self.ticks:
            table = table.to_numpy(dtype=object)
        if self._numeric and isinstance(table, np.ndarray):
            if table.dtype == object and set(map(type, table.flat)) <= {float, int, bool}:
                table = table.astype(np.float64)
            if table.dtype.kind in "biuf":
                table = np.ascontiguousarray(table, dtype=np.float64)
                if _in_range(table):
                    return np.asarray(table)
        out = np.empty(table.shape)
        for c, cells in enumerate(columns_of(table)):
            read = self._categories if self.kinds[c] is Kind.CATEGORY else self._numbers
            out[:, c] = read(c, cells)
        return out

    def _levels_in(self, c: int, cells: Cells) -> tuple[list[Level], HostArray]:
        """The levels that occur in a column, and the position among them of each row."""
        values, index = cells.distinct(f"X's {self.label(c)}")
        levels = list(map(level_of, values))
        new = [v for v, level in zip(values, levels, strict=True) if level not in self._codes[c]]
        new = [value for value in new if value is not None]
        if not new or any(map(_is_text, values)) or c in self.empty:
            return levels, index
        # A file whose codes all happen to be digits is read as numbers, so that "07" comes as 7.
        respelt = self._spellings[c].get(kind_of(new[0]))
        if respelt is None:
            raise self._changed(c, WrongKindError(new[0]))
        return [v if v in self._codes[c] else respelt.get(v, v) for v in levels], index

    def _categories(self, c: int, cells: Cells) -> HostArray:
        levels, index = self._levels_in(c, cells)
        codes = self._codes[c]
        return np.array([codes.get(level, UNSEEN) for level in levels], dtype=np.float64)[index]

    def _numbers(self, c: int, cells: Cells) -> HostArray | float:
        label = f"X's {self.label(c)}"
        if self.ticks and cells.kind in (Kind.DATE, Kind.DURATION):
            warnings.warn(
                f"This model comes from a release that read {label} as ticks. It is right only if "
                f"it was fitted on the same resolution, {cells.values.dtype}. Fit it again.",
                stacklevel=2,
            )
            cells = Cells(np.where(cells.missing(), np.nan, cells.values.astype(np.float64)))
        try:
            numbers = cells.numbers(self.kinds[c], label)
        except WrongKindError as error:
            if c in self.empty:
                return GAP
            raise self._changed(c, error) from None
        if _in_range(numbers):
            return numbers
        if (huge := np.abs(numbers) > _LARGEST).any():
            raise ValueError(
                f"X contains infinity or a value too large, {numbers[huge][0]}, in {self.label(c)}"
                f". Replace it or rescale the column, so that no magnitude is over {_LARGEST}."
            )
        if self.plain:
            raise ValueError(
                f"X contains NaN or another missing value in {self.label(c)}, {_OWN_KERNEL} fill "
                "the gaps, for example with SimpleImputer."
            )
        return np.where(np.isnan(numbers), GAP, numbers)

    def _changed(self, c: int, found: WrongKindError) -> ValueError:
        held = "categories" if self.kinds[c] is Kind.CATEGORY else f"{self.kinds[c]}s"
        return ValueError(
            f"X's {self.label(c)} held {held} in fit, and now holds {found}. Convert it to {held}."
        )

    def decode(self, R: HostArray) -> HostArray:
        """Encoded rows in the user's terms. A gap is NaN or NaT, and None among categories."""
        numbers = np.where(R == GAP, np.nan, R)
        if self._numeric:
            return numbers
        out = numbers.astype(object)
        for c, kind in enumerate(self.kinds):
            if kind is Kind.CATEGORY:
                # The index of UNSEEN is that of the last entry.
                levels = np.array([*self.levels[c], None], dtype=object)
                out[:, c] = levels[np.rint(np.nan_to_num(numbers[:, c], nan=UNSEEN)).astype(int)]
            elif kind is not Kind.NUMBER:
                out[:, c] = np.fromiter(from_days(numbers[:, c], kind), object, len(out))
        return out

    def to_state(self) -> dict[str, Any]:
        """The schema in built-in types."""
        stored = ("names", "levels", "plain", "empty", "ticks")
        return {"kinds": tuple(map(str, self.kinds))} | {key: getattr(self, key) for key in stored}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Schema:
        """The inverse of :meth:`to_state`."""
        return replace(cls(**state), kinds=tuple(map(Kind, state["kinds"])))


def _is_text(value: Any) -> bool:
    return isinstance(value, str)
