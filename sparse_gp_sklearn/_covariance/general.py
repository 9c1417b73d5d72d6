"""The route for any other kernel, through its own ``__call__``, on the host."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn.gaussian_process.kernels import Kernel, PairwiseKernel

from .._execution.backend import Array, HostArray
from .._execution.chunks import spans
from .nodes import Arguments, Evaluation, Leaf

#: Rows of X and of Z in one call with ``eval_gradient``, which returns (rows², p) numbers.
_TILE = 128
#: Rows in one call for a diagonal, which evaluates every pair to get it.
_DIAGONAL_TILE = 32
#: The relative step that balances rounding and truncation in a central difference.
_STEP = 6e-6


def _values(kernel: Kernel, X: HostArray, Z: HostArray) -> HostArray:
    return np.asarray(kernel(X, Z.copy()), dtype=float)


def _theta_slopes(kernel: Kernel, X: HostArray) -> HostArray:
    """The derivatives of ``kernel(X)`` in theta, of shape (n, n, p)."""
    if type(kernel) is PairwiseKernel:  # its own gradient is a coarse one-sided difference
        up, down = (kernel.clone_with_theta(kernel.theta + h)(X) for h in (_STEP, -_STEP))
        return np.asarray((up - down) / (2 * _STEP))[..., None]
    return np.asarray(kernel(X, eval_gradient=True)[1])


def _pair_slopes(kernel: Kernel, X: HostArray, Z: HostArray) -> HostArray:
    """The derivatives of ``kernel(X, Z)``, which scikit-learn only gives for one argument."""
    return _theta_slopes(kernel, np.vstack([X, Z]))[: len(X), len(X) :]


def white_part(kernel: Kernel, X: HostArray) -> HostArray:
    """What ``kernel(X)`` has on its diagonal and ``kernel(X, X)`` lacks."""
    return np.asarray(kernel.diag(X) - np.diagonal(_values(kernel, X, X)))


@dataclass(frozen=True, eq=False)
class General(Leaf):
    """The noise-free part of an unknown kernel. Slopes in the inputs are central differences."""

    kernel: Kernel
    slot: slice
    #: The typical size of each of its columns.
    spread: HostArray

    def _bound(self, at: Arguments) -> Kernel:
        theta = at.theta[self.slot]
        return self.kernel.clone_with_theta(theta) if len(theta) else self.kernel

    def _input_slope(self, f: Callable[[HostArray], HostArray], Z: HostArray, c: int) -> HostArray:
        up, down = Z.copy(), Z.copy()
        step = np.maximum(_STEP * self.spread[c], 4 * np.spacing(np.abs(Z[:, c])))
        up[:, c] += step
        down[:, c] -= step
        return np.asarray((f(up) - f(down)) / (up[:, c] - down[:, c]))

    def matrix(self, at: Arguments, X: Array, Z: Array) -> Evaluation:
        backend, kernel = at.backend, self._bound(at)
        Xs, Zs = (backend.to_host(A).reshape(-1, *A.shape[-2:]) for A in (X, Z))
        shape = (*X.shape[:-1], Z.shape[-2])
        K = np.stack([_values(kernel, x, z) for x, z in zip(Xs, Zs, strict=True)])

        def one(G: HostArray, x: HostArray, z: HostArray) -> HostArray:
            out = np.zeros((len(z), len(at.theta) + at.inputs * at.X.shape[-1]))
            for i in spans(len(x), _TILE) if self.slot.stop > self.slot.start else []:
                for j in spans(len(z), _TILE):
                    slopes = _pair_slopes(kernel, x[i], z[j])
                    out[j, self.slot] += np.einsum("ij,ijp->jp", G[i, j], slopes)
            for c, column in enumerate(self.columns) if at.inputs else []:
                slope = self._input_slope(lambda z: _values(kernel, x, z), z, c)
                out[:, len(at.theta) + column] = np.sum(G * slope, axis=0)
            return out

        def pullback(K_bar: Array) -> Array:
            G = np.broadcast_to(backend.to_host(K_bar), shape).reshape(K.shape)
            out = np.stack(list(map(one, G, Xs, Zs, strict=False)))
            return backend.asarray(out.reshape(*Z.shape[:-1], -1))

        return backend.asarray(K.reshape(shape)), pullback

    def _diagonal(self, kernel: Kernel, X: HostArray) -> HostArray:
        return np.diagonal(_values(kernel, X, X))

    def _diagonal_slopes(self, kernel: Kernel, X: HostArray) -> HostArray:
        return np.diagonal(_pair_slopes(kernel, X, X)).T

    def diagonal(self, at: Arguments, X: Array) -> Evaluation:
        backend, kernel = at.backend, self._bound(at)
        rows = backend.to_host(X).reshape(-1, X.shape[-1])
        tiles = spans(len(rows), _DIAGONAL_TILE)

        def values(X: HostArray) -> HostArray:
            return np.concatenate([self._diagonal(kernel, X[tile]) for tile in tiles])

        def pullback(K_bar: Array) -> Array:
            out = np.zeros((len(rows), len(at.theta) + at.inputs * at.X.shape[-1]))
            for tile in tiles if self.slot.stop > self.slot.start else []:
                out[tile, self.slot] = self._diagonal_slopes(kernel, rows[tile])
            for c, column in enumerate(self.columns) if at.inputs else []:
                out[:, len(at.theta) + column] = self._input_slope(values, rows, c)
            return backend.asarray(out.reshape(*X.shape[:-1], -1)) * K_bar[..., None]

        return backend.asarray(values(rows).reshape(X.shape[:-1])), pullback


class GeneralNoise(General):
    """The white noise inside an unknown kernel. Only its diagonal is ever evaluated."""

    def _diagonal(self, kernel: Kernel, X: HostArray) -> HostArray:
        return white_part(kernel, X)

    def _diagonal_slopes(self, kernel: Kernel, X: HostArray) -> HostArray:
        slopes = _theta_slopes(kernel, np.vstack([X, X]))
        i = np.arange(len(X))
        return np.asarray(slopes[i, i] - slopes[i, i + len(X)])
