"""Start values for any kernel, from the scales of the data."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel, WhiteKernel

from .._covariance import Covariance, Role, compile_kernel, has_white_noise
from .._covariance.nodes import Linear
from .._covariance.periodic import Cyclic
from .._covariance.radial import Radial
from .._execution.backend import HostArray
from .._execution.chunks import Rows, strided
from .._geometry import GAP, column_spread, local_spread
from .design import with_length_scales
from .hyperprior import ROUGHNESS, Hyperprior

#: Bounds on the noise that we add, relative to the variance of y.
_NOISE_BOUNDS = (1e-10, 1e2)
#: The share of the variance of y that a start puts down to noise.
NOISE_SHARE = 0.1
#: A restart moves each log hyperparameter by up to this much.
_RESTART_RANGE = 3.0
#: Rows that a kernel's typical variance is measured on.
_PROBE_ROWS = 64
#: Columns are screened where there are fewer rows than this for each, and under this share pass.
_ROWS_A_COLUMN, _FEW_KEPT = 4, 0.1
#: Cells of the grid on which periods are sought, and the strongest that are tried.
_CELLS, _PERIODS = 2**14, 3


@dataclass(frozen=True, eq=False)
class Scales:
    """The sizes that start values follow."""

    spread: HostArray
    #: Which columns are not constant.
    varying: HostArray
    #: A typical variance of the latent function.
    variance: float
    #: A few rows of X.
    probe: HostArray

    @classmethod
    def of(cls, rows: Rows, variance: float | None = None) -> Scales:
        """Measure rows. The variance is by default that of their normalised targets."""
        if variance is None:
            squares = rows.weight @ np.sum(rows.y**2, axis=1) + rows.scatter.sum()
            variance = float(squares / (rows.weight.sum() * rows.y.shape[1])) or 1.0
        X, probe = (rows.X[strided(rows.size, most)] for most in (_CELLS, _PROBE_ROWS))
        varying = np.any(rows.X[0] != rows.X, axis=0)
        return cls(column_spread(np.where(X == GAP, 0.0, X)), varying, variance, probe)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A scikit-learn kernel, with its compiled form at the hyperparameters found so far."""

    template: Kernel
    covariance: Covariance
    #: Only the default kernel has one.
    hyperprior: Hyperprior | None = None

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
            bounds = tuple(scales.variance * bound for bound in _NOISE_BOUNDS)
            kernel = kernel + WhiteKernel(NOISE_SHARE * scales.variance, bounds)
        return cls(kernel, compile_kernel(kernel, scales.spread, fixed_noise or 0.0))

    @property
    def theta(self) -> HostArray:
        """The log hyperparameters."""
        return self.covariance.theta

    def at(self, theta: HostArray) -> Candidate:
        """The same kernel at other hyperparameters, or the nearest that its bounds allow."""
        inside = np.clip(theta, *inner_bounds(self.covariance).T)
        return replace(self, covariance=self.covariance.at(inside))

    def with_least_noise(self, least: float) -> Candidate:
        """The same kernel, with a higher lower bound on any learned noise."""
        bounds, noise = self.covariance.bounds.copy(), self.covariance.roles == Role.NOISE
        bounds[noise, 0] = np.clip(np.log(least + 1e-300), *bounds[noise].T)
        return replace(self, covariance=replace(self.covariance, bounds=bounds)).at(self.theta)

    def kernel(self) -> Kernel:
        """A new scikit-learn kernel with the current hyperparameters."""
        kernel = clone(self.template)
        if not np.array_equal(self.theta, compile_kernel(kernel, self.covariance.spread).theta):
            kernel.theta = self.theta
        if self.hyperprior is not None:
            with_length_scales(kernel.k1.k2 if len(self.hyperprior.noise) else kernel.k2)
        return kernel

    def carried_over(self, earlier: Covariance) -> Candidate | None:
        """At the values of an earlier fit's kernel, whose table may have had other terms."""
        old, new, theta = earlier.table, self.covariance.table, self.theta.copy()
        if self.hyperprior is None or old is None or new is None:
            same = len(earlier.theta) == len(theta) and self.hyperprior is None
            return self.at(earlier.theta) if same else None
        weights = dict(zip(old.basis.terms, np.log(old.weights(earlier.theta)), strict=True))
        # A term that is new starts in proportion to its column's others, or to the amplitude.
        moved = 2.0 * np.log(
            new.length_scales(theta)
            / old.length_scales(earlier.theta)
            * old.basis.spread
            / new.basis.spread
        )
        starts = theta[new.share.slot] + np.where(
            new.basis.additive, theta[0] - earlier.theta[0], moved[new.basis.source]
        )
        pairs = zip(new.basis.terms, starts, strict=True)
        theta[new.share.slot] = [weights.get(term, otherwise) for term, otherwise in pairs]
        theta[: ROUGHNESS.stop] = earlier.theta[: ROUGHNESS.stop]
        theta[self.hyperprior.noise] = earlier.theta[-1]
        return self.at(theta)


def inner_bounds(covariance: Covariance) -> HostArray:
    """The bounds on theta, finite and drawn in so that they still hold after ``exp``."""
    bounds = np.clip(covariance.bounds, -700.0, 700.0)
    margin = np.minimum(1e-12, 0.5 * np.diff(bounds))
    return np.asarray(bounds + margin * [1.0, -1.0])


def lengthened(covariance: Covariance, theta: HostArray, factor: float) -> HostArray:
    """Theta with every length scale times a factor."""
    theta = theta + np.log(factor) * (covariance.roles == Role.LENGTH)
    if (table := covariance.table) and table.share.slot:
        theta[table.share.slot] -= 2.0 * np.log(factor) * ~table.basis.additive
    return np.asarray(theta)


def proportioned(
    covariance: Covariance, scales: Scales, theta: HostArray, noise_share: float | None
) -> HostArray:
    """Theta with amplitudes under which the function varies as much as the targets.

    With a share of noise, each amplitude explains an equal part. Without, all keep their ratios.
    """
    theta, X = theta.copy(), scales.probe
    amplitudes, noise = covariance.roles == Role.AMPLITUDE, covariance.roles == Role.NOISE
    # Centring removes what is constant over the rows, as most of a dot product of years is.
    centring = (np.eye(len(X)) - 1.0 / len(X)) / len(X)
    with np.errstate(all="ignore"):
        if noise_share is not None and amplitudes.sum() > 1:
            parts = covariance.at(theta).cross(X, X)[1](centring).sum(axis=0)[amplitudes]
            felt = parts > 1e-9 * parts.max()
            theta[np.flatnonzero(amplitudes)[felt]] -= np.log(parts[felt] / parts.max())
        variance = np.sum(covariance.at(theta).cross(X, X)[0] * centring)
    if 1e-300 < variance < np.inf:
        theta[amplitudes | noise] += np.log(scales.variance * (1 - (noise_share or 0)) / variance)
    if noise_share is not None:
        theta[noise] = np.log(noise_share * scales.variance)
    return theta


def typical(candidate: Candidate, scales: Scales) -> HostArray:
    """Theta with length scales at about the distance between typical rows.

    Several radial leaves on the same columns keep the ratios of their length scales.
    """
    if candidate.hyperprior is not None:
        return candidate.hyperprior.start
    theta = candidate.theta.copy()
    alike: dict[tuple[int, ...], list[tuple[slice, float]]] = {}
    for leaf in candidate.covariance.leaves:
        spread, varying = scales.spread[leaf.columns], scales.varying[leaf.columns]
        if isinstance(leaf, Radial) and (slot := leaf.length_scale.slot):
            alike.setdefault(tuple(leaf.columns), []).append((slot, theta[slot].mean()))
            # A constant column gets a long scale, so that other values in it change nothing.
            own = spread * np.where(varying, np.sqrt(varying.sum()), 1e6)
            shared = np.linalg.norm(spread[varying]) or 1.0
            theta[slot] = np.log(0.7 * (own if slot.stop - slot.start > 1 else shared))
        elif isinstance(leaf, Linear) and (slot := leaf.sigma_0.slot):
            theta[slot] = 0.5 * np.log(
                np.mean(scales.probe[:, leaf.columns] ** 2, axis=0).sum() or 1
            )
    for rivals in alike.values():
        for slot, level in rivals:
            theta[slot] += level - np.mean([level for _, level in rivals])
    return theta


def clustered(candidate: Candidate, scales: Scales, rows: Rows) -> list[HostArray]:
    """Like :func:`typical`, but blind to wide gaps in a column, if there are any."""
    if candidate.hyperprior or np.array_equal(local := local_spread(rows.X), column_spread(rows.X)):
        return []
    return [typical(candidate, replace(scales, spread=local))]


def screened(candidate: Candidate, theta: HostArray, rows: Rows) -> list[HostArray]:
    """A default kernel's theta in which only the columns that clearly correlate with y count.

    Among very many columns, the gradient at an even start cannot single them out. Among fewer it
    can, and it also finds those that act only together, which this start would lose.
    """
    table, wide = candidate.covariance.table, rows.size < _ROWS_A_COLUMN * rows.X.shape[1]
    if not (table and candidate.hyperprior and wide and rows.y.shape[1] == 1):
        return []
    (effects, terms, _), y = table.basis.expand(rows.X).effects, rows.y[:, 0] - rows.y.mean()
    effects = effects - effects.mean(axis=0)
    squares = (y @ effects) ** 2 / (y @ y * np.sum(effects**2, axis=0) + 1e-300)
    clear = rows.size * squares > 2.0 * np.log(len(terms)) + 4.0
    kept = np.isin(table.basis.source, table.basis.source[terms[clear]])
    if not 0 < kept.mean() < _FEW_KEPT:
        return []
    theta = theta.copy()
    theta[table.share.slot] += np.where(kept, -1.0, 1.0) * np.log(kept.mean())
    return [theta]


def periodic(covariance: Covariance, theta: HostArray, rows: Rows) -> list[HostArray]:
    """Theta with a free period at each of the strongest peaks of the targets' periodogram."""
    starts = []
    for leaf in covariance.leaves:
        if not (isinstance(leaf, Cyclic) and (slot := leaf.period.slot)):
            continue
        for place, x in zip(range(slot.start, slot.stop), rows.X[:, leaf.columns].T, strict=False):
            if (count := len(np.unique(x))) <= _PERIODS:
                continue
            t = (x - x.min()) / np.ptp(x)
            residual = rows.y[:, 0] - np.polyval(np.polyfit(t, rows.y[:, 0], 2), t)
            cells = np.bincount(np.rint(t * _CELLS).astype(int), residual)
            power = np.abs(np.fft.rfft(cells, 16 * _CELLS))[: 8 * count]
            peaks = 1 + np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:]))
            for peak in peaks[np.argsort(-power[peaks])[:_PERIODS]]:
                starts.append(
                    np.where(np.arange(len(theta)) == place, np.log(16 * np.ptp(x) / peak), theta)
                )
    return starts


def random_start(candidate: Candidate, scales: Scales, rng: np.random.RandomState) -> Candidate:
    """Drawn log-uniformly around the typical start, within the bounds."""
    centre = proportioned(candidate.covariance, scales, typical(candidate, scales), NOISE_SHARE)
    low, high = (candidate.at(centre + sign * _RESTART_RANGE).theta for sign in (-1, 1))
    return candidate.at(rng.uniform(low, high))
