"""A prediction with its interval, for a regressor or the classifier, and how much of it to show."""

from typing import Any

import numpy as np
from scipy.special import log_ndtr, ndtri, softmax
from scipy.stats import qmc

from .._classifier import SparseGPClassifier
from .._execution.backend import HostArray
from .._nesting import Unwrapped
from .._quantiles import central_levels

#: Evenly spread draws of the latent functions: enough for a probability's second digit.
_DRAWS = 2**12
#: A band has exploded where it is this many times the targets' range or, with no targets to go
#: by, this many times its own lower quartile.
_TIMES_RANGE, _TIMES_USUAL = 1.5, 10.0
#: The view may lose this share of the targets on each side, if they lie this many ranges away.
_STRAYS, _FAR = 0.01, 4.0
#: Beyond the rest, the view goes on for this share of their range.
_MARGIN = 0.3


def _probability_band(classifier: SparseGPClassifier, rows: Any, levels: HostArray) -> HostArray:
    """The quantiles of each class's probability, over the uncertainty in the latent functions."""
    mean, variance = (a.reshape(len(a), -1) for a in classifier.latent_mean_and_variance(rows))
    points = qmc.Sobol(mean.shape[1], scramble=False).random(_DRAWS) + 0.5 / _DRAWS
    scores, bands = ndtri(points), []
    for centre, spread in zip(mean, np.sqrt(variance), strict=True):
        f = centre + spread * scores
        f = f if f.shape[1] > 1 else np.hstack([-f, f])
        probabilities = softmax(log_ndtr(f) + np.log(classifier._class_factors), axis=1)
        bands.append(np.quantile(probabilities, levels, axis=0))
    return np.stack(bands, axis=1)


def curves(inner: Unwrapped, rows: Any, coverage: float) -> HostArray:
    """The prediction and the interval's ends, of shape (3, transformed rows, targets).

    Two classes are one target: the second's probability.
    """
    levels, estimator = central_levels(coverage), inner.estimator
    if isinstance(estimator, SparseGPClassifier):
        out = np.stack([estimator.predict_proba(rows), *_probability_band(estimator, rows, levels)])
        return out[..., 1:] if out.shape[-1] == 2 else out
    parts = [[found.centre, *found.quantiles(levels)] for _, found in inner.forecasts(rows)]
    return np.concatenate(parts, axis=1)


def view(low: HostArray, high: HostArray, targets: HostArray) -> tuple[float, float]:
    """The heights beyond which a band that explodes, or a gross error, would flatten the rest."""
    targets, width = targets[np.isfinite(targets)], high - low
    levels = [_STRAYS, 1 - _STRAYS]
    bulk = np.quantile(targets, levels, method="nearest") if len(targets) else targets
    if not np.isfinite(width).any():
        return -np.inf, np.inf
    usual = np.quantile(width[np.isfinite(width)], 0.25)
    reach = _TIMES_RANGE * np.ptp(bulk) if len(set(bulk)) > 1 else _TIMES_USUAL * usual
    calm = width <= max(reach, 2.0 * np.nanmin(width))
    seen = np.concatenate([low[calm], high[calm], bulk])
    margin = _MARGIN * np.ptp(seen) or np.inf
    # A long tail of real targets stays in view.
    near = np.abs(targets - seen.mean()) <= _FAR * np.ptp(seen)
    ends = [seen.min() - margin, seen.max() + margin, *targets[near]]
    return float(min(ends)), float(max(ends))
