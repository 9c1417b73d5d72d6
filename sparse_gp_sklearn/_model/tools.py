"""Covariances, draws and slopes in the user's units. Each is read from the one distribution."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import eval_hermitenorm

from .._execution.backend import HostArray
from .._execution.chunks import Engine
from .._likelihood.mapped import NODES, WEIGHTS, Normal
from .._likelihood.predictive import Predictive
from .._likelihood.views import noiseless
from .._prediction.joint import predict_covariance, sample
from .._prediction.paths import Paths
from .._prediction.placement import rule_on
from .._prediction.slopes import number_spread, predict_slopes
from .model import Model

#: Terms of the Hermite series of a covariance.
_ORDERS = 8
#: In length scales: the step over which the likelihood's part of a slope is measured.
_STEP = 1e-5


def _joint(model: Model, X: HostArray, engine: Engine) -> tuple[Predictive, HostArray]:
    """Each query's distribution, and the correlation of their latent scores."""
    mean, cov = predict_covariance(rule_on(engine.backend, model.rule), X, engine.workers, False)
    variance = np.diagonal(cov).copy()
    std = np.sqrt(np.where(variance > 0, variance, np.inf))
    cov /= std
    cov /= std[:, None]
    np.fill_diagonal(np.clip(cov, -1.0, 1.0, out=cov), 1.0)
    return model.predictive(X, mean, variance), cov


def covariance(
    model: Model, X: HostArray, engine: Engine, include_noise: bool
) -> tuple[HostArray, HostArray]:
    """The mean, and the covariance of shape (queries, queries, targets), by Mehler's formula."""
    found, correlation = _joint(model, X, engine)
    if type(found) is Normal:
        heights = [noiseless(found).std]
    else:
        values = found.function(NODES[:, None, None]) - found.mean
        polynomials = [
            eval_hermitenorm(k, NODES) / math.sqrt(math.factorial(k)) for k in range(1, _ORDERS + 1)
        ]
        heights = list(np.tensordot(polynomials * WEIGHTS, values, 1))
    cov = heights[-1][:, None] * heights[-1]
    for height in heights[-2::-1]:
        cov *= correlation[..., None]
        cov += height[:, None] * height
    cov *= correlation[..., None]
    cov[np.diag_indices(len(X))] = (found if include_noise else noiseless(found)).std ** 2
    return found.mean, cov


def draws(
    model: Model,
    X: HostArray,
    engine: Engine,
    count: int,
    rng: np.random.RandomState,
    include_noise: bool,
) -> HostArray:
    """Joint draws, of shape (draws, queries, targets)."""
    found, correlation = _joint(model, X, engine)
    scores = sample(correlation, rng.standard_normal((len(X), count * found.mean.shape[1])))
    scores = scores.reshape(len(X), count, -1).swapaxes(0, 1)
    if not include_noise:
        return found.function(scores)
    return found.observe(scores, rng.standard_normal(scores.shape))


def slopes(
    model: Model, X: HostArray, engine: Engine, with_std: bool, include_noise: bool
) -> tuple[HostArray, HostArray]:
    """The slopes of the mean and, if asked, of the std, each of shape (queries, columns, targets).

    Those of the latent moments are exact. The likelihood is differenced along them.
    """
    rule, affine = rule_on(engine.backend, model.rule), model.affine
    of_mean, of_std = predict_slopes(rule, X, engine.workers, with_std or not affine, False)
    if affine and not with_std:
        return of_mean * affine.scale, of_mean
    (mean, variance), kernel = model.latent(X, engine), model.posterior.prior.covariance
    out = np.empty((2, *of_mean.shape))
    for c, step in enumerate(_STEP * np.minimum(kernel.metric(), number_spread(kernel))):
        ends = []
        for h in (step, -step):
            moved = X + h * (np.arange(X.shape[1]) == c)
            std = np.sqrt(variance) + h * of_std[:, c]
            found = model.predictive(moved, mean + h * of_mean[:, c], std**2)
            shown = found if include_noise or not with_std else noiseless(found)
            ends.append([found.mean, shown.std])
        out[:, :, c] = np.subtract(ends[0], ends[1]) / (2 * step)
    return of_mean * affine.scale if affine else out[0], out[1]


class Functions(NamedTuple):
    """Whole functions drawn from a model."""

    model: Model
    paths: Paths

    @classmethod
    def draw(
        cls,
        model: Model,
        count: int,
        n_frequencies: int,
        rng: np.random.RandomState,
        engine: Engine,
    ) -> Functions:
        """Draw this many for each target."""
        return cls(model, Paths.draw(model.rule, count, n_frequencies, rng, engine.workers))

    def __call__(self, X: HostArray, engine: Engine) -> HostArray:
        """Their values, of shape (draws, queries, targets)."""
        model, affine = self.model, self.model.affine
        values = self.paths(X, engine).reshape(len(X), len(model.noise_variance), -1)
        values = values.transpose(2, 0, 1)
        if (
            affine
            and affine.inflation == 1
            and not (affine.spread or affine.noise or affine.blanks)
        ):
            return affine.to_user(values)
        mean, variance = model.latent(X, engine)
        scores = (values - mean) / np.sqrt(np.where(variance > 0, variance, np.inf))[:, None]
        return model.predictive(X, mean, variance).function(scores)
