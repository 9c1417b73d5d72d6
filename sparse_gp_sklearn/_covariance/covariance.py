"""A compiled kernel at one value of its hyperparameters."""

import math
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np

from .._execution.backend import Array, HostArray, backend_of
from .._execution.chunks import spans
from .embedding import Embedding
from .nodes import Arguments, Evaluation, Leaf, Node
from .radial import Radial, SquaredExponential
from .table import Table

#: Rows that are embedded at a time, so that their features stay in cache.
_EMBEDDED = 2048
#: A triangle is evaluated in strips of rows: more of them skip more, but each has an overhead.
_STRIP = 40
_MOST_STRIPS = 8
_WORTH_STRIPS = 2**16


class Role(IntEnum):
    """What an entry of theta means, as far as start values need to know."""

    AMPLITUDE = 0
    LENGTH = 1
    NOISE = 2
    OTHER = 3


@dataclass(frozen=True, eq=False)
class Covariance:
    """A kernel split into the covariance of the function and white noise.

    The methods return values, which the caller may overwrite, and a pullback as described in
    :mod:`.nodes`.
    """

    signal: Node
    white: Node
    leaves: tuple[Leaf, ...]
    #: The logarithms of the free hyperparameters, in scikit-learn's order.
    theta: HostArray
    bounds: HostArray
    roles: HostArray
    #: The typical size of each column of X.
    spread: HostArray
    #: Whether it reads rows from :meth:`pack`. Such a kernel has no slopes in its inputs.
    packed: bool = False

    def at(self, theta: HostArray) -> Covariance:
        """The same kernel at other hyperparameters."""
        return replace(self, theta=np.array(theta, dtype=float))

    @property
    def matrices_held(self) -> int:
        """About how many matrices of its own size an evaluation keeps alive."""
        held = {SquaredExponential: 1, Table: 7}
        return 1 + sum(held.get(type(leaf), 2) for leaf in self.leaves)

    @cached_property
    def table(self) -> Table | None:
        """The table kernel, if there is one on all the columns."""
        whole = (leaf for leaf in self.leaves if len(leaf.columns) == len(self.spread))
        return next((leaf for leaf in whole if isinstance(leaf, Table)), None)

    @cached_property
    def usual_variance(self) -> float | None:
        """A table kernel's, at a central row. It can stand in where only the magnitude matters."""
        return float(self.variance(self.table.basis.centre[None])[0][0]) if self.table else None

    @property
    def radial_leaves(self) -> list[Radial]:
        """The leaves that have length scales in the units of X."""
        return [leaf for leaf in self.leaves if isinstance(leaf, Radial)]

    def metric(self) -> HostArray:
        """One scale a column: its shortest length scale, or else its spread."""
        if self.table:
            return self.table.length_scales(self.theta)
        scale = np.full(len(self.spread), np.inf)
        for leaf in self.radial_leaves:
            scale[leaf.columns] = np.minimum(
                scale[leaf.columns], leaf.length_scale.read(self.theta)
            )
        return np.where(np.isfinite(scale), scale, self.spread)

    def embed(self, X: HostArray) -> HostArray:
        """Rows as points whose Euclidean distances are the ones that matter to the kernel."""
        if not (embedding := self._embedding):
            return np.asarray(X / self.metric())
        out = np.empty((len(X), embedding.width))
        for span in spans(len(X), _EMBEDDED):
            out[span] = embedding(X[span])
        return out

    @cached_property
    def _embedding(self) -> Embedding | None:
        table = self.table
        return Embedding.of(table.basis, table.weights(self.theta)) if table else None

    def packing(self, *rows: HostArray) -> Covariance:
        """The same kernel for packed rows, if it is a table kernel that can pack these."""
        table = self.table
        packs = table and len(self.leaves) == 1 and all(map(table.basis.expects, rows))
        return replace(self, packed=True) if packs else self

    @property
    def width(self) -> int:
        """The numbers in a row that it reads."""
        return self.table.basis.width if self.table and self.packed else len(self.spread)

    def pack(self, X: Array) -> Array:
        """Rows as it reads them. Packed ones hold their features, for many evaluations to share."""
        if not (self.packed and self.table):
            return X
        backend = backend_of(X)
        return backend.asarray(self.table.basis.pack(backend.to_host(X)))

    def _evaluate(
        self, node: Node, X: Array, Z: Array | None, inputs: bool, error: float = 0.0
    ) -> Evaluation:
        at = Arguments(backend_of(X), self.theta, X, Z, inputs, self.packed, error)
        shape = (*X.shape[:-1], *(() if Z is None else Z.shape[-2:-1]))
        if 0 in shape:
            return at.backend.zeros(*shape), lambda K_bar: at.blank()
        K, pullback = node(at)
        # A leaf's pullback needs its values intact, and a constant's are not yet an array.
        if isinstance(node, Leaf) or tuple(K.shape) != shape:
            K = K + at.backend.zeros(*shape)
        return K, pullback

    def cross(self, X: Array, Z: Array, inputs: bool = False) -> Evaluation:
        """The function's covariance between two sets of points, with the same batch shape."""
        return self._evaluate(self.signal, X, Z, inputs)

    def variance(self, X: Array, inputs: bool = False) -> Evaluation:
        """The function's variance at each point."""
        return self._evaluate(self.signal, X, None, inputs)

    def noise(self, X: Array, inputs: bool = False) -> Evaluation:
        """The noise variance at each point."""
        return self._evaluate(self.white, X, None, inputs)

    def lower(self, X: Array, error: float = 0.0) -> Array:
        """The lower triangles of :meth:`within`, for little over half the work and no pullback."""
        n = X.shape[-2]
        # A table kernel spends more on the rows of each strip than the strips would save.
        if self.table or n <= _STRIP or math.prod(X.shape[:-1]) * n < _WORTH_STRIPS:
            return self.within(X, error)[0]
        K = backend_of(X).zeros(*X.shape[:-1], n)
        for strip in spans(n, max(_STRIP, n // _MOST_STRIPS)):
            K[..., strip, : strip.stop] = self.cross(X[..., strip, :], X[..., : strip.stop, :])[0]
        return K

    def within(self, X: Array, error: float = 0.0) -> Evaluation:
        """The function's covariance inside each of a stack of blocks.

        It may come in float32, if that rounds it by less than ``error``.
        """
        if X.shape[-2] > 1:
            return self._evaluate(self.signal, X, X, False, error)
        k, pullback = self.variance(X)
        return k[..., None], lambda K_bar: pullback(K_bar[..., 0])
