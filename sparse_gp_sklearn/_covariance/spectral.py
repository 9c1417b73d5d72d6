"""Random features of a compiled kernel: ``k(x, z) ≈ φ(x) · φ(z)``.

The kernel is multiplied out into terms. Each is an amplitude, times stationary factors whose
frequencies add, times dot products whose features are exact.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from .._execution.backend import HostArray
from .covariance import Covariance
from .frequencies import RAREST, matern_squares, on_sphere, stratified_tails, waves, weighted
from .general import General
from .nodes import Leaf, Linear, Node, One, Power, Product, Scaled, Sum
from .periodic import Cyclic
from .radial import Matern, Quadratic, Radial, SquaredExponential
from .table import Table
from .table_features import TableFeatures

#: Above this concentration the harmonics of a periodic kernel are as good as normal.
_SHARP = 1e4
#: The points and the largest log odds of a grid that stands in for a distribution.
_GRID, _GRID_TOP = 200, 12.0
#: Multiplying out more terms than this would take more features than a draw could evaluate.
_MOST_TERMS = 256


class _Term(NamedTuple):
    amplitude: float = 1.0
    leaves: tuple[Leaf, ...] = ()


def _unsupported(name: str) -> ValueError:
    return ValueError(
        f"sample_functions has no random features for {name}. It takes RBF, Matern, "
        "RationalQuadratic, ExpSineSquared, Periodic, DotProduct and ConstantKernel, in sums, "
        "products and whole powers. For other kernels use sample_y."
    )


def _product(left: list[_Term], right: list[_Term]) -> list[_Term]:
    if len(left) * len(right) > _MOST_TERMS:
        raise _unsupported(f"a product that multiplies out to over {_MOST_TERMS} terms")
    return [_Term(a.amplitude * b.amplitude, a.leaves + b.leaves) for a in left for b in right]


def _expand(node: Node, theta: HostArray) -> list[_Term]:
    match node:
        case One():
            return [_Term()]
        case Scaled():
            return _product([_Term(node.amplitude.scalar(theta))], _expand(node.node, theta))
        case Sum():
            return _expand(node.left, theta) + _expand(node.right, theta)
        case Product():
            return _product(_expand(node.left, theta), _expand(node.right, theta))
        case Power() if node.exponent % 1:
            raise _unsupported(f"Exponentiation by {node.exponent}")
        case Power():
            terms, base = [_Term()], _expand(node.node, theta)
            for _ in range(int(node.exponent)):
                terms = _product(terms, base)
            return terms
        case Linear() | Cyclic() | SquaredExponential() | Matern() | Quadratic() | Table():
            return [_Term(1.0, (node,))]
    raise _unsupported(type(node.kernel if isinstance(node, General) else node).__name__)


def _n_tails(leaf: Leaf) -> int:
    """How many tail probabilities decide the size of one of a leaf's frequencies."""
    return len(leaf.columns) if isinstance(leaf, Cyclic) else 1


def _mixture_squares(d: int, alpha: float, tails: HostArray) -> HostArray:
    """Upper quantiles of an RBF's squared frequency times a gamma precision, from a grid."""
    edges = special.expit(np.linspace(math.log(RAREST), _GRID_TOP, _GRID))
    middles, masses = 0.5 * (edges[1:] + edges[:-1]), np.diff(edges)
    squares = np.outer(special.chdtri(d, middles), special.gammainccinv(alpha, middles) / alpha)
    order = np.argsort(-squares.ravel())
    above = np.cumsum(np.outer(masses, masses).ravel()[order])
    return np.asarray(np.interp(tails, above, squares.ravel()[order]))


def _radial(
    leaf: Radial, theta: HostArray, tails: HostArray, rng: np.random.RandomState
) -> HostArray:
    d = len(leaf.columns)
    if isinstance(leaf, Matern):
        squares = 2.0 * leaf.nu * matern_squares(d, leaf.nu, tails[:, 0])
    elif isinstance(leaf, Quadratic):
        squares = _mixture_squares(d, leaf.alpha.scalar(theta), tails[:, 0])
    else:
        squares = special.chdtri(d, tails[:, 0])
    return np.asarray(on_sphere(squares, d, rng) / leaf.length_scale.read(theta))


def _cyclic(
    leaf: Cyclic, theta: HostArray, tails: HostArray, rng: np.random.RandomState
) -> HostArray:
    """Harmonic n has probability ``exp(−κ) I_n(κ)``, with ``κ = 1 / length_scale²``."""
    harmonics = np.empty(tails.shape)
    for c, kappa in enumerate(
        np.broadcast_to(leaf.length_scale.read(theta) ** -2.0, tails.shape[1])
    ):
        if kappa > _SHARP:
            harmonics[:, c] = np.rint(-math.sqrt(kappa) * special.ndtri(0.5 * tails[:, c]))
        else:
            from_above = 2.0 * np.cumsum(
                special.ive(np.arange(20 + int(8 * kappa**0.5), 0, -1), kappa)
            )
            harmonics[:, c] = len(from_above) - np.searchsorted(from_above, tails[:, c])
    signs = rng.choice([-1.0, 1.0], tails.shape)
    return np.asarray(2.0 * math.pi * signs * harmonics / leaf.period.read(theta))


@dataclass(frozen=True, eq=False)
class Features:
    """The features of one term: a cosine and a sine for each frequency, times monomials."""

    #: Of shape (count, n_features).
    frequencies: HostArray
    #: The square root of each frequency's share of the variance.
    amplitudes: HostArray
    #: The σ₀ and the columns of each dot product.
    linear: tuple[tuple[float, HostArray], ...]
    #: Phases are measured from here, which removes an offset in X.
    origin: HostArray

    @classmethod
    def draw(
        cls,
        term: _Term,
        theta: HostArray,
        origin: HostArray,
        count: int,
        rng: np.random.RandomState,
    ) -> Features:
        """Draw about ``count`` frequencies."""
        stationary = [leaf for leaf in term.leaves if isinstance(leaf, Radial | Cyclic)]
        edges = np.cumsum([0, *map(_n_tails, stationary)])
        tails, weights = (
            stratified_tails(count, edges[-1], rng)
            if stationary
            else (np.empty((1, 0)), np.ones(1))
        )
        frequencies = np.zeros((len(tails), len(origin)))
        for leaf, own in zip(stationary, np.hsplit(tails, edges[1:]), strict=False):
            frequencies[:, leaf.columns] += (
                _cyclic(leaf, theta, own, rng)
                if isinstance(leaf, Cyclic)
                else _radial(leaf, theta, own, rng)
            )
        # A periodic kernel repeats its few harmonics.
        frequencies, same = np.unique(frequencies + 0.0, axis=0, return_inverse=True)
        linear = [
            (x.sigma_0.scalar(theta), x.columns) for x in term.leaves if isinstance(x, Linear)
        ]
        amplitudes = np.sqrt(term.amplitude * np.bincount(same.ravel(), weights))
        return cls(frequencies, amplitudes, tuple(linear), origin)

    @property
    def width(self) -> int:
        """The number of features."""
        return 2 * len(self.frequencies) * math.prod(len(c) + 1 for _, c in self.linear)

    def _features(self, X: HostArray) -> HostArray:
        features = waves((X - self.origin) @ self.frequencies.T, self.amplitudes)
        for sigma_0, columns in self.linear:
            factor = np.column_stack([np.full(len(X), sigma_0), X[:, columns]])
            features = (factor[:, :, None] * features[:, None]).reshape(len(X), -1)
        return features

    def __call__(self, X: HostArray, weights: HostArray) -> HostArray:
        """The features of each row, times weights."""
        return weighted(self._features, X, weights)


def random_features(
    covariance: Covariance, origin: HostArray, count: int, rng: np.random.RandomState
) -> list[Features | TableFeatures]:
    """The features of each term of the function's covariance."""
    theta = covariance.theta

    def draw(term: _Term) -> Features | TableFeatures:
        match term.leaves:
            case (Table() as table,):
                return TableFeatures.draw(table, term.amplitude, theta, count, rng)
        if any(isinstance(leaf, Table) for leaf in term.leaves):
            raise _unsupported("a product of TableKernel with anything but a constant")
        return Features.draw(term, theta, origin, count, rng)

    return list(map(draw, _expand(covariance.signal, theta)))
