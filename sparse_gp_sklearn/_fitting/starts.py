"""The default kernel, and start values for any kernel, from the scales of the data."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Kernel, Matern, WhiteKernel

from .._covariance import Covariance, Role, compile_kernel, has_white_noise
from .._covariance.nodes import Leaf
from .._execution.backend import HostArray
from .._execution.chunks import Rows
from .._geometry import column_spread

#: Bounds on what we add ourselves, relative to the variance of y or the spread of a column.
_AMPLITUDE_BOUNDS = np.array([1e-6, 1e6])
_NOISE_BOUNDS = np.array([1e-10, 1e2])
_LENGTH_BOUNDS = np.array([1e-7, 1e6])
#: The share of the variance of y that a start puts down to noise.
_NOISE_SHARE = 0.1
#: A restart moves each log hyperparameter by up to this much.
_RESTART_RANGE = 3.0
#: Rows that a kernel's typical variance is measured on.
_PROBE_ROWS = 64


@dataclass(frozen=True, eq=False)
class Scales:
    """The sizes that defaults and start values follow."""

    spread: HostArray
    #: Which columns are not constant.
    varying: HostArray
    #: The mean square of the targets.
    variance: float
    #: Replicates alone put the likeliest noise above this, which a sample of rows may not show.
    least_noise: float
    #: A few rows of X.
    probe: HostArray

    @classmethod
    def of(cls, rows: Rows) -> Scales:
        """Measure normalised rows."""
        count = rows.weight.sum() * rows.y.shape[1]
        scatter = float(rows.scatter.sum() / count)
        variance = float(rows.weight @ np.sum(rows.y**2, axis=1) / count + scatter) or 1.0
        least_noise = 0.0 if rows.noise.any() else 0.5 * scatter
        probe = rows.X[:: -(-rows.size // _PROBE_ROWS)]
        return cls(
            column_spread(rows.X), np.any(rows.X[0] != rows.X, axis=0), variance, least_noise, probe
        )

    def lengths(self, columns: HostArray | slice = slice(None)) -> HostArray:
        """Length scales at which two typical rows are correlated by about a third.

        A constant column gets the upper bound, so that other values in it change nothing.
        """
        varying = self.varying[columns]
        factor = np.where(varying, np.sqrt(varying.sum()), _LENGTH_BOUNDS[1])
        return np.asarray(self.spread[columns] * factor)


def default_signal(scales: Scales, nu: float) -> Kernel:
    """An ARD Matérn kernel, or an RBF for infinite ν, times an amplitude."""
    bounds = np.outer(scales.spread, _LENGTH_BOUNDS)
    radial = RBF(scales.lengths(), bounds) if nu == np.inf else Matern(scales.lengths(), bounds, nu)
    amplitude = ConstantKernel(
        scales.variance, tuple((scales.variance * _AMPLITUDE_BOUNDS).tolist())
    )
    return amplitude * radial


@dataclass(frozen=True, eq=False)
class Candidate:
    """A scikit-learn kernel, with its compiled form at the hyperparameters found so far."""

    template: Kernel
    covariance: Covariance

    @classmethod
    def build(cls, kernel: Kernel, scales: Scales, fixed_noise: float | None) -> Candidate:
        """Add a noise term to learn, unless the kernel has one or the noise is fixed."""
        if has_white_noise(kernel, scales.spread):
            if fixed_noise is not None:
                raise ValueError(
                    "The kernel has a WhiteKernel and noise_variance is set too. Remove the "
                    "WhiteKernel to fix the noise, or leave noise_variance=None to learn it."
                )
        elif fixed_noise is None:
            low, high = (scales.variance * _NOISE_BOUNDS).tolist()
            low = max(low, scales.least_noise)
            kernel = kernel + WhiteKernel(max(_NOISE_SHARE * scales.variance, low), (low, high))
        return cls(kernel, compile_kernel(kernel, scales.spread, fixed_noise or 0.0))

    def at(self, theta: HostArray) -> Candidate:
        """The same kernel at other hyperparameters."""
        return Candidate(self.template, self.covariance.at(theta))

    def kernel(self) -> Kernel:
        """A new scikit-learn kernel with the current hyperparameters."""
        kernel, theta = clone(self.template), self.covariance.theta
        if not np.array_equal(theta, compile_kernel(kernel, self.covariance.spread).theta):
            kernel.theta = theta
        return kernel


def inner_bounds(covariance: Covariance) -> HostArray:
    """The bounds on theta, finite and drawn in so that they still hold after ``exp``."""
    bounds = np.clip(covariance.bounds, -700.0, 700.0)
    margin = np.minimum(1e-12, 0.5 * np.diff(bounds))
    return np.asarray(bounds + margin * [1.0, -1.0])


def within_bounds(covariance: Covariance, theta: HostArray) -> HostArray:
    """The nearest theta that the bounds allow."""
    return np.clip(theta, *inner_bounds(covariance).T)


def rescaled(covariance: Covariance, scales: Scales, theta: HostArray) -> HostArray:
    """Theta with its amplitudes and noise in proportion to the targets."""
    theta = theta.copy()
    prior_variance = np.median(covariance.at(theta).variance(scales.probe)[0])
    if 0 < prior_variance < np.inf:
        theta[np.isin(covariance.roles, [Role.AMPLITUDE, Role.NOISE])] += np.log(
            scales.variance / prior_variance
        )
    return within_bounds(covariance, theta)


def data_driven(
    covariance: Covariance, scales: Scales, factor: float, noise_share: float = _NOISE_SHARE
) -> HostArray:
    """Theta with length scales at ``factor`` times the typical distance between rows.

    Several radial leaves keep the ratios between their length scales, and so their roles.
    """
    theta = covariance.theta.copy()
    leaves = [(leaf, slot) for leaf in covariance.radial_leaves if (slot := leaf.length_scale.slot)]
    levels = []
    for leaf, slot in leaves:
        lengths, varying = np.log(scales.lengths(leaf.columns)), scales.varying[leaf.columns]
        if slot.stop - slot.start > 1:
            wanted = lengths + np.log(factor) * varying
        else:  # the widest columns decide the distances
            wanted = np.log(factor * (np.linalg.norm(scales.spread[leaf.columns][varying]) or 1.0))
        levels.append(np.mean(theta[slot]))
        theta[slot] = wanted
    for (leaf, slot), level in zip(leaves, levels, strict=True):
        rivals = [v for (o, _), v in zip(leaves, levels, strict=True) if _same_columns(o, leaf)]
        theta[slot] += level - np.mean(rivals)
    theta = rescaled(covariance, scales, theta)
    theta[covariance.roles == Role.AMPLITUDE] += np.log1p(-noise_share)
    theta[covariance.roles == Role.NOISE] = np.log(noise_share * scales.variance)
    return within_bounds(covariance, theta)


def relengthened(
    covariance: Covariance, scales: Scales, factor: float, noise_share: float = _NOISE_SHARE
) -> HostArray:
    """Theta with its own length scales times ``factor``, and data-driven amplitudes and noise."""
    lengths = covariance.roles == Role.LENGTH
    theta = np.where(
        lengths,
        covariance.theta + np.log(factor),
        data_driven(covariance, scales, 1.0, noise_share),
    )
    return within_bounds(covariance, theta)


def _same_columns(one: Leaf, other: Leaf) -> bool:
    return np.array_equal(one.columns, other.columns)


def random_start(covariance: Covariance, scales: Scales, rng: np.random.RandomState) -> HostArray:
    """A theta drawn log-uniformly around the data-driven one, within the bounds."""
    centre = data_driven(covariance, scales, 1.0)
    low, high = (within_bounds(covariance, centre + sign * _RESTART_RANGE) for sign in (-1, 1))
    return rng.uniform(low, high)
