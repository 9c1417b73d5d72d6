"""Each observation's prediction from all the others of a sample."""

from typing import NamedTuple

import numpy as np

from .._data.training import Training
from .._execution.backend import HostArray
from .._execution.chunks import Engine
from .._inference.cavities import cavities
from .._inference.objective import EXACT, Approximation
from .._inference.posterior import Posterior
from .._inference.prior import Prior
from .._likelihood.effects import Effects
from .._likelihood.gaussian import Gaussian
from .problem import Search, chunked
from .race import STAGES, Estimate
from .samples import Sample


class Residuals(NamedTuple):
    """One entry an observation, on the model's scale."""

    #: The observations' numbers.
    members: HostArray
    #: The prediction and its error, with one column a target.
    mean: HostArray
    error: HostArray
    #: The latent variance, and that of the kernel's noise.
    variance: HostArray
    noise: HostArray
    #: The factor on the noise that the observation's weight and place give it, trusted in full.
    factor: HostArray
    #: The independent observations that each stands for.
    times: HostArray

    @classmethod
    def of(
        cls,
        engine: Engine,
        training: Training,
        sample: Sample,
        posterior: Posterior,
        approximation: Approximation = EXACT,
        y: HostArray | None = None,
    ) -> Residuals:
        """``y`` holds other normalised targets for the sample's observations, if any."""
        members, owner = training.members(sample.rows)
        each, rows, prior = (
            training.each.take(members),
            training.rows.take(sample.rows),
            posterior.prior,
        )
        if y is not None:
            sums = np.add.reduceat(
                each.weight[:, None] * y, np.searchsorted(owner, np.arange(rows.size))
            )
            each, rows = each._replace(y=y), rows._replace(y=sums / rows.weight[:, None])
        named = prior.named(rows, sample.rows)
        data = chunked(engine, named, sample.labels, prior.covariance, approximation, len(prior.Z))
        mean, variance = (part[owner] for part in cavities(posterior, approximation, data))
        backend = prior.backend
        X, known = map(backend.asarray, (rows.X, rows.noise))
        noise = backend.to_host(prior.noise(X, known, prior.covariance.usual_variance))[owner]

        # A cavity lacks the whole row, so the row's other observations are put back.
        count = each.repeats + 1.0
        own, whole = each.weight / count, rows.weight[owner]
        pull = (whole[:, None] * rows.y[owner] - own[:, None] * each.y) / noise[:, None]
        shrink = 1.0 / (1.0 + variance * (whole - own).clip(0.0) / noise)
        mean = (mean + variance[:, None] * pull * (whole > own * (1 + 1e-9))[:, None]) * shrink[
            :, None
        ]
        trust = np.broadcast_to(training.trust, len(training.data))[members]
        error, likelihood = each.y - mean, training.reading.likelihood
        if isinstance(likelihood, Gaussian) and likelihood.effects:
            mean = likelihood.left_out(each.X, each.y, own, mean)
            mean, error = mean + Effects.at(likelihood.effects, each.X).mean[:, None], each.y - mean
        return cls(members, mean, error, variance * shrink, noise, trust / own, count)

    @classmethod
    def of_model(
        cls,
        engine: Engine,
        training: Training,
        labels: HostArray,
        posterior: Posterior,
        approximation: Approximation,
    ) -> Residuals:
        """Those of some of a model's own blocks."""
        few = Sample(np.arange(len(labels)), labels).some(STAGES[-1], np.random.RandomState(0))
        return cls.of(engine, training, few, posterior, approximation)

    @property
    def misfit(self) -> HostArray:
        """The mean square of each target's standardised errors."""
        return np.asarray(np.mean(self.z**2, axis=0))

    @property
    def total(self) -> HostArray:
        """The predictive variance."""
        return np.asarray(self.variance + self.noise * self.factor)

    @property
    def noise_share(self) -> float:
        """The share of the predictive variance that is noise."""
        return float(np.mean(self.noise * self.factor) / np.mean(self.total))

    @property
    def z(self) -> HostArray:
        """The standardised errors."""
        return np.asarray(self.error / np.sqrt(self.total)[:, None])

    def counted(self, most: int) -> Residuals:
        """At most this many, each as often as its count says."""
        ends = np.cumsum(self.times)
        size = int(min(round(ends[-1]), most))
        index = np.searchsorted(ends, (np.arange(size) + 0.5) * ends[-1] / size)
        return Residuals(*(field[index] for field in self))


def left_out(
    search: Search,
    training: Training,
    sample: Sample,
    estimate: Estimate,
    y: HostArray | None = None,
) -> Residuals:
    """Each observation's prediction from the rest of its block."""
    covariance = estimate.candidate.covariance
    no_points = search.engine.backend.zeros(0, len(covariance.spread))
    prior = Prior.build(covariance, no_points, rounding=search.rounding)
    return Residuals.of(search.engine, training, sample, Posterior.empty(prior), y=y)
