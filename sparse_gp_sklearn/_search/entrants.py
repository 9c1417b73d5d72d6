"""The kernels that a fit starts from: the user's or the default, a warm start, and restarts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from .._covariance import Covariance, compile_kernel
from .._covariance.basis import Column
from .._data.columns import Kind
from .._data.training import Training
from .._likelihood.gaussian import Gaussian
from .design import default_kernel, describe, with_pieces, without_curves, without_idle
from .hyperprior import ROUGHNESS, Hyperprior
from .settings import Settings
from .starts import NOISE_SHARE, Candidate, Scales, proportioned, random_start, typical

#: The log variances with which the profiles start, beside the errors', roughest first.
_ROUGH_START = np.array([-3.0, -1.0])
#: An amplitude below both the noise and this share of the variance of y is idle.
_IDLE_DISTANCE = 0.01
#: Labels tell little, so terms grow slowly, and only far smaller ones can be dropped.
_HASTE_WITH_SITES = 0.2


@dataclass(frozen=True, eq=False)
class Entrants:
    """They follow from the settings and the rows."""

    settings: Settings
    kinds: Sequence[Kind]
    training: Training
    scales: Scales
    seed: int
    #: The kernel of the fit that a warm start follows.
    earlier: Covariance | None

    @property
    def fixed_noise(self) -> float | None:
        """On the model's scale."""
        likelihood, noise = self.training.reading.likelihood, self.settings.noise_variance
        return None if noise is None else float(cast(Gaussian, likelihood).variance(noise))

    @cached_property
    def _columns(self) -> list[Column]:
        return describe(self.training.rows, self.kinds, self.settings.compact)

    def _of(self, kernel: Kernel) -> Candidate:
        if self.training.reading.sites:
            return Candidate(kernel, compile_kernel(kernel, self.scales.spread))
        return Candidate.build(kernel, self.scales, self.fixed_noise)

    def _default(self, columns: list[Column]) -> Candidate:
        found, scales = self._of(default_kernel(columns, self.scales.variance)), self.scales
        found = replace(found, hyperprior=Hyperprior.of(found.covariance, self.training.rows.size))
        return found.at(proportioned(found.covariance, scales, typical(found, scales), NOISE_SHARE))

    def first(self) -> Candidate:
        """The user's kernel as given, or the default one before it has grown.

        It starts as an RBF with no curves. Rough profiles and kinks can imitate a smooth function,
        and a search that lets them do so early never finds the smooth one.
        """
        if self.settings.kernel is not None:
            return self._of(self.settings.kernel)
        first = self._default(without_curves(self._columns))
        bounds = first.covariance.bounds.copy()
        bounds[ROUGHNESS, 1] = bounds[ROUGHNESS, 0]
        held = replace(first, covariance=replace(first.covariance, bounds=bounds))
        return held.at(first.theta)

    def whole(self) -> Candidate:
        """The kernel for a fit that has no race."""
        kernel = self.settings.kernel
        return self._default(self._columns) if kernel is None else self._of(kernel)

    def roughened(self, candidate: Candidate, error: float) -> Candidate:
        """A default kernel with free rough profiles, no weaker than a variance of its errors.

        A far weaker one has too little slope to grow, though denser rows would show its worth.
        """
        if candidate.hyperprior is None or (table := candidate.covariance.table) is None:
            return candidate
        theta = candidate.theta.copy()
        least = min(np.log(error + 1e-300) - theta[0], 0.0) + _ROUGH_START
        theta[ROUGHNESS] = np.maximum(theta[ROUGHNESS], least)
        return self._default(list(table.basis.columns)).at(theta)

    def grown(self, candidate: Candidate, pieces: bool) -> Candidate:
        """A default kernel with its curves and their pieces, at the values found so far."""
        if candidate.hyperprior is None or (table := candidate.covariance.table) is None:
            return candidate
        relevance = table.basis.spread / table.length_scales(candidate.theta)
        # Where lines leave the distance nothing to explain, its pieces could only fit noise.
        least = min(self.noise(candidate), _IDLE_DISTANCE * self.scales.variance)
        pieces &= bool(np.exp(candidate.theta[0]) > least)
        whole = self._default(
            with_pieces(self._columns, relevance, pieces * self.training.rows.size)
        )
        return whole.carried_over(candidate.covariance) or whole

    def pruned(self, candidate: Candidate) -> Candidate:
        """A default kernel without the curves and pieces that have come to nothing."""
        if candidate.hyperprior is None or (table := candidate.covariance.table) is None:
            return candidate
        noise = self.noise(candidate) / np.exp(candidate.theta[0])
        haste = _HASTE_WITH_SITES if self.training.reading.sites else 1.0
        columns = without_idle(table.basis, table.weights(candidate.theta), noise, haste)
        return self._default(columns).carried_over(candidate.covariance) or candidate

    def noise(self, candidate: Candidate) -> float:
        """The variance of a kernel's noise. Sites have about a unit of noise."""
        white = candidate.covariance.noise(self.scales.probe)[0].mean()
        return max(float(white), 1e-300) + bool(self.training.reading.sites)

    def warm(self, candidate: Candidate) -> Candidate | None:
        """A kernel at the values of the earlier fit, if there is one."""
        return candidate.carried_over(self.earlier) if self.earlier else None

    def restarts(self, candidate: Candidate) -> list[Candidate]:
        """A kernel at random values. They leave the search's own draws as they are."""
        rng, settings = np.random.RandomState(self.seed + 1), self.settings
        count = 0 if settings.optimizer is None else settings.n_restarts_optimizer
        return [random_start(candidate, self.scales, rng) for _ in range(count)]
