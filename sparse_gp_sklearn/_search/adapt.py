"""What the default likelihood learns from rows left out: warp, noise, outliers and intervals."""

from dataclasses import replace

import numpy as np

from .._data.training import Training
from .._execution.backend import HostArray
from .._execution.chunks import Rows
from .._likelihood.effects import Lattice, learn_effects
from .._likelihood.gaussian import ENOUGH_ROWS, Gaussian, corrected, leans, spread_inputs
from .._likelihood.shape import Shape
from .._likelihood.spread import PRICE, Spread
from .._likelihood.warp import Warp
from .aim import FEWEST_ROWS
from .blanks import measure_blanks
from .design import number
from .problem import Search
from .race import SLACK, STAGES, Estimate, heat, starts
from .residuals import Residuals, left_out
from .samples import Sample

#: The powers of the target that are tried. The first is no warp.
POWERS = (1.0, 0.0, 0.125, 0.25, 0.375, 0.5, 0.75, 1.5, 2.0)
#: In robust standard deviations: an outlier is weighted as if it lay this far out.
OUTLYING = 3.0
#: Beyond this many, a residual that the fit discounts may be an error and no part of the target.
_GROSS = 8.0
#: The most rounds in which discounting outliers uncovers more.
_ROUNDS = 4
#: Each fitted hyperparameter hides this many rows' variance: Akaike's two, and one for calibration.
OPTIMISM = 3.0
#: Errors with under this share of the variance of y hold no outliers and no noise to speak of.
_NEXT_TO_NOTHING = 1e-3
#: The residuals cannot narrow a variance above this quantile, or this many times the median.
_USUAL, _UNUSUAL = 0.98, 100.0
#: Of rows that could cross the range of the targets, about one does. This many show a bound.
CROSSINGS = 15
#: The share by which weights must lower errors that are all noise, and the most that is asked.
NEEDED, _MOST_NEEDED = 0.004, 0.05


def _gaussian(training: Training) -> Gaussian:
    assert isinstance(training.reading.likelihood, Gaussian)
    return training.reading.likelihood


def adapts(training: Training) -> bool:
    """Whether the likelihood learns anything here."""
    likelihood, (n, n_targets) = training.reading.likelihood, training.data.y.shape
    learns = isinstance(likelihood, Gaussian) and likelihood.adapts and np.ptp(training.data.y) > 0
    return bool(learns and n_targets == 1 and n >= ENOUGH_ROWS)


def _standardised(z: HostArray, found: Residuals) -> HostArray:
    """In robust standard deviations from the median.

    Small residuals elsewhere say nothing of a row that the model knows far less about.
    """
    low, middle, high = np.quantile(z, [0.16, 0.5, 0.84])
    total = found.total
    unknown = np.maximum(found.variance - _UNUSUAL * np.median(total), 0.0) / total
    return np.asarray((z - middle) / np.hypot(0.5 * (high - low) + 1e-300, np.sqrt(unknown)))


def rewarped(search: Search, training: Training, sample: Sample, leader: Estimate) -> Training:
    """The training under the power of the target that predicts rows left out best."""
    likelihood, data = _gaussian(training), training.data
    if not likelihood.never_negative:
        return training
    first = Warp.over(data.y, 1.0)
    warps = [first._replace(power=power) for power in POWERS]
    y = data.y[training.members(sample.rows)[0]]
    warped = np.hstack([warp.forward(y) for warp in warps])
    warped -= warped.mean(axis=0)
    found = left_out(search, training, sample, leader, warped)
    count = found.times * np.broadcast_to(training.trust, len(data))[found.members]
    fits = count @ np.log(np.hstack([warp.slope(y) for warp in warps]))
    fits -= 0.5 * count.sum() * np.log(count @ found.z**2 + 1e-300)
    fits[0] += PRICE
    best = int(fits.argmax())
    if POWERS[best] == (likelihood.warp.power if likelihood.warp else 1.0):
        return training
    return training.under(likelihood.warped(warps[best] if best else None, data.y, data.weight))


def with_effects(training: Training, found: Residuals, lattices: list[Lattice]) -> Training:
    """The training with any effects of single values that all rows' residuals show."""
    if _needed(found) > 4 * NEEDED:  # along a number, neighbours would explain the same
        lattices = [lattice for lattice in lattices if not lattice.step]
    effects = learn_effects(
        lattices, training.data.X, found.error[:, 0], training.each.weight, 0.5 * _needed(found)
    )
    return training.under(replace(_gaussian(training), effects=effects)) if effects else training


def without_effects(training: Training) -> Training:
    """The training with no such effects."""
    likelihood = _gaussian(training)
    return training.under(replace(likelihood, effects=())) if likelihood.effects else training


def trusted(training: Training, found: Residuals) -> Training:
    """The training with the outliers among some residuals discounted."""
    trust = training.trust + np.zeros(len(training.data))
    trust[found.members] = (
        OUTLYING / np.maximum(np.abs(_standardised(found.z[:, 0], found)), OUTLYING)
    ) ** 2
    return replace(training, trust=trust)


def _has_outliers(training: Training, found: Residuals) -> bool:
    """Whether a few residuals hold much of the variance, and y is not mostly one value."""
    y, squares = training.data.y[found.members], _standardised(found.z[:, 0], found) ** 2
    excess = np.maximum(squares - OUTLYING**2, 0.0).sum()
    return bool(excess > 0.1 * len(y) + 5 * PRICE and np.mean(y == np.median(y)) < 0.5)


def _with_noise(training: Training, found: Residuals, leader: Estimate) -> Training | None:
    table, likelihood = leader.candidate.covariance.table, _gaussian(training)
    assert table is not None
    found = found.counted(STAGES[-1])
    X = training.data.X[found.members]
    noise = Spread.learn(
        table.basis.columns, X, found.z[:, 0] * np.sqrt(likelihood.noise_factor(X))
    )
    return training.under(replace(likelihood, noise=noise)) if noise else None


def _needed(found: Residuals) -> float:
    """The share by which errors must fall.

    Where they are mostly the latent function's, they say little of a model that sees all rows.
    """
    return float(min(NEEDED / np.mean(found.noise * found.factor / found.total), _MOST_NEEDED))


def _predicts_better(new: Residuals, old: Residuals, outliers: bool) -> bool:
    """Whether absolute errors clearly fell, and squared ones too.

    Gross outliers make the change in the squares mostly chance, so it need only stay within that.
    """
    after, before = (r.error[:, 0] - np.average(r.error[:, 0], weights=r.times) for r in (new, old))
    rise = new.times * (after**2 - before**2)
    fall = new.times @ (np.abs(old.error[:, 0]) - np.abs(new.error[:, 0]))
    whole = new.times @ np.minimum(np.abs(before), _GROSS * np.median(np.abs(before)))
    return bool(fall > _needed(old) * whole and rise.sum() < outliers * np.linalg.norm(rise))


def reweighted(
    search: Search, training: Training, sample: Sample, leader: Estimate
) -> tuple[Training, Estimate]:
    """Let the noise vary, then discount outliers, each as far as rows left out agree.

    The mean has been learned first, so that neither can swallow signal.
    """
    found = left_out(search, training, sample, leader)

    if np.mean(found.error**2) < _NEXT_TO_NOTHING:
        return training, leader

    def consider(other: Training, afresh: bool = False) -> bool:
        nonlocal training, leader, found
        rival = leader
        if afresh:
            entrants = [leader, *starts(search, other, sample, leader.candidate)]
            problem = sample.problem(search, other, leader.candidate)
            rival = heat(search, "noise", problem, entrants, SLACK)[0]
        after = left_out(search, other, sample, rival)
        if better := _predicts_better(after, found, afresh):
            training, leader, found = other, rival, after
        return better

    def outliers_dominate() -> bool:
        """Or else the kernel has absorbed them, and left next to no noise."""
        absorbed = _needed(found) == _MOST_NEEDED and training.rows.size <= STAGES[0]
        return absorbed or bool(np.mean(_standardised(found.z[:, 0], found) ** 2) > _GROSS)

    # Such outliers would pass for noise that varies, and may have hidden the signal too.
    for _ in range(_ROUNDS):
        dominate = _has_outliers(training, found) and outliers_dominate()
        before = np.median(np.abs(found.error))
        if not (dominate and consider(trusted(training, found), afresh=True)):
            break
        if np.median(np.abs(found.error)) > 0.9 * before:
            break
    if _needed(found) == _MOST_NEEDED:
        return training, leader
    if varying := _with_noise(training, found, leader):
        consider(varying)
    if _has_outliers(training, found):
        consider(trusted(training, found))
    return training, leader


def optimism(leader: Estimate, rows: Rows) -> float:
    """The factor by which errors on new rows exceed those on the rows that chose the kernel."""
    hyperprior = leader.candidate.hyperprior
    if hyperprior is None or leader.information is None or not len(hyperprior.noise):
        return 1.0
    H = leader.information * rows.size + 1e-3 * np.eye(len(leader.information))
    curvature = np.asarray(hyperprior(leader.candidate.theta, curved=True).information)
    prior_share = np.trace(np.linalg.solve(H, curvature))
    size = rows.size + rows.repeats.sum()
    hidden = OPTIMISM + (rows.size >= FEWEST_ROWS)  # the aim at their errors hides one more
    return float(np.sqrt(1.0 + hidden * np.clip(len(H) - prior_share, 0.0, size) / size))


def calibrated(training: Training, found: Residuals, leader: Estimate) -> Gaussian:
    """The likelihood with the widths and the shape that the model's own residuals have."""
    likelihood, table = _gaussian(training), leader.candidate.covariance.table
    assert table is not None
    found = found._replace(times=training.importance(found.members)).counted(STAGES[-1])
    # Among replicates, the order and the left-out means both tell of the target itself.
    order = np.random.RandomState(0).permutation(len(found.members))
    found = Residuals(*(field[order] for field in found))
    row = np.unique(training.starts.searchsorted(found.members, "right"), return_inverse=True)[1]
    found = found._replace(mean=(np.bincount(row, found.mean[:, 0]) / np.bincount(row))[row, None])
    X = training.data.X[found.members]
    total = found.variance + found.noise * likelihood.noise_factor(X)
    z = found.error[:, 0] / np.sqrt(total)
    if np.ndim(training.trust):
        score = _standardised(z, found)
        excess = z * (1.0 - _GROSS / np.maximum(np.abs(score), _GROSS))
        z = z if leans(excess) else z - excess

    inputs = spread_inputs(X, found.mean, total)
    own = [number(column) for column in inputs.T[-2:]]
    spread = Spread.learn([*table.basis.columns, *own], inputs, z)
    spread = spread or Spread.learn([{}] * X.shape[1] + own, inputs, z)
    factor = spread(inputs) if spread else np.ones(len(z))
    most = float(min(np.quantile(total, _USUAL), _UNUSUAL * np.median(total)))
    size = float(np.sqrt(np.mean((z / factor)[total <= most] ** 2))) or 1.0
    scale = np.sqrt(corrected(total, size * factor, most))
    z = z * np.sqrt(total) / scale
    shape = Shape.learn(z, found.mean[:, 0])
    if not (spread or shape or len(z) * np.log(size) ** 2 > PRICE):
        size = 1.0
    likelihood = replace(likelihood, spread=spread, inflation=size, most_variance=most)
    # A target has a bound if many rows would have crossed it, had their residuals been alike.
    ends = np.array([training.data.y.min(), training.data.y.max()])
    reach = (likelihood.normalise(ends[:, None]) - found.mean[:, 0]) / scale
    crossing = np.searchsorted(np.sort(z), reach).sum(axis=1) / len(z)
    bounded = np.array([crossing[0], len(z) - crossing[1]]) > CROSSINGS
    low, high = np.where(bounded, ends, [-np.inf, np.inf]).tolist()
    usual = float(np.mean(found.variance)) + 1e-300
    blanks = measure_blanks(leader.candidate.covariance, training.rows, usual)
    return replace(likelihood, shape=shape, ends=(low, high), blanks=blanks)
