"""Observations in shards, and a sample on which neither their order nor the shards have effect."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._execution.backend import HostArray
from .._execution.partitions import Partitions
from .arguments import check_weight
from .columns import Schema
from .rows import Observations

#: The arguments of ``fit`` by name, and a numbered piece of them.
type Given = dict[str, Any]
type Piece = tuple[int, Given]

#: Sets each shard's row numbers and labels apart from those of the others.
STRIDE = 2**32
#: Odd, with evenly spread bits, so that multiplying by it scrambles and loses nothing.
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


class Source(NamedTuple):
    """The observations in memory, and all of them in shards if those are only a sample."""

    data: Observations
    shards: Partitions | None = None
    #: The number of rows in the shards, of which equal ones count once in each.
    size: int = 0

    def seen(self, view: Callable[[Observations], Observations | None]) -> Source:
        """The same rows with other targets. The view may have to be pickled."""
        data = view(self.data)
        if data is None:
            raise ValueError("A target has no value in any row that has a weight. Drop it.")
        return Source(data, self.shards and self.shards.map(view), self.size)


def observations(
    schema: Schema, read_y: Callable[[Any, int], HostArray], given: Given
) -> Observations:
    """The checked arguments of ``fit``."""
    X = schema.encode(given["X"])
    return Observations.checked(**given | {"X": X, "y": read_y(given["y"], len(X))})


def merged(data: Observations) -> Observations:
    """Merged observations, of which there must be some."""
    check_weight(data.weight)
    return data.merged().renumbered()


def read_shard(
    schema: Schema, read_y: Callable[[Any, int], HostArray], piece: Piece
) -> Observations | None:
    """Check and merge one piece, unless it has no weight."""
    number, given = piece
    if not len(given["X"]):
        return None
    data, offset = observations(schema, read_y, given).merged().renumbered(), number * STRIDE
    labels = None if data.labels is None else data.labels + offset
    return replace(data, labels=labels, block_names=None, arrival=data.arrival + offset) or None


def _priorities(seed: int, data: Observations) -> HostArray:
    """A hash of each row. The least make the sample."""
    hashes = np.full(len(data), seed, dtype=np.uint64)
    for key in data.keys:
        hashes ^= (key + 0.0).view(np.uint64)  # adding zero turns −0 into 0, which has other bits
        for _ in range(2):
            hashes ^= hashes >> np.uint64(32)
            hashes *= _SCRAMBLE
    return hashes


def _least(most: int, priorities: HostArray) -> HostArray:
    ordered = np.sort(priorities)
    return ordered.compress(np.append(True, ordered[1:] != ordered[:-1]))[:most]


def _count(seed: int, most: int, data: Observations) -> tuple[int, HostArray]:
    return len(data.starts), _least(most, _priorities(seed, data))


def _add_counts(most: int, left: Any, right: Any) -> tuple[int, HostArray]:
    return left[0] + right[0], _least(most, np.concatenate([left[1], right[1]]))


def _draw(seed: int, limit: np.uint64, data: Observations) -> Observations | None:
    return data.take(_priorities(seed, data) <= limit) or None


def survey(shards: Partitions, most: int, seed: int) -> Source:
    """Draw up to ``most`` distinct rows, each with all its observations, in two passes."""
    census = shards.map(partial(_count, seed, most)).reduce(partial(_add_counts, most))
    if census is None:
        raise ValueError("X is empty, or every sample weight is zero. Give at least one row.")
    size, least = census
    sample = shards.map(partial(_draw, seed, least[-1])).reduce(Observations.joined)
    return Source(sample.merged().renumbered(), shards, size)
