"""Checks of scalar parameters, and the size limits."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

#: One matrix of this side takes 800 MB, and an evaluation holds several.
MAX_BLOCK_SIZE = MAX_INDUCING = 10_000
#: Each query factorises a matrix of this side.
MAX_NEIGHBORS = 4_096
#: The default kernel has a few hyperparameters for each column, and a matrix of their pairs.
MAX_COLUMNS = 5_000
#: Numbers in the result of ``return_cov`` or ``sample_y``: 3.2 GB, or 20,000 queries.
MAX_RESULT_SIZE = 400_000_000


def is_auto(value: Any) -> bool:
    """Whether a parameter, which may be an array, is ``"auto"``."""
    return isinstance(value, str) and value == "auto"


def _refuse(name: str, value: Any, expected: str, others: Collection[Any]) -> None:
    if not ((value is None or isinstance(value, str)) and value in others):
        options = " or ".join(filter(None, [expected, *map(repr, others)]))
        raise ValueError(f"{name} must be {options}, got {value!r}.")


def check_choice(name: str, value: Any, choices: Collection[Any], or_else: str = "") -> None:
    """Accept one of some strings, or ``None`` if it is among them."""
    _refuse(name, value, or_else, choices)


def check_integer(name: str, value: Any, least: int, *others: Any) -> None:
    """Accept an integer from ``least`` up, or one of the other values."""
    if isinstance(value, bool) or not (isinstance(value, Integral) and int(value) >= least):
        _refuse(name, value, f"an integer of at least {least}", others)


def check_number(name: str, value: Any, most: float = math.inf, *others: Any) -> None:
    """Accept a finite number from zero to ``most``, or one of the other values."""
    if not (isinstance(value, Real) and math.isfinite(value) and 0 <= float(value) <= most):
        expected = f"a number from 0 to {most}" if most < math.inf else "a non-negative number"
        _refuse(name, value, expected, others)


def check_flag(name: str, value: Any, *others: Any) -> None:
    """Accept a boolean, NumPy's included, or one of the other values."""
    if type(value).__name__ != "bool":
        _refuse(name, value, "a boolean", others)


def check_limit(what: str, size: int, limit: int, remedy: str) -> None:
    """Refuse a size that cannot work, before any memory is taken for it."""
    if size > limit:
        raise ValueError(f"{what} would be {size:,}, over the limit of {limit:,}. {remedy}")


def check_jobs(n_jobs: Any) -> None:
    """Accept what joblib does."""
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        _refuse("n_jobs", n_jobs, "a non-zero integer", [None])
