"""Data in pieces that are visited one by one, wherever they live."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Self

from .backend import Backend
from .chunks import Chunk, Chunked, Engine
from .threads import Workers, add

type Step = Callable[[Any], Any]
#: It may change its left argument.
type Combine = Callable[[Any, Any], Any]


def run_steps(steps: Sequence[Step], item: Any) -> Any:
    """Pass one partition through the steps. ``None`` stands for one with no rows."""
    for step in steps:
        item = None if item is None else step(item)
    return item


def fold(combine: Combine, results: Iterable[Any]) -> Any:
    """Combine, in order, the results that are not ``None``."""
    found = (result for result in results if result is not None)
    return reduce(combine, found, next(found, None))


@dataclass(frozen=True, eq=False)
class Partitions(ABC):
    """Pieces of data, and the steps that are still to be applied to each."""

    items: Sequence[Any]
    #: For the work inside one piece.
    engine: Engine
    steps: tuple[Step, ...] = ()

    def map(self, step: Step) -> Self:
        """Add a step, without running it. It may have to be pickled."""
        return replace(self, steps=(*self.steps, step))

    @abstractmethod
    def keep(self) -> Self:
        """Run the steps once and for all, if there is somewhere to keep their results."""

    @abstractmethod
    def reduce(self, combine: Combine) -> Any:
        """Run the steps, and combine their results in an order that never varies."""


class Resident(Partitions):
    """Pieces that fit in memory. Each has all the threads to itself."""

    def keep(self) -> Self:
        return replace(self, items=[run_steps(self.steps, item) for item in self.items], steps=())

    def reduce(self, combine: Combine) -> Any:
        return fold(combine, self.keep().items)


@dataclass(frozen=True, eq=False, kw_only=True)
class Streamed(Partitions):
    """Pieces that each pass reads afresh, one a thread."""

    workers: Workers

    @classmethod
    def over(cls, items: Sequence[Any], engine: Engine) -> Streamed:
        """Share the pieces among an engine's threads."""
        return cls(items, Engine(engine.backend, Workers(), keeps=False), workers=engine.workers)

    def keep(self) -> Self:
        return self

    def reduce(self, combine: Combine) -> Any:
        return fold(combine, self.workers.map(partial(run_steps, self.steps), self.items))


def _sum_within[Result](function: Callable[[Chunk], Result], chunks: Chunked) -> Result:
    return chunks.sum(function)


@dataclass(frozen=True)
class PartitionedChunks:
    """Training data whose partitions each hold chunks of their own."""

    partitions: Partitions

    @property
    def backend(self) -> Backend:
        """The backend of the chunks' arrays."""
        return self.partitions.engine.backend

    def sum[Result](self, function: Callable[[Chunk], Result]) -> Result:
        """Add up ``function`` inside each partition, and then across them."""
        total: Result = self.partitions.map(partial(_sum_within, function)).reduce(add)
        return total
