"""What one cell means, and what a column of such cells is."""

import re
from collections import Counter
from collections.abc import Collection
from datetime import UTC, date, datetime, time, timedelta
from enum import StrEnum
from math import isfinite
from typing import Any

import numpy as np
from narwhals.dependencies import get_pandas

from .._execution.backend import HostArray

#: A category's value. None is the level of a gap.
Level = bool | int | float | str | None
#: A cell, whichever library it came from.
Value = Level | np.datetime64 | np.timedelta64

TICKS_A_DAY = {"s": 86_400, "ms": 86_400_000, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
#: Scales such as "1" to "5+" have no more steps than this, and so few levels do little harm.
_FEW_STEPS = 20
#: Measurements have few distinct words among them, and fewer codes such as "V45".
_WORDS_SHARE, _CODES_SHARE, _STRAY_CODES = 0.25, 0.01, 2
#: Among numbers or dates, these stand for a gap. Among other text, they are levels.
_MARKERS = frozenset(
    {"", "-", "--", ".", "..", "?", "#n/a", "<na>", "n.a", "n.a.", "n/a", "na", "nan", "nat"}
    | {"missing", "none", "null"}
)
_LITERALS: dict[str, Level] = {"True": True, "False": False, "nan": None}
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)", re.I | re.A)
_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d:.*)?)?")
_CLOCK = re.compile(r"(\d{1,6}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
#: Numbers and dates that only their author can convert: is 1,234 over two, and 3/4/21 in March?
_FORMATTED = re.compile(
    r"[<>~(]?[-+−]?[$€£¥₹]?\s?-?(\d{1,3}([,.'\s]\d{3})+|\d+)([.,]\d+)?"
    r"(\s?[%$€£]|\s[a-z°/]+|[km]|kg|[kcm]m)?\)?"
    r"|(\d\d?[-/.]\d\d?[-/.](\d\d){1,2}|\d{4}[-/.]\d\d?[-/.]\d\d?)([T ,].*)?"
    rf"|([a-z]+,? )?(\d\d?[a-z]*[- ]?)?{_MONTH}([- ]\d\d?[a-z]*,?)?[- ]?(\d\d){{1,2}}([ ,].*)?"
    r"|\d\d?/\d{4}|\d\d?(:\d\d)+\s?[ap]m|\d+ days?,? [\d:.]+",
    re.I,
)


class Kind(StrEnum):
    """What a column holds. Booleans are numbers."""

    NUMBER = "number"
    CATEGORY = "category"
    DATE = "date"
    DURATION = "duration"


def days(times: HostArray) -> HostArray:
    """Dates or durations as days, with NaN for NaT."""
    unit, step = np.datetime_data(times.dtype)
    if unit not in TICKS_A_DAY or step != 1:
        unit = "s" if unit in ("Y", "M", "W", "D", "h", "m") else "ns"
    ticks = times.astype(f"{times.dtype.kind}8[{unit}]", copy=False).astype(np.int64)
    # Both parts are exact in float64, so that every resolution rounds alike.
    rest = np.fmod(ticks, TICKS_A_DAY[unit])
    whole = (ticks - rest) // TICKS_A_DAY[unit]
    return np.where(np.isnat(times), np.nan, whole + rest / TICKS_A_DAY[unit])


def from_days(numbers: HostArray, kind: Kind) -> HostArray:
    """The inverse of :func:`days`, to the microsecond."""
    rest, whole = np.modf(np.nan_to_num(numbers))
    day = TICKS_A_DAY["us"]
    ticks = whole.astype(np.int64) * day + np.rint(rest * day).astype(np.int64)
    times: HostArray = ticks.astype("M8[us]" if kind is Kind.DATE else "m8[us]")
    times[np.isnan(numbers)] = "NaT"
    return times


def is_missing(cell: Any) -> bool:
    """Whether a cell is None, NaN, NaT, pandas' NA or masked."""
    if cell is None or cell is np.ma.masked or cell is getattr(get_pandas(), "NA", None):
        return True
    return not isinstance(cell, np.ndarray) and bool(cell != cell)


def value_of(cell: Any, label: str) -> Value:
    """A cell of any library as a Python number, text, a NumPy time or None."""
    if isinstance(cell, str):
        return _LITERALS.get(cell, str(cell))
    if is_missing(cell):
        return None
    if isinstance(cell, int | float | np.datetime64 | np.timedelta64):
        return float(cell) if isinstance(cell, float) else cell
    if isinstance(cell, date | timedelta | time):
        return _time_of(cell)
    if isinstance(cell, complex | np.complexfloating):
        raise ValueError(f"Complex data not supported: {label} holds {cell}. Take its real part.")
    if isinstance(cell, bytes):
        return value_of(cell.decode(errors="backslashreplace"), label)
    if isinstance(cell, np.integer | np.bool_):
        return int(cell) if isinstance(cell, np.integer) else bool(cell)
    if isinstance(cell, Collection):
        raise TypeError(
            f"{label} holds a {type(cell).__name__}, but each cell of the argument must be a "
            "string, a number or a date. Spread it over several columns, or drop it."
        )
    if (pandas := get_pandas()) and isinstance(cell, pandas.Period):
        return _time_of(cell.start_time)
    return float(cell) if hasattr(cell, "__float__") else str(cell)


def _time_of(cell: date | timedelta | time) -> Value:
    if hasattr(cell, "to_numpy"):
        # pandas' own scalars carry nanoseconds.
        exact: Value = cell.to_numpy()
        return exact
    if isinstance(cell, time):
        cell = datetime.combine(date.min, cell, None) - datetime.min
    if isinstance(cell, timedelta):
        return np.timedelta64(cell)
    if isinstance(cell, datetime) and cell.tzinfo is not None:
        cell = cell.astimezone(UTC).replace(tzinfo=None)
    return np.datetime64(cell)


def parse(value: Value) -> Value:
    """Text as the number, ISO date, time of day or gap that it spells, if it spells one."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if _NUMBER.fullmatch(text):
        return float(text)
    if text.lower() in _MARKERS:
        return None
    if clock := _CLOCK.fullmatch(text):
        hours, minutes, seconds = map(float, clock.groups("0"))
        return _time_of(timedelta(hours=hours, minutes=minutes, seconds=seconds))
    if iso := _ISO_DATE.fullmatch(text):
        try:
            return _time_of(datetime.fromisoformat(text if iso[1] else f"{text}-01"))
        except ValueError:
            return value
    return value


def level_of(value: Value) -> Level:
    """One spelling for each level: 1, 1.0 and "1" are the same, but "01" is another."""
    if isinstance(value, str):
        if not _NUMBER.fullmatch(value):
            return value
        if value.removeprefix("-").isdecimal():
            return int(value) if str(int(value)) == value else value
        number = float(value)
        return level_of(number) if isfinite(number) and repr(number) == value else value
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    if isinstance(value, np.timedelta64):
        minutes, rest = divmod(abs(value.astype("m8[us]").item()), timedelta(minutes=1))
        sign = "-" if value.astype(np.int64) < 0 else ""
        return f"{sign}{minutes // 60:02}:{minutes % 60:02}:{rest.total_seconds():09.6f}"
    return value


def in_order(levels: Collection[Level]) -> tuple[Level, ...]:
    """Numbers, then text, then the gap."""
    numbers = sorted(level for level in levels if isinstance(level, int | float))
    text = sorted(level for level in levels if isinstance(level, str))
    return (*numbers, *text, *([None] if None in levels else []))


def kind_of(value: Value) -> Kind:
    """The kind of a parsed value that is not a gap."""
    if isinstance(value, np.datetime64):
        return Kind.DATE
    if isinstance(value, np.timedelta64):
        return Kind.DURATION
    return Kind.CATEGORY if isinstance(value, str) else Kind.NUMBER


def infer_kind(values: Collection[Value], label: str) -> Kind:
    """The kind of a column with these distinct values."""
    parsed = [value for value in map(parse, values) if value is not None]
    kinds = set(map(kind_of, parsed))
    if len(kinds) == 1 and Kind.CATEGORY not in kinds:
        return kinds.pop()
    text = [value for value in parsed if isinstance(value, str)]
    if len(kinds) > 1 and any(isinstance(v, np.datetime64 | np.timedelta64) for v in values):
        raise unreadable(label, parsed)
    others = [value for value in text if not _FORMATTED.fullmatch(value.strip())]
    measured = len(parsed) - len(others)
    if measured > _FEW_STEPS and len(others) <= _WORDS_SHARE * len(parsed):
        codes = sum(any(map(str.isdigit, value)) for value in others)
        if codes <= _STRAY_CODES + _CODES_SHARE * measured:
            raise unreadable(label, others or parsed)
    return Kind.CATEGORY


def unreadable(label: str, suspects: Collection[Value]) -> ValueError:
    """The error for numbers or dates with something else among them: text, or the rarest kind."""
    counts = Counter(map(kind_of, suspects))
    odd = Kind.CATEGORY if Kind.CATEGORY in counts else min(sorted(counts), key=counts.__getitem__)
    value = min((value for value in suspects if kind_of(value) is odd), key=str)
    return ValueError(
        f"{label} seems to hold numbers or dates, but {value!r} cannot be read as one of them. "
        "Convert the column, for example with pandas.to_numeric or pandas.to_datetime, and make "
        "stray values NaN. If it holds categories, name it in categorical_features."
    )
