"""Observations under a likelihood, as the rows that the passes read."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._execution.backend import HostArray
from .._execution.chunks import Rows
from .._likelihood.base import Likelihood
from .._likelihood.counts import Poisson
from .._likelihood.gaussian import Gaussian
from .counting import Counting, are_exposures
from .rows import Observations, pool, typical_weight

#: Targets are discrete if they take at most this many values for each observation.
_DISCRETE = 0.5
#: Weights within this ratio may as well come from a survey or a bootstrap as from precision.
_MILD = 16.0


class Reading(NamedTuple):
    """How a model reads any observations."""

    likelihood: Gaussian | Likelihood
    counting: Counting

    @property
    def sites(self) -> Likelihood | None:
        """The likelihood, if it needs sites."""
        return self.likelihood if isinstance(self.likelihood, Likelihood) else None

    def each(self, data: Observations) -> Rows:
        """One row for each observation."""
        likelihood, weight = self.likelihood, data.weight / self.counting.unit
        zeros = np.zeros(len(data))
        if isinstance(likelihood, Likelihood):
            likelihood.check(data.y[:, 0])
            return Rows(data.X, data.y, weight, zeros, zeros, zeros)
        repeats = np.maximum(weight - 1.0, 0.0) if self.counting.counts else zeros
        weight, noise = weight / likelihood.noise_factor(data.X), likelihood.variance(data.noise)
        return Rows(
            data.X, likelihood.latent_targets(data.X, data.y), weight, zeros, noise, repeats
        )

    def noise_variance(self, rows: Rows, white: HostArray) -> HostArray:
        """The mean noise variance of each target in the user's units, given the kernel's own."""
        likelihood = self.likelihood
        if isinstance(likelihood, Likelihood):
            return np.ravel(likelihood.variance(np.full(1, likelihood.offset)))
        slope = likelihood.slope(likelihood.to_user(rows.y))
        noise = white * likelihood.noise_factor(rows.X)
        return np.asarray(np.mean(noise[:, None] / slope**2, axis=0))

    def of(self, data: Observations) -> Training:
        """Merged observations, less any gross errors."""
        likelihood = self.likelihood
        if isinstance(likelihood, Gaussian) and not (kept := likelihood.keeps(data.y)).all():
            data = data.take(kept)
        return Training(data, self)


@dataclass(frozen=True, eq=False)
class Training:
    """Merged observations, and their rows."""

    data: Observations
    reading: Reading
    #: A factor on each observation's precision, which is under one for an outlier.
    trust: HostArray | float = 1.0
    #: Whether the rows ignore the user's weights.
    even: bool = False

    @classmethod
    def start(cls, data: Observations, likelihood: Gaussian | Likelihood) -> Training:
        """Measure the weights and the targets."""
        if isinstance(likelihood, Poisson) and are_exposures(data):
            counting = Counting(unit=1.0, counts=False)
        elif isinstance(likelihood, Likelihood):
            counting = Counting.of(data, likelihood.discrete, gaussian=False)
        else:
            discrete = len(np.unique(data.y[:, 0])) <= _DISCRETE * len(data)
            counting = Counting.of(data, discrete, gaussian=True)
        return Reading(likelihood.started(data.y, data.weight / counting.unit), counting).of(data)

    def under(self, likelihood: Gaussian | Likelihood) -> Training:
        """The same observations under another likelihood."""
        return replace(self, reading=self.reading._replace(likelihood=likelihood))

    def for_search(self) -> Training:
        """Without mild weights. A heavy row that is no more precise would pass for fine detail."""
        weight, reading = self.data.weight, self.reading
        mild = 1 < weight.max() / weight.min() <= _MILD
        return (
            replace(self, even=True)
            if mild and not (reading.counting.counts or reading.sites)
            else self
        )

    def weighted(self) -> Training:
        """With all the weights again."""
        return replace(self, even=False) if self.even else self

    @cached_property
    def starts(self) -> HostArray:
        """The first observation of each row."""
        return self.data.starts if self.reading.likelihood.merges else np.arange(len(self.data))

    @cached_property
    def each(self) -> Rows:
        """One row for each observation."""
        unit = np.broadcast_to(self.reading.counting.unit, len(self.data))
        rows = self.reading.each(replace(self.data, weight=unit) if self.even else self.data)
        return rows._replace(weight=rows.weight * self.trust)

    @cached_property
    def rows(self) -> Rows:
        """The distinct rows."""
        return pool(self.each, self.starts)

    @property
    def labels(self) -> HostArray | None:
        """The user's block of each row."""
        return None if self.data.labels is None else self.data.labels[self.starts]

    @property
    def arrival(self) -> HostArray:
        """Where each row first stood in the user's arrays."""
        return np.minimum.reduceat(self.data.arrival, self.starts)

    def importance(self, members: HostArray) -> HostArray:
        """The weights of some observations, scaled so that their sum is their effective number."""
        weight, (unit, counts) = self.data.weight[members], self.reading.counting
        return np.asarray(weight / (unit if counts else typical_weight(weight)))

    def members(self, index: HostArray) -> tuple[HostArray, HostArray]:
        """The observations of some rows, and the place of each one's row among those."""
        sizes = np.diff(self.starts, append=len(self.data))[index]
        owner = np.repeat(np.arange(len(index)), sizes)
        return (self.starts[index] - np.cumsum(sizes) + sizes)[owner] + np.arange(len(owner)), owner
