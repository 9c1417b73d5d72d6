"""The contract of a compiled kernel, and the nodes that combine kernels.

A node returns its values and a pullback. For ``K = k(X, Z)`` of shape (..., n, m), the pullback
maps a cotangent ``K_bar`` to an array (..., m, width). Row j holds the derivatives of
``Σ_i K_bar[i, j] K[i, j]``: first in the log hyperparameters, then, if asked for, in ``Z[j]``.
For a diagonal, of shape (..., n), the pullback has one row for each entry. With packed rows, a
cotangent of K's whole shape gets only the sum of the rows, as (..., 1, width).

Values and cotangents need only broadcast to their shapes, and neither is changed in place.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._execution.backend import Array, Backend, HostArray

type Pullback = Callable[[Array], Array]
type Evaluation = tuple[Array, Pullback]


class Arguments(NamedTuple):
    """Where a kernel is evaluated."""

    backend: Backend
    theta: HostArray
    X: Array
    #: ``None`` asks for the diagonal at ``X``.
    Z: Array | None
    #: Whether pullbacks include the derivatives in the inputs.
    inputs: bool
    #: Whether rows hold the features of a table kernel in place of their columns.
    packed: bool = False
    #: The rounding error that the values may have. A table kernel then tries float32.
    error: float = 0.0

    def pools(self, K_bar: Array) -> bool:
        """Whether the pullback of this cotangent sums its rows, which halves its work."""
        n = self.X.shape[-2]
        whole = self.Z is self.X and tuple(K_bar.shape[-2:]) == (n, n)
        return self.packed and whole and not self.inputs

    def blank(self, pooled: bool = False) -> Array:
        """A pullback's result, filled with zeros."""
        *batch, m, d = (self.X if self.Z is None else self.Z).shape
        return self.backend.zeros(*batch, 1 if pooled else m, len(self.theta) + self.inputs * d)

    def contract(self, K_bar: Array, K: Array, pooled: bool = False) -> Array:
        """``Σ_i K_bar[i, j] K[i, j]``, or the plain product on a diagonal."""
        if self.Z is None:
            return K_bar * K
        shape = (*self.X.shape[:-1], self.Z.shape[-2])
        xp = self.backend.xp
        if pooled:
            flat = (*shape[:-2], 1, -1)
            return self.backend.dot(K_bar.reshape(flat), K.reshape(flat))
        if tuple(K.shape) == shape and tuple(K_bar.shape) == (*shape[:-1], 1):
            return self.backend.matmul(K.mT, K_bar)[..., 0]
        both = (A if tuple(A.shape) == shape else xp.broadcast_to(A, shape) for A in (K_bar, K))
        return self.backend.column_dots(*both)[..., 0, :]


@dataclass(frozen=True, eq=False)
class Parameter:
    """A positive hyperparameter, scalar or one a column: fixed, or a slice of theta."""

    value: HostArray
    slot: slice | None = None

    def read(self, theta: HostArray) -> HostArray:
        """Its current value, as a vector."""
        return self.value if self.slot is None else np.exp(theta[self.slot])

    def scalar(self, theta: HostArray) -> float:
        """The current value of a scalar."""
        return float(self.read(theta)[0])

    def accumulate(self, out: Array, log_bar: Array) -> None:
        """Add the derivatives in its logarithm, one a column, to a pullback's result."""
        if self.slot is not None:
            out[..., self.slot] += log_bar if len(self.value) > 1 else log_bar.sum(-1)[..., None]


class Node(ABC):
    """A compiled kernel."""

    @abstractmethod
    def __call__(self, at: Arguments) -> Evaluation:
        """The values and their pullback."""


@dataclass(frozen=True, eq=False)
class Leaf(Node):
    """A node that reads columns of the inputs."""

    columns: HostArray

    def __call__(self, at: Arguments) -> Evaluation:
        X = self._select(at, at.X)
        return self.diagonal(at, X) if at.Z is None else self.matrix(at, X, self._select(at, at.Z))

    def _select(self, at: Arguments, X: Array) -> Array:
        if at.packed or self.columns.tolist() == list(range(X.shape[-1])):
            return X
        return X[..., at.backend.asarray(self.columns)]

    def add_input_slopes(self, at: Arguments, out: Array, Z_bar: Array) -> None:
        """Add the derivatives in this leaf's columns to a pullback's result."""
        out[..., at.backend.asarray(len(at.theta) + self.columns)] += Z_bar

    @abstractmethod
    def matrix(self, at: Arguments, X: Array, Z: Array) -> Evaluation:
        """Evaluate all pairs, given this leaf's columns alone."""

    def diagonal(self, at: Arguments, X: Array) -> Evaluation:
        """Evaluate the diagonal. That of a correlation function is one."""
        return One()(at)


class One(Node):
    """The constant one."""

    def __call__(self, at: Arguments) -> Evaluation:
        return at.backend.zeros() + 1.0, lambda K_bar: at.blank()


@dataclass(frozen=True, eq=False)
class Scaled(Node):
    """A kernel times a constant: a product whose pullback needs no new matrix."""

    amplitude: Parameter
    node: Node

    def __call__(self, at: Arguments) -> Evaluation:
        amplitude = self.amplitude.scalar(at.theta)
        K, inner = self.node(at._replace(error=at.error / amplitude) if at.error else at)

        def pullback(K_bar: Array) -> Array:
            out = inner(K_bar)
            if self.amplitude.slot is not None:
                self.amplitude.accumulate(out, at.contract(K_bar, K, at.pools(K_bar))[..., None])
            out *= amplitude
            return out

        return amplitude * K, pullback


@dataclass(frozen=True, eq=False)
class Sum(Node):
    """The sum of two kernels."""

    left: Node
    right: Node

    def __call__(self, at: Arguments) -> Evaluation:
        (A, left), (B, right) = self.left(at), self.right(at)
        return A + B, lambda K_bar: left(K_bar) + right(K_bar)


@dataclass(frozen=True, eq=False)
class Product(Node):
    """The product of two kernels."""

    left: Node
    right: Node

    def __call__(self, at: Arguments) -> Evaluation:
        (A, left), (B, right) = self.left(at), self.right(at)
        return A * B, lambda K_bar: left(K_bar * B) + right(K_bar * A)


@dataclass(frozen=True, eq=False)
class Power(Node):
    """A kernel raised to a fixed power."""

    node: Node
    exponent: float

    def __call__(self, at: Arguments) -> Evaluation:
        K, inner = self.node(at)
        p = self.exponent

        def pullback(K_bar: Array) -> Array:
            # Below a power of one the slope is infinite where K has underflowed to zero.
            base = K + (K == 0) if p < 1 else K
            return inner(K_bar * (p * base ** (p - 1)))

        return K**p, pullback


@dataclass(frozen=True, eq=False)
class Linear(Leaf):
    """``σ₀² + x·z``."""

    sigma_0: Parameter

    def matrix(self, at: Arguments, X: Array, Z: Array) -> Evaluation:
        shape = (*X.shape[:-1], Z.shape[-2])
        spread = at.backend.xp.broadcast_to
        return self._offset(at, X @ Z.mT, lambda K_bar: spread(K_bar, shape).mT @ X)

    def diagonal(self, at: Arguments, X: Array) -> Evaluation:
        return self._offset(at, at.backend.dot(X, X), lambda K_bar: 2.0 * K_bar[..., None] * X)

    def _offset(self, at: Arguments, K: Array, Z_bar: Pullback) -> Evaluation:
        offset = at.backend.zeros() + self.sigma_0.scalar(at.theta) ** 2
        K += offset

        def pullback(K_bar: Array) -> Array:
            out = at.blank()
            self.sigma_0.accumulate(out, at.contract(K_bar, 2.0 * offset)[..., None])
            if at.inputs:
                self.add_input_slopes(at, out, Z_bar(K_bar))
            return out

        return K, pullback


def constant(value: Any) -> Parameter:
    """A fixed parameter."""
    return Parameter(np.atleast_1d(np.asarray(value, dtype=float)))


def plus(left: Node | None, right: Node | None) -> Node | None:
    """A sum in which ``None`` stands for zero."""
    return Sum(left, right) if left and right else left or right


def times(left: Node | None, right: Node | None) -> Node | None:
    """A product in which ``None`` stands for zero, and constants become scalings."""
    if left is None or right is None:
        return None
    for one, other in ((left, right), (right, left)):
        if isinstance(one, Scaled) and isinstance(one.node, One):
            return Scaled(one.amplitude, other)
    for one, other in ((left, right), (right, left)):
        if isinstance(one, Scaled):
            return Scaled(one.amplitude, Product(one.node, other))
    return Product(left, right)
