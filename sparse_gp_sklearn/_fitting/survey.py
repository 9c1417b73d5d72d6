"""Draw the search's sample from partitioned rows, whatever their order and their partitions."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._execution.backend import HostArray
from .._execution.chunks import Rows
from .._execution.partitions import Partitions
from .data import TrainingSet, merge

#: Odd, with evenly spread bits, so that multiplying by it scrambles and loses nothing.
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


def _priorities(seed: int, data: TrainingSet) -> HostArray:
    """A hash of each row. The least make a sample on which order and partitions have no effect."""
    # Adding zero turns −0 into 0, which has other bits.
    keys = [*data.rows.X.T, data.rows.noise, *([] if data.labels is None else [data.labels])]
    hashes = np.full(data.rows.size, seed, dtype=np.uint64)
    for key in keys:
        hashes ^= (key + 0.0).view(np.uint64)
        for _ in range(2):
            hashes ^= hashes >> np.uint64(32)
            hashes *= _SCRAMBLE
    return hashes


def _join(left: TrainingSet, right: TrainingSet) -> TrainingSet:
    rows = Rows(*map(np.concatenate, zip(left.rows, right.rows, strict=True)))
    labels = None if left.labels is None else np.hstack([left.labels, np.asarray(right.labels)])
    return merge(TrainingSet(rows, labels, np.hstack([left.arrival, right.arrival])))


class _Census(NamedTuple):
    """What a first pass learns without moving any row."""

    size: int
    #: All the targets, merged as if they were observations of one row.
    targets: TrainingSet
    #: The least distinct priorities, in order.
    least: HostArray


def _least(most: int, priorities: HostArray) -> HostArray:
    ordered = np.sort(priorities)
    return ordered.compress(np.append(True, ordered[1:] != ordered[:-1]))[:most]


def _count(seed: int, most: int, data: TrainingSet) -> _Census:
    zeros = np.zeros(data.rows.size)
    alike = TrainingSet(data.rows._replace(X=zeros[:, None], noise=zeros), None, data.arrival)
    return _Census(data.rows.size, merge(alike), _least(most, _priorities(seed, data)))


def _add_counts(most: int, left: _Census, right: _Census) -> _Census:
    least = _least(most, np.concatenate([left.least, right.least]))
    return _Census(left.size + right.size, _join(left.targets, right.targets), least)


def _draw(seed: int, limit: np.uint64, data: TrainingSet) -> TrainingSet | None:
    index = np.flatnonzero(_priorities(seed, data) <= limit)
    return data.take(index) if len(index) else None


class Survey(NamedTuple):
    """What the fit knows of partitioned rows, in the user's units."""

    #: Distinct rows, each with all its observations.
    sample: TrainingSet
    #: Merged rows whose targets have the mean and variance of all.
    targets: Rows
    #: The number of rows, of which equal ones count once in each partition.
    size: int


def survey(partitions: Partitions, most: int, seed: int) -> Survey:
    """Draw up to ``most`` distinct rows from merged partitions, in two passes."""
    census = partitions.map(partial(_count, seed, most)).reduce(partial(_add_counts, most))
    if census is None:
        raise ValueError("X is empty, or every sample weight is zero. Give at least one row.")
    sample = partitions.map(partial(_draw, seed, census.least[-1])).reduce(_join)
    # A sample that is all the data gives a fit in memory's scale to the last bit.
    measured = sample if sample.rows.size < most else census.targets
    # A model that keeps no rows keeps no block's name, only that there were some.
    names = None if sample.labels is None else np.empty(0, dtype=object)
    return Survey(replace(sample.renumbered(), block_names=names), measured.rows, census.size)
