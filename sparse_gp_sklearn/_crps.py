"""The continuous ranked probability score of each target, ``∫ (F(t) − [y ≤ t])² dt``."""

import numpy as np
from numpy.polynomial.legendre import leggauss
from scipy.special import erf, ndtr, ndtri

from ._execution.backend import HostArray
from ._forecast import Forecast
from ._likelihood.mapped import Normal

#: Gauss-Legendre nodes on each side of an observation, out to this normal score.
_NODES, _REACH = 24, 6.0
#: A count's distribution is read at the quantiles of these normal scores, and in this many even
#: steps between them. A quantile costs about as much as ten of those readings.
_COUNT_SCORES, _BETWEEN = np.linspace(-4.0, 4.0, 5), 12


def normal_crps(y: HostArray, mean: HostArray, std: HostArray) -> HostArray:
    """The closed form for a normal distribution."""
    error = np.abs(y - mean)
    z = np.divide(error, std, out=np.full(y.shape, np.inf), where=std > 0)
    width = (np.sqrt(2.0) * np.exp(-0.5 * z**2) - 1.0) / np.sqrt(np.pi)
    return np.asarray(error * erf(z / np.sqrt(2.0)) + std * width)


def _by_quantiles(found: Forecast, y: HostArray) -> HostArray:
    """Twice the pinball loss of each quantile, integrated over its level on each side of y."""
    kink = np.clip(ndtri(found.inner.cdf(found.to_inner(y)).clip(0.0, 1.0)), -_REACH, _REACH)
    loss = np.zeros(y.shape)
    for end in (-_REACH, _REACH):
        half = 0.5 * (end - kink)
        for node, weight in zip(*leggauss(_NODES), strict=True):
            z = kink + half * (node + 1.0)
            density = np.exp(-0.5 * z**2) / np.sqrt(2 * np.pi)
            value = found.to_user(found.inner.quantile(ndtr(z)))
            pinball = ndtr(-np.sign(end) * z) * np.abs(value - y)
            # Box-Cox and its like have no inverse far out in one tail.
            loss += 2.0 * weight * np.abs(half) * density * np.nan_to_num(pinball, posinf=0.0)
    return loss


def _by_steps(found: Forecast, y: HostArray) -> HostArray:
    """The sum over whole numbers, which is exact where it skips none."""
    cdf, count = found.inner.cdf, found.to_inner(y)
    below, above = np.floor(count), np.ceil(count)
    quantiles = np.array([found.inner.quantile(level) for level in ndtr(_COUNT_SCORES)])
    steps = np.linspace(quantiles[:-1], quantiles[1:], _BETWEEN, endpoint=False).round()
    counts = np.sort([*np.concatenate(steps), quantiles[-1], below - 1.0, below, above], axis=0)
    # A rate may lie between two counts.
    loss, start = np.abs(found.to_user(above) - y) * (1.0 - 2.0 * cdf(below)), counts[0]
    first = cdf(start)
    for stop in counts[1:]:
        last, m = cdf(stop), stop - start
        gap, slope = first - (start >= count), (last - first) / np.maximum(m, 1.0)
        width = np.nan_to_num(np.abs(found.to_user(stop) - found.to_user(start)), posinf=0.0)
        loss += width * (gap**2 + (m - 1) * slope * (gap + slope * (2 * m - 1) / 6))
        start, first = stop, last
    return np.asarray(loss)


def crps_of(found: Forecast, y: HostArray) -> HostArray:
    """The score of any forecast."""
    if not found.transformers and type(found.inner) is Normal:
        return normal_crps(y, found.inner.mean, found.inner.std)
    return (_by_steps if found.discrete else _by_quantiles)(found, y)
