"""Draw the frequencies of random features, and evaluate their waves.

What many rows leave unexplained lies far out in the tail of the spectrum, which plain sampling
would miss. So half of the frequencies come from the tail, and every one carries a weight.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from .._execution.backend import HostArray
from .._execution.chunks import spans
from .._execution.numpy_backend import NUMPY

#: The tail is sampled down to this probability, below which a posterior variance is rounding.
RAREST = 1e-12
#: Fewer rows than this would leave the product with the weights short of BLAS's rate.
FEWEST_ROWS = 32


def stratified_tails(
    count: int, width: int, rng: np.random.RandomState
) -> tuple[HostArray, HostArray]:
    """Stratified probabilities and their weights. Every other row has one that is log-uniform."""

    def stratified(n: int) -> HostArray:
        return np.asarray(rng.permutation(np.arange(1, n + 1) - rng.uniform(size=n)) / n)

    plain, each = max(count // 2, 1), max(count // 2 // width, 1)
    strata = [
        np.column_stack([stratified(n) for _ in range(width)]) for n in [plain] + [each] * width
    ]
    for column, stratum in enumerate(strata[1:]):
        stratum[:, column] = RAREST ** stratum[:, column]
    tails = np.maximum(np.vstack(strata), RAREST)
    weights = 1.0 / (plain + each * np.sum(1.0 / tails, axis=1) / -math.log(RAREST))
    return tails, weights / weights.sum()


def matern_squares(d: int, nu: float, tails: HostArray) -> HostArray:
    """Upper quantiles of ``χ²(d) / χ²(2ν)``, the squared frequency of a Matérn function of r."""
    return np.asarray(1.0 / np.maximum(special.betaincinv(nu, d / 2, tails), RAREST**2) - 1.0)


def on_sphere(squares: HostArray, d: int, rng: np.random.RandomState) -> HostArray:
    """Frequencies with these squared sizes. Similar ones are at right angles, for an even cover."""
    frames = np.linalg.qr(rng.standard_normal((-(-len(squares) // d), d, d)))[0]
    directions = frames.reshape(-1, d)[np.argsort(np.argsort(squares))]
    return np.asarray((rng.choice([-1.0, 1.0], len(squares)) * squares**0.5)[:, None] * directions)


def waves(phases: HostArray, amplitudes: HostArray) -> HostArray:
    """The cosines, then the sines. One tangent, of half the phase, gives both."""
    tangent = np.tan(0.5 * phases)
    features = np.empty((len(phases), 2, len(amplitudes)))
    common = 2.0 * amplitudes / (1.0 + tangent * tangent)
    np.subtract(common, amplitudes, out=features[:, 0])
    np.multiply(common, tangent, out=features[:, 1])
    return features.reshape(len(phases), -1)


def weighted(
    features: Callable[[HostArray], HostArray], rows: HostArray, weights: HostArray
) -> HostArray:
    """``features(rows) @ weights``, a few rows at a time."""
    most = max(NUMPY.chunk_elements // weights.shape[0], FEWEST_ROWS)
    return np.vstack([features(rows[span]) @ weights for span in spans(len(rows), most)])
