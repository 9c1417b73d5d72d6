"""The default kernel: which terms each column gets, from what it holds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.gaussian_process.kernels import ConstantKernel, Kernel

from .._covariance.basis import Basis, Column
from .._covariance.table_kernel import TableKernel
from .._data.columns import Kind
from .._execution.backend import HostArray
from .._execution.chunks import Rows, strided
from .._geometry import GAP, local_spread

#: Bounds on the amplitude, relative to the variance of y, and on the weight of a term.
AMPLITUDE_BOUNDS = (1e-6, 1e3)
_WEIGHT_BOUNDS = (1e-14, 1e14)
#: Columns are measured on at most this many rows.
_ROWS = 2**15
#: The share of the rows that shows how crowded an end of a column is.
_EDGE = 0.02
#: A curve has this many straight pieces. With fewer rows than that for each column, it has none.
PIECES = 8
#: A column that is correlated less than this with its ranks gets those as a coordinate too.
UNEVEN = 0.93
#: Levels' means are a coordinate with this many rows each, and this ratio of signal to noise.
ROWS_A_MEAN, _CLEAR_MEANS = 20, 4.0
#: Values are sites if each has this many rows, and they fill under one in so many of their steps.
ROWS_A_SITE, _IRREGULAR = 10, 5
#: The pieces of curves are coordinates in the columns that matter most: this many at most, and one
#: for every so many rows.
PIECED_COLUMNS, _ROWS_FOR_PIECES = 16, 256
#: A term is idle below this share of the noise, and all pieces below this share of the values.
IDLE, MINOR = 0.05, 0.5
#: A category with this many levels for each row is an identifier.
_IDENTIFIER = 0.95
#: The cycles of a date, in days, with the most harmonics of each.
CYCLES = ((1.0, 6), (7.0, 7), (365.2425, 8))


def number(values: HostArray, curved: bool = True) -> Column:
    """A numeric column."""
    missing = values == GAP
    values = values[~missing]
    distinct = np.unique(values)
    if len(distinct) < 2:
        return (
            {"unit": (float(distinct[0]), 1.0), "gaps": True}
            if len(distinct) and missing.any()
            else {}
        )
    centre, spread = float(np.median(values)), float(local_spread(values[:, None])[0])
    z, distinct = (values - centre) / spread, (distinct - centre) / spread
    low, high = distinct[[0, -1]].tolist()
    # A line goes on beyond an end as far as rows crowd up to it, and by the range at most.
    span, (inner_low, inner_high) = high - low, np.quantile(z, [_EDGE, 1 - _EDGE])
    below, above = (
        span * min(2 * _EDGE * span / max(rim, _EDGE * span), 1.0)
        for rim in (inner_low - low, high - inner_high)
    )
    line = (float(low - below), float(high + above), 1.0 / float((z / span).std() * span))
    column: Column = {"unit": (centre, spread), "line": line, "gaps": bool(missing.any())}
    if curved and len(distinct) > 2:
        # Half of the weight goes to distinct values, so that a common one cannot take every knot.
        mixed = np.append(z, np.repeat(distinct, len(z) // len(distinct)))
        levels = np.linspace(0.002, 0.998, PIECES + 1)
        knots = (
            distinct if len(distinct) <= PIECES + 1 else np.quantile(mixed, levels, method="lower")
        )
        if len(knots := np.unique(knots)) > 2:
            ranks = np.interp(z, knots, np.arange(len(knots)))
            uneven = np.corrcoef(z / (high - low), ranks)[0, 1] < UNEVEN
            column |= {"knots": tuple(knots.tolist()), "rank": bool(uneven)}
    irregular = high - low > _IRREGULAR * len(distinct) * np.diff(distinct).min()
    if curved and irregular and PIECES < len(distinct) <= len(z) / ROWS_A_SITE:
        column["sites"] = tuple(distinct.tolist())
    return column


def _cycles(days: HostArray) -> Column:
    """The cycles that the range repeats and the spacing resolves."""
    days = np.unique(days[days != GAP])
    span, step = float(np.ptp(days)), float(np.quantile(np.diff(days), 0.1))
    harmonics = [
        (p, min(most, int(0.5 * p / step + 1e-6))) for p, most in CYCLES if span >= 1.5 * p
    ]
    return {"cycles": tuple(cycle for cycle in harmonics if cycle[1])}


def _continued(knots: tuple[float, ...]) -> Column:
    """Knots after the last date, over which the last trend goes on and then may drift."""
    width = (knots[-1] - knots[0]) / (len(knots) - 1) if knots else 0.0
    return {
        "knots": knots and (*knots[:-1], *(knots[-1] + width * n for n in (1, 2, 4))),
        "rank": False,
    }


def _category(codes: HostArray, scores: HostArray | None, size: float) -> Column:
    counts = np.bincount(codes)
    present = np.count_nonzero(counts)
    if not 1 < present < max(_IDENTIFIER * size, PIECES):
        return {}
    column: Column = {"levels": len(counts)}
    if scores is not None and PIECES < present <= len(codes) / ROWS_A_MEAN:
        # A level's mean holds its rows' noise, so it is shrunk, and used only if that is little.
        means = np.bincount(codes, scores) / np.maximum(counts, 1)
        within = np.mean((scores - means[codes]) ** 2) / np.maximum(counts, 1)
        between = np.mean((means**2 - within)[codes])
        if between > _CLEAR_MEANS * np.mean(within[codes]):
            column["means"] = tuple((means * between**0.5 / (between + within)).tolist())
    return column


def describe(rows: Rows, kinds: Sequence[Kind], low_rank: bool) -> list[Column]:
    """The terms of each column. A model that has only its pseudo-points needs ``low_rank`` ones."""
    some = strided(rows.size, _ROWS)
    curved = not low_rank and rows.size >= PIECES * len(kinds)
    scores = None
    if Kind.CATEGORY in kinds and rows.y.shape[1] == 1:
        scores = (rankdata(rows.y[:, 0]) - 0.5 * (rows.size + 1)) / rows.size
    # Where a table has few columns, all the observations of a level merge into one row.
    columns, size = [], max(rows.size + rows.repeats.sum(), rows.weight.sum())
    for kind, values in zip(kinds, rows.X.T, strict=True):
        if kind is Kind.CATEGORY:
            column = _category(values.astype(int), scores, size)
        else:
            column = number(values[some], curved) or number(values, curved)
            if column and not column["gaps"]:
                column["gaps"] = bool((values == GAP).any())
            if kind is Kind.DATE and "line" in column:
                column |= _cycles(values) | _continued(column.get("knots", ()))
        columns.append(column)
    return columns


def without_curves(columns: Sequence[Column]) -> list[Column]:
    """The same columns, with curves only where ranks need their knots."""
    return [column if column.get("rank") else column | {"knots": ()} for column in columns]


def with_pieces(columns: Sequence[Column], relevance: HostArray, n_rows: float) -> list[Column]:
    """The same columns, of which the most relevant have their pieces as coordinates.

    Dates have none, since a forecast would rest on the last piece alone.
    """
    order = np.argsort(-relevance, kind="stable").tolist()
    curved = [c for c in order if columns[c].get("knots") and "cycles" not in columns[c]]
    chosen = curved[: min(PIECED_COLUMNS, int(n_rows / _ROWS_FOR_PIECES))]
    return [
        column | {"pieces": True} if c in chosen else column for c, column in enumerate(columns)
    ]


def without_idle(basis: Basis, weights: HostArray, noise: float, haste: float) -> list[Column]:
    """The columns, less the pieces and curves that are idle beside the others and the noise.

    ``haste`` multiplies both limits.
    """
    idle, minor = haste * IDLE, haste * MINOR

    def total(kind: str) -> HostArray:
        return np.bincount(
            basis.source + 1,
            weights * [t.kind == kind for t in basis.terms],
            len(basis.columns) + 1,
        )[1:]

    pieces, values = total("piece"), total("value") + total("rank")
    pieced = (pieces > idle * min(noise, 1.0)) & (pieces.sum() > minor * values.sum())
    curved = (
        pieced
        | (total("curve") > idle * noise)
        | [bool(c.get("rank")) or "cycles" in c for c in basis.columns]
    )
    return [
        column | {"pieces": bool(has_pieces), "knots": column.get("knots", ()) if has_curve else ()}
        for column, has_pieces, has_curve in zip(basis.columns, pieced, curved, strict=True)
    ]


def default_kernel(columns: Sequence[Column], variance: float) -> Kernel:
    """An amplitude times a table kernel whose shares are the terms' weights."""
    basis = Basis(columns)
    table = TableKernel(
        columns, basis.spread, np.ones(len(basis.terms)), np.ones(2), _WEIGHT_BOUNDS
    )
    return ConstantKernel(variance, tuple(variance * b for b in AMPLITUDE_BOUNDS)) * table


def with_length_scales(kernel: Any) -> None:
    """Restate a fitted table kernel, in place, as a length scale a column and shares of that."""
    basis = Basis(kernel.columns)
    total = np.bincount(basis.source + 1, np.ravel(kernel.share), len(basis.spread) + 1)
    total = np.append(1.0, np.maximum(total[1:], _WEIGHT_BOUNDS[0]))
    kernel.share, kernel.share_bounds = kernel.share / total[basis.source + 1], (1e-40, 1e20)
    kernel.length_scale = basis.spread / np.sqrt(total[1:])
