"""Random features of a compiled kernel: ``k(x, z) ≈ φ(x) · φ(z)``.

The kernel is multiplied out into terms. Each is an amplitude, times stationary factors whose
frequencies add, times dot products whose features are exact.

What many rows leave unexplained lies far out in the tail of the spectrum, which plain sampling
would miss. So half of the frequencies come from the tail, and every one carries a weight.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from .._execution.backend import HostArray
from .covariance import Covariance
from .general import General
from .nodes import Leaf, Linear, Node, One, Power, Product, Scaled, Sum
from .periodic import Cyclic
from .radial import Matern, Quadratic, Radial, SquaredExponential

#: The tail is sampled down to this probability, below which a posterior variance is rounding.
_RAREST = 1e-12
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
        case Linear() | Cyclic() | SquaredExponential() | Matern() | Quadratic():
            return [_Term(1.0, (node,))]
    raise _unsupported(type(node.kernel if isinstance(node, General) else node).__name__)


def _n_tails(leaf: Leaf) -> int:
    """How many tail probabilities decide the size of one of a leaf's frequencies."""
    return len(leaf.columns) if isinstance(leaf, Cyclic) else 1


def _tails(count: int, width: int, rng: np.random.RandomState) -> tuple[HostArray, HostArray]:
    """Stratified probabilities and their weights. Every other row has one that is log-uniform."""

    def stratified(n: int) -> HostArray:
        return np.asarray(rng.permutation(np.arange(1, n + 1) - rng.uniform(size=n)) / n)

    plain, each = count // 2, max(count // 2 // width, 1)
    strata = [
        np.column_stack([stratified(n) for _ in range(width)]) for n in [plain] + [each] * width
    ]
    for column, stratum in enumerate(strata[1:]):
        stratum[:, column] = _RAREST ** stratum[:, column]
    tails = np.maximum(np.vstack(strata), _RAREST)
    weights = 1.0 / (plain + each * np.sum(1.0 / tails, axis=1) / -math.log(_RAREST))
    return tails, weights / weights.sum()


def _mixture_squares(d: int, alpha: float, tails: HostArray) -> HostArray:
    """Upper quantiles of an RBF's squared frequency times a gamma precision, from a grid."""
    edges = special.expit(np.linspace(math.log(_RAREST), _GRID_TOP, _GRID))
    middles, masses = 0.5 * (edges[1:] + edges[:-1]), np.diff(edges)
    squares = np.outer(special.chdtri(d, middles), special.gammainccinv(alpha, middles) / alpha)
    order = np.argsort(-squares.ravel())
    above = np.cumsum(np.outer(masses, masses).ravel()[order])
    return np.asarray(np.interp(tails, above, squares.ravel()[order]))


def _radial(
    leaf: Radial, theta: HostArray, tails: HostArray, rng: np.random.RandomState
) -> HostArray:
    d = len(leaf.columns)
    if isinstance(leaf, Matern):  # Student's t with 2ν degrees of freedom
        share = np.maximum(special.betaincinv(leaf.nu, d / 2, tails[:, 0]), _RAREST**2)
        squares = 2.0 * leaf.nu * (1.0 / share - 1.0)
    elif isinstance(leaf, Quadratic):
        squares = _mixture_squares(d, leaf.alpha.scalar(theta), tails[:, 0])
    else:
        squares = special.chdtri(d, tails[:, 0])
    # Frequencies of similar size get directions at right angles, which cover the sphere evenly.
    frames = np.linalg.qr(rng.standard_normal((-(-len(tails) // d), d, d)))[0]
    directions = frames.reshape(-1, d)[np.argsort(np.argsort(squares))]
    directions *= rng.choice([-1.0, 1.0], directions.shape[:1])[:, None]
    return np.asarray(np.sqrt(squares)[:, None] * directions / leaf.length_scale.read(theta))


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
            _tails(count, edges[-1], rng) if stationary else (np.empty((1, 0)), np.ones(1))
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

    def __call__(self, X: HostArray) -> HostArray:
        """The features of each row."""
        # One tangent, of half the phase, gives both the cosine and the sine.
        tangent = np.tan(0.5 * (X - self.origin) @ self.frequencies.T)
        features = np.empty((len(X), 2, len(self.frequencies)))
        common = 2.0 * self.amplitudes / (1.0 + tangent * tangent)
        np.subtract(common, self.amplitudes, out=features[:, 0])
        np.multiply(common, tangent, out=features[:, 1])
        for sigma_0, columns in self.linear:
            factor = np.column_stack([np.full(len(X), sigma_0), X[:, columns]])
            features = factor[:, :, None] * features.reshape(len(X), 1, -1)
        return features.reshape(len(X), -1)


def random_features(
    covariance: Covariance, origin: HostArray, count: int, rng: np.random.RandomState
) -> list[Features]:
    """The features of each term of the function's covariance."""
    theta = covariance.theta
    return [Features.draw(t, theta, origin, count, rng) for t in _expand(covariance.signal, theta)]
