"""Take arrays and DataFrames of any library apart into columns of NumPy arrays."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import (
    is_pandas_dataframe,
    is_polars_dataframe,
    is_polars_lazyframe,
    is_pyarrow_table,
)
from scipy.sparse import issparse
from sklearn.utils import check_array

from .._execution.backend import HostArray
from .cell_values import Kind, Value, days, is_missing, kind_of, parse, value_of

#: A library hands over this many rows as Python objects sooner than as arrays.
FEW_ROWS = 8
_DTYPE_KINDS = dict.fromkeys("biuf", Kind.NUMBER) | {"M": Kind.DATE, "m": Kind.DURATION}
_PYTHON_NUMBERS = frozenset({float, int, bool, type(None)})


class WrongKindError(ValueError):
    """A column holds a value of another kind than was asked for. The caller knows the remedy."""

    def __init__(self, value: Value) -> None:
        super().__init__(f"the {'text' if isinstance(value, str) else kind_of(value)} {value!r}")


class Cells(NamedTuple):
    """One column."""

    values: HostArray
    #: The position in ``values`` of each row, if they are stored once each.
    rows: HostArray | None = None
    #: Whether the column has a categorical dtype.
    declared: bool = False

    @property
    def kind(self) -> Kind | None:
        """The kind, if the dtype settles it."""
        return _DTYPE_KINDS.get(self.values.dtype.kind)

    def spread(self, results: HostArray) -> HostArray:
        """One result for each row, from one for each of ``values``."""
        return results if self.rows is None else results[self.rows]

    def missing(self) -> HostArray:
        """Which rows are gaps."""
        if self.kind is not None:
            return self.spread(np.isnan(self.values))
        return self.spread(np.fromiter(map(is_missing, self.values), bool, len(self.values)))

    def distinct(self, label: str) -> tuple[list[Value], HostArray]:
        """The values that occur, and the position among them of each row."""
        if self.kind is not None:
            unique, index = np.unique(self.values, return_inverse=True)
            return [value_of(cell, label) for cell in unique], self.spread(index)
        cells = self.values.tolist()
        # Equal cells of other types, such as a NumPy duration and an integer, may differ in kind.
        if not set(map(type, cells)) <= {str, *_PYTHON_NUMBERS}:
            cells = [value_of(cell, label) for cell in cells]
        positions = {cell: position for position, cell in enumerate(dict.fromkeys(cells))}
        index = np.fromiter(map(positions.__getitem__, cells), np.intp, len(cells))
        return [value_of(cell, label) for cell in positions], self.spread(index)

    def numbers(self, kind: Kind, label: str) -> HostArray:
        """The column as numbers or days, with NaN for gaps. It may be the user's own memory."""
        if kind is Kind.NUMBER and (
            self.kind is kind
            or (self.kind is None and _PYTHON_NUMBERS.issuperset(map(type, self.values)))
        ):
            return self.spread(self.values.astype(np.float64, copy=False))
        if self.kind is kind:
            return self.spread(days(self.values))
        distinct, index = self.distinct(label)
        values: list[Any] = list(map(parse, distinct))
        for value, parsed in zip(distinct, values, strict=True):
            if parsed is not None and kind_of(parsed) is not kind:
                raise WrongKindError(value)
        if kind is Kind.NUMBER:
            return np.array(values, dtype=np.float64)[index]
        return _days_of(values)[index]


def _days_of(times: list[Any]) -> HostArray:
    """Each resolution is converted apart, since a distant date overflows in a finer one."""
    out = np.full(len(times), np.nan)
    by_dtype = defaultdict(list)
    for position, time in enumerate(times):
        if time is not None:
            by_dtype[time.dtype].append(position)
    for dtype, positions in by_dtype.items():
        out[positions] = days(np.array([times[position] for position in positions], dtype=dtype))
    return out


def is_frame(X: Any) -> bool:
    """Whether X is a table of pandas, polars or pyarrow in memory."""
    return is_pandas_dataframe(X) or is_polars_dataframe(X) or is_pyarrow_table(X)


def as_array(values: Any) -> HostArray:
    """An array, list or CPU tensor as a NumPy array, in which a masked cell is missing."""
    if isinstance(values, list | tuple) and values and np.ma.isMaskedArray(values[0]):
        values = np.ma.stack(values)
    if isinstance(values, np.ma.MaskedArray):
        data = np.asarray(values)
        if not np.ma.is_masked(values):
            return data
        kind = data.dtype.kind
        filled = data.astype(data.dtype if kind in "fcMm" else float if kind in "biu" else object)
        filled[np.ma.getmaskarray(values)] = None
        return filled
    if isinstance(values, np.memmap):
        return values
    array = np.asarray(values.detach() if hasattr(values, "detach") else values)
    if array.dtype.kind in "SUm" and isinstance(values, list | tuple):
        # NumPy turns numbers that stand beside text into text, and beside durations into those.
        return np.array(values, dtype=object)
    return array


def as_table(X: Any) -> Any:
    """A DataFrame as it is, and anything else as a 2-D NumPy array. No cell is read."""
    if type(X) is np.ndarray and X.dtype.kind == "f" and X.ndim == 2 and X.size:
        return X
    if issparse(X):
        check_array(X, input_name="X")
    if is_polars_lazyframe(X):
        raise TypeError("X is a LazyFrame. Pass X.collect().")
    table: Any = X if is_frame(X) else as_array(X)
    if len(table.shape) != 2 or 0 in table.shape:
        # scikit-learn words the error.
        stand_in = np.empty(table.shape) if 0 in table.shape else table
        check_array(stand_in, dtype=None, ensure_all_finite=False, input_name="X")
    if isinstance(table, np.ndarray) and table.dtype.kind == "c":
        raise ValueError("Complex data not supported. Give X's real and imaginary parts apart.")
    return table


def names_of(table: Any) -> tuple[str, ...] | None:
    """The columns' labels. As in scikit-learn, they count only if all are strings."""
    if isinstance(table, np.ndarray):
        return None
    names = tuple(table.column_names if is_pyarrow_table(table) else table.columns)
    return tuple(map(str, names)) if all(isinstance(name, str) for name in names) else None


def columns_of(table: Any) -> Iterator[Cells]:
    """The columns of a 2-D array or DataFrame, one at a time."""
    if isinstance(table, np.ndarray):
        return map(Cells, np.asarray(table).T)
    if is_pandas_dataframe(table):
        # narwhals has no dtype for periods, mixed objects or sparse columns, which pandas has.
        return (_from_pandas(series) for _, series in table.items())
    return map(_from_narwhals, nw.from_native(table, eager_only=True).iter_columns())


def _from_pandas(series: Any) -> Cells:
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return Cells(series.to_numpy())
    if dtype.kind == "f":
        return Cells(series.to_numpy(dtype=np.float64, na_value=np.nan))
    if dtype.kind in "Mm" and hasattr(dtype, "pyarrow_dtype"):
        return _from_narwhals(nw.from_native(series.array.__arrow_array__(), series_only=True))
    if dtype.kind == "M" and hasattr(dtype, "tz"):
        return Cells(series.dt.tz_convert(None).to_numpy())
    index, unique = series.factorize()
    # The index of a gap is -1.
    values = _objects(unique.tolist() + [None] * bool(index.min() < 0))
    return Cells(values, index, dtype.name.startswith(("category", "dictionary")))


def _from_narwhals(series: nw.Series[Any]) -> Cells:
    dtype = series.dtype
    if isinstance(dtype, nw.Datetime | nw.Date | nw.Duration) or dtype.is_float():
        return Cells(series.to_numpy())
    declared = isinstance(dtype, nw.Categorical | nw.Enum)
    if len(series) > FEW_ROWS:
        if (dtype.is_integer() or dtype == nw.Boolean) and not series.null_count():
            return Cells(series.to_numpy())
        if any(isinstance(cell, str) for cell in series.drop_nulls().head(1).to_list()):
            return _from_text(series.cast(nw.String), declared)
    return Cells(_objects(series.to_list()), None, declared)


def _from_text(text: nw.Series[Any], declared: bool) -> Cells:
    unique = text.drop_nulls().unique().to_list()
    index = text.replace_strict(unique, range(len(unique)), return_dtype=nw.Int64).fill_null(-1)
    return Cells(_objects(unique + [None] * bool(text.null_count())), index.to_numpy(), declared)


def _objects(cells: list[Any]) -> HostArray:
    return np.fromiter(cells, object, len(cells))
