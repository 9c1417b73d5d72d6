"""Find the user's rows and block labels among those that a model keeps."""

import numpy as np

from .._execution.backend import HostArray
from .._geometry import group_rows


def find_rows(table: list[HostArray], queries: list[HostArray]) -> HostArray:
    """The first row of a table that equals each query, or -1. Both come as lists of columns."""
    candidates = np.arange(len(table[0]))
    for column, asked in zip(table, queries, strict=True):
        asked, values = np.sort(asked), column[candidates]
        candidates = candidates[asked.take(asked.searchsorted(values), mode="clip") == values]
    both = [
        np.append(column[candidates], asked) for column, asked in zip(table, queries, strict=True)
    ]
    order, starts = group_rows(both)
    # The order is stable, so a run of equal rows starts with the table's.
    first = np.empty_like(order)
    first[order] = np.repeat(order[starts], np.diff(starts, append=len(order)))
    return np.asarray(np.append(candidates, -1).take(first[len(candidates) :], mode="clip"))


def find_blocks(known: HostArray, names: HostArray) -> tuple[HostArray, HostArray]:
    """The number of each named block, and the known names with the new ones after them."""
    numbers = {name: number for number, name in enumerate(known.tolist())}
    found = np.array([numbers.setdefault(name, len(numbers)) for name in names.tolist()])
    return found, np.fromiter(numbers, dtype=object)
