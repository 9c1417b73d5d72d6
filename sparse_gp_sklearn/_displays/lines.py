"""Queries along one column of a raw table, in the table's own library and types."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pandas, is_pandas_dataframe

from .._base import SparseGP
from .._data.cell_values import Kind, Level, from_days, in_order, kind_of, level_of
from .._data.cells import Cells, WrongKindError, as_table, columns_of, names_of
from .._execution.backend import HostArray
from .._inputs import checked_table, is_dask
from .._nesting import Unwrapped
from .._validation import check_integer
from .base import default_names, position
from .scales import MOST_LEVELS, Scale


class _FromRows(NamedTuple):
    """Cells that are copied from these rows, and so keep their type whatever it is."""

    numbers: HostArray


def _kind(cells: Cells, label: str) -> Kind:
    """That of a column which may pass through any transformer, so its text stays text."""
    if cells.kind is not None:
        return cells.kind
    kinds = {kind_of(value) for value in cells.distinct(label)[0] if value is not None}
    return kinds.pop() if len(kinds) == 1 and not cells.declared else Kind.CATEGORY


@dataclass(frozen=True, eq=False)
class _Column:
    cells: Cells
    kind: Kind
    label: str

    @cached_property
    def levels(self) -> tuple[list[Level], HostArray]:
        """The distinct values, and each row's position among them."""
        values, index = self.cells.distinct(self.label)
        levels = list(in_order(set(map(level_of, values))))
        codes = {level: code for code, level in enumerate(levels)}
        return levels, np.array([codes[level_of(value)] for value in values])[index]

    def numbers(self, cells: Cells) -> HostArray:
        """Numbers or days."""
        try:
            return cells.numbers(self.kind, self.label)
        except WrongKindError as error:
            raise ValueError(f"{self.label} holds {self.kind}s. Give one, not {error}.") from None

    def cells_for(self, numbers: HostArray) -> HostArray:
        """The inverse of :meth:`numbers`."""
        return numbers if self.kind is Kind.NUMBER else from_days(numbers, self.kind)

    def typical(self) -> int:
        """A row that has the most frequent level, or the middle value."""
        if self.kind is Kind.CATEGORY:
            return int(np.argmax(self.levels[1] == np.bincount(self.levels[1]).argmax()))
        numbers = self.numbers(self.cells)
        middle = max(int(np.count_nonzero(~np.isnan(numbers))) - 1, 0) // 2
        return int(np.argpartition(numbers, middle)[middle])

    def held(self, value: Any, n: int) -> HostArray:
        """One of the user's values, n times."""
        cells = _objects([value] * n)
        return cells if self.kind is Kind.CATEGORY else self.cells_for(self.numbers(Cells(cells)))


class Line(NamedTuple):
    """The queries, and where they and the table's rows lie on the axis."""

    queries: Any
    name: str
    scale: Scale
    places: HostArray
    of_rows: HostArray


def _objects(values: Any) -> HostArray:
    return np.fromiter(values, object, len(values))


def _along_levels(
    column: _Column, grid: Any, order: Any
) -> tuple[Any, Scale, HostArray, HostArray]:
    levels, codes = column.levels
    if np.ndim(grid):
        cells: Any = _objects(list(grid))
        shown, index = Cells(cells).distinct(column.label)
        named = [level_of(shown[i]) for i in index]
    else:
        first, counts = np.unique(codes, return_index=True, return_counts=True)[1:]
        common = np.sort(np.argsort(-counts, kind="stable")[: min(grid, MOST_LEVELS)])
        common = common if order is None else common[np.argsort(order[first[common]])]
        cells, named = _FromRows(first[common]), [levels[code] for code in common]
    places = {level: place for place, level in enumerate(named)}
    of_rows = np.array([places.get(level, np.nan) for level in levels], dtype=float)[codes]
    return cells, Scale(Kind.CATEGORY, named), np.arange(float(len(named))), of_rows


def _along_numbers(column: _Column, grid: Any) -> tuple[Any, Scale, HostArray, HostArray]:
    of_rows = column.numbers(column.cells)
    seen = of_rows[~np.isnan(of_rows)]
    if np.ndim(grid):
        places = np.sort(column.numbers(Cells(_objects(np.ravel(grid)))))
    elif not len(seen):
        raise ValueError(f"{column.label} holds only gaps. Give the points as grid.")
    else:
        places = np.linspace(seen.min(), seen.max(), grid)
        if column.kind is Kind.DATE and not np.any(seen % 1):
            places = np.unique(places.round())
    return column.cells_for(places), Scale(column.kind), places, of_rows


def _pandas_column(series: Any, cells: Any) -> Any:
    if isinstance(cells, _FromRows):
        return series.iloc[cells.numbers].reset_index(drop=True)
    new = get_pandas().Series(cells)
    if hasattr(series, "cat") and not new.dropna().isin(series.cat.categories).all():
        raise ValueError(
            f"The column {series.name!r} has no such level. Give one of "
            f"{list(series.cat.categories)!r:.200}."
        )
    if getattr(series.dtype, "tz", None):
        new = new.dt.tz_localize("UTC")
    return new.infer_objects() if series.dtype.kind in "fiu" else new.astype(series.dtype)


def _narwhals_column(series: nw.Series[Any], cells: Any) -> nw.Series[Any]:
    if isinstance(cells, _FromRows):
        return series[cells.numbers]
    values = cells.tolist() if cells.dtype == object else cells
    new = nw.new_series(series.name, values, backend=series.implementation)
    return new if series.dtype.is_numeric() else new.cast(series.dtype)


def _table(X: Any, columns: list[Any]) -> Any:
    """A table like X with these columns."""
    if is_pandas_dataframe(X):
        built = [_pandas_column(X.iloc[:, c], cells) for c, cells in enumerate(columns)]
        return get_pandas().concat(built, axis=1).set_axis(X.columns, axis=1)
    if not isinstance(X, np.ndarray):
        own = nw.from_native(X, eager_only=True).iter_columns()
        first, *rest = map(_narwhals_column, own, columns, strict=False)
        return first.to_frame().with_columns(*rest).to_native()
    built = [X[v.numbers, c] if isinstance(v, _FromRows) else v for c, v in enumerate(columns)]
    if X.dtype.kind in "biuf":
        return np.column_stack(built).astype(float)
    return np.column_stack(list(map(_objects, built)))


def line_through(
    inner: Unwrapped, X: Any, feature: int | str, at: Mapping[int | str, Any], grid: Any
) -> Line:
    """Vary one column of X, and hold the others at given or typical values."""
    if is_dask(X) and hasattr(X, "columns"):
        raise ValueError("X is a Dask DataFrame. Pass some rows in memory, such as X.head(10_000).")
    if not np.ndim(grid):
        check_integer("grid", grid, 2)
    X, reads_x = as_table(X), isinstance(inner.estimator, SparseGP) and not inner.steps
    if reads_x:
        checked_table(inner.estimator, X, reset=False)
    is_pandas = is_pandas_dataframe(X)
    names = list(X.columns if is_pandas else names_of(X) or default_names(X.shape[1]))
    columns = []
    for c, cells in enumerate(columns_of(X)):
        label = f"The column {names[c]!r}"
        kind = inner.estimator._schema.kinds[c] if reads_x else _kind(cells, label)
        columns.append(_Column(cells, Kind.CATEGORY if cells.values.dtype == bool else kind, label))

    varied = position(feature, names)
    if columns[varied].kind is Kind.CATEGORY:
        declared = getattr(X.iloc[:, varied], "cat", None) if is_pandas else None
        order = None if declared is None else declared.codes.to_numpy().astype(np.uint32)
        moving, scale, places, of_rows = _along_levels(columns[varied], grid, order)
    else:
        moving, scale, places, of_rows = _along_numbers(columns[varied], grid)
    n = len(places)
    held = {position(name, names): value for name, value in at.items()}
    given = {c: columns[c].held(value, n) for c, value in held.items()} | {varied: moving}
    every = [
        given[c] if c in given else _FromRows(np.full(n, column.typical()))
        for c, column in enumerate(columns)
    ]
    return Line(_table(X, every), str(names[varied]), scale, places, of_rows)
