"""Find good hyperparameters cheaply, before any pseudo-point exists."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._covariance import Role
from .._execution.backend import HostArray
from .._execution.chunks import Rows
from .._geometry import column_spread, local_spread
from .._neighbors import NeighborIndex
from .problem import Search, some_blocks
from .sampling import BLOCK_SIZE, Estimate, Sample, climb
from .starts import Candidate, data_driven, relengthened, rescaled, within_bounds

#: Rows for the first look, drawn from everywhere, and for the second, in whole local blocks.
_THIN_ROWS = 2048
_DENSE_ROWS = (3072, 8192)
#: Rows that the start values are compared on.
_TRIAL_ROWS = 512
#: Starts have length scales at this multiple of the typical distance between rows, with little or
#: much noise, and then ever shorter ones.
_BROAD, _SHORTER, _SHORTEST = 0.7, 0.3, 1e-5
_NOISE_SHARES = (0.1, 0.9)
#: In nats: what a shorter start must gain to be preferred.
_CLEAR_GAIN = 3.0
#: Two searches found one optimum if they end within this many nats, and one of them has no
#: chance if they differ by this many for each row.
_SAME_OPTIMUM = 0.5
_FAR_BEHIND = 0.1
#: A look for finer structure starts with length scales of this many gaps between rows, and is
#: worth taking if that shortens them by this factor.
_GAPS = 5.0
_FINER = 0.2
_GAP_PROBES = 64
#: A kernel that beats pure noise by less than this, in nats a row, may be stuck on a plateau.
_PLATEAU = 0.01
#: The search then starts over on blocks of this size, which hold more near pairs.
_LARGE_BLOCK = 768


def thin(search: Search, rows: Rows) -> Rows:
    """Rows from everywhere."""
    return some_blocks(rows, np.arange(rows.size), _THIN_ROWS, search.rng)[0]


def _typical_gap(X: HostArray, metric: HostArray) -> float:
    """The median distance from a row to the nearest other."""
    some = X[:: -(-len(X) // _GAP_PROBES)]
    nearest = NeighborIndex(X / metric).nearest(some / metric, min(2, len(X)))[:, -1]
    return float(np.median(np.linalg.norm((some - X[nearest]) / metric, axis=1)))


def best_starts(search: Search, rows: Rows, candidate: Candidate) -> list[Candidate]:
    """The best of the data-driven start values and the kernel's own.

    A kernel of several parts has optima that differ in which part explains what, and its own
    values say what the user meant. It gets the best start of each kind.
    """
    covariance, scales = candidate.covariance, search.scales
    few = thin(search, rows)
    ours = [data_driven(covariance, scales, _BROAD, share) for share in _NOISE_SHARES]
    sample = Sample.cut(few, candidate.at(ours[0])).some(search, _TRIAL_ROWS)
    if not np.array_equal(local := local_spread(few.X), column_spread(few.X)):
        ours.append(data_driven(covariance, replace(scales, spread=local), _BROAD))
    # Length scales below the gaps between rows would only imitate noise.
    factor, gap = _BROAD, max(_typical_gap(sample.rows.X, scales.lengths()), _SHORTEST)
    while (factor := factor * _SHORTER) > gap:
        ours.append(data_driven(covariance, scales, factor, 0.2))
    own = [
        within_bounds(covariance, covariance.theta),
        rescaled(covariance, scales, covariance.theta),
    ]
    value = sample.problem(search, candidate).value

    def best(starts: list[HostArray]) -> Candidate:
        values = np.array([value(theta) for theta in starts])
        return candidate.at(starts[np.argmax(values >= values.max() - _CLEAR_GAIN)])

    return [best(own), best(ours)] if len(covariance.leaves) > 1 else [best(ours + own)]


def scout(search: Search, rows: Rows, candidate: Candidate) -> Estimate:
    """Estimate a kernel's hyperparameters from its start values.

    Rows from everywhere show which columns matter. Each further stage cuts its blocks in the
    metric learned so far, and so sees finer structure.
    """
    sample = Sample.cut(thin(search, rows), candidate)
    estimate = climb(search, "sample", sample, Estimate(candidate))
    if rows.size > BLOCK_SIZE:
        sample = Sample.cut(rows, estimate.candidate).some(search, _DENSE_ROWS[0])
        estimate = _or_finer(search, sample, climb(search, "blocks", sample, estimate))
        estimate = _off_the_plateau(search, rows, sample, estimate)
    if rows.size > sample.rows.size:
        sample = Sample.cut(rows, estimate.candidate).some(search, _DENSE_ROWS[1])
        estimate = climb(search, "blocks", sample, estimate)
    return replace(estimate, sample=sample)


def _or_finer(search: Search, sample: Sample, estimate: Estimate) -> Estimate:
    """The estimate, or a better one in which what it calls noise is fine structure."""
    candidate, few = estimate.candidate, sample.some(search, _TRIAL_ROWS)
    if len(candidate.covariance.leaves) > 1 or Role.LENGTH not in candidate.covariance.roles:
        return estimate
    factor = _GAPS * _typical_gap(few.rows.X, candidate.covariance.metric())
    if not 0 < factor < _FINER:
        return estimate
    start = candidate.at(relengthened(candidate.covariance, search.scales, factor, 0.01))
    finer = climb(search, "finer", few, replace(estimate, candidate=start), overall=True)
    if sample.value(search, finer.candidate) < estimate.value * sample.rows.size + _CLEAR_GAIN:
        return estimate
    return climb(search, "blocks", sample, finer)


def all_noise(search: Search, candidate: Candidate) -> Candidate:
    """The kernel with as little signal as its bounds allow."""
    covariance = candidate.covariance
    theta = data_driven(covariance, search.scales, 1.0)
    theta[covariance.roles == Role.AMPLITUDE] = -np.inf
    theta[covariance.roles == Role.NOISE] = np.log(search.scales.variance)
    return candidate.at(within_bounds(covariance, theta))


def _off_the_plateau(search: Search, rows: Rows, sample: Sample, estimate: Estimate) -> Estimate:
    """If nothing has been found among many columns, search again with more power."""
    covariance, size = estimate.candidate.covariance, sample.rows.size
    if rows.size <= _TRIAL_ROWS or np.sum(covariance.roles == Role.LENGTH) <= 3:
        return estimate
    gain = estimate.value * size - sample.value(search, all_noise(search, estimate.candidate))
    if gain > max(_PLATEAU * size, len(covariance.theta)):
        return estimate
    start = estimate.candidate.at(data_driven(covariance, search.scales, 0.5, 0.5))
    large = Sample.cut(rows, start, _LARGE_BLOCK).some(search, _DENSE_ROWS[1])
    again = climb(search, "plateau", large, replace(estimate, candidate=start), slack=1.0)
    better = again.value * large.rows.size > large.value(search, estimate.candidate)
    return again if better else estimate


def ranked(search: Search, estimates: list[Estimate]) -> list[Estimate]:
    """Scouted estimates of one kernel, best first, without any far behind or the same."""
    sample = estimates[0].sample
    if len(estimates) == 1 or sample is None:
        return estimates
    value = sample.problem(search, estimates[0].candidate).value
    values = np.array([value(estimate.candidate.covariance.theta) for estimate in estimates])
    best, *others = np.argsort(-values, kind="stable")
    same, far = _SAME_OPTIMUM, _FAR_BEHIND * sample.rows.y.size
    return [
        estimates[i] for i in (best, *(i for i in others if same < values[best] - values[i] < far))
    ]


def information(search: Search, rows: Rows, candidate: Candidate) -> HostArray:
    """The information for one row, where no earlier stage has left it."""
    problem = Sample.cut(rows, candidate).some(search, _THIN_ROWS).problem(search, candidate)
    point = problem(candidate.covariance.theta)
    if point is None or point.information is None:
        return np.eye(len(candidate.covariance.theta))
    return point.information / problem.size
