"""Distributions made from others: of the function without its noise, and of several models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from .._execution.backend import HostArray
from .mapped import Mapped, Normal, expectation, level_of
from .predictive import Predictive


@dataclass(frozen=True, eq=False)
class _Noiseless(Predictive):
    whole: Predictive

    @property
    def mean(self) -> HostArray:
        return self.whole.mean

    @property
    def std(self) -> HostArray:
        if isinstance(self.whole, Mapped):
            return self.whole.function_std
        mean = self.mean
        return np.sqrt(expectation(lambda score: (self.function(score) - mean) ** 2, mean.shape))

    def quantile(self, level: HostArray) -> HostArray:
        return self.function(ndtri(level))

    def cdf(self, y: HostArray) -> HostArray:
        return level_of(self.function, y)

    def log_density(self, y: HostArray) -> HostArray:
        raise TypeError("Observations hold noise, so they are scored with it.")

    def function(self, score: HostArray) -> HostArray:
        return self.whole.function(score)

    def observe(self, score: HostArray, noise_score: HostArray) -> HostArray:
        return self.function(score)


def noiseless(whole: Predictive) -> Predictive:
    """The distribution of the function, which is the mean of y given the latent value."""
    if type(whole) is Normal:
        return Normal(whole.centre, whole.scale * np.sqrt(whole.latent_share))
    return _Noiseless(whole)


def side_by_side(parts: Sequence[HostArray], targets: Sequence[HostArray]) -> HostArray:
    """Results for groups of targets, with the targets in their order on the last axis."""
    if len(parts) == 1:
        return parts[0]
    return np.concatenate(parts, axis=-1)[..., np.argsort(np.concatenate(targets))]


@dataclass(frozen=True, eq=False)
class Joined(Predictive):
    """Each of several distributions serves some of the targets."""

    parts: Sequence[Predictive]
    targets: Sequence[HostArray]

    def _each(self, call: Callable[..., HostArray], *arguments: HostArray) -> HostArray:
        def own(values: HostArray, targets: HostArray) -> HostArray:
            return values[..., targets] if np.shape(values)[-1:] > (1,) else values

        pairs = zip(self.parts, self.targets, strict=True)
        return side_by_side(
            [call(part, *(own(a, t) for a in arguments)) for part, t in pairs], self.targets
        )

    @property
    def mean(self) -> HostArray:
        return self._each(lambda part: part.mean)

    @property
    def std(self) -> HostArray:
        return self._each(lambda part: part.std)

    @property
    def discrete(self) -> bool:
        return self.parts[0].discrete

    def cdf(self, y: HostArray) -> HostArray:
        return self._each(lambda part, y: part.cdf(y), y)

    def quantile(self, level: HostArray) -> HostArray:
        return self._each(lambda part, level: part.quantile(level), level)

    def log_density(self, y: HostArray) -> HostArray:
        return self._each(lambda part, y: part.log_density(y), y)

    def function(self, score: HostArray) -> HostArray:
        return self._each(lambda part, score: part.function(score), score)

    def observe(self, score: HostArray, noise_score: HostArray) -> HostArray:
        return self._each(lambda part, *scores: part.observe(*scores), score, noise_score)
