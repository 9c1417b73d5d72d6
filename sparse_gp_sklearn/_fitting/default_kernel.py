"""Fit the default kernel: choose its smoothness by how well it predicts rows left out."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from .._covariance import Role
from .._covariance.radial import Matern
from .._execution.chunks import Rows
from .._inference.held_out import HeldOut
from .problem import Search
from .sampling import Estimate, Sample, climb
from .scouting import all_noise, scout
from .settings import EXACT_ROWS
from .starts import Candidate, data_driven, default_signal, within_bounds

#: Matérn's ν: the first one fitted, then the steps to smoother and to rougher kernels.
FIRST_NU = 1.5
_LADDERS = ((3.5, math.inf), (0.5,))
#: On fewer rows, a lack of evidence for a signal says little.
_ENOUGH_TO_DENY = 200
#: In nats: a little over what a useless column gains by chance from a length scale of its own.
_COLUMN_PRICE = 0.7
#: A table is wide from this many columns, with under this many rows for each.
_WIDE, _ROWS_A_COLUMN = 10, 40
#: Rows of a wide table all lie far apart, so only large blocks show a signal.
_TIED_BLOCK = 1024
#: Rows on which a new ν first gets its overall amplitude, length and noise.
_ADAPT_ROWS = 2048
#: A ν whose held-out loss is this much higher by then will not catch up.
_HOPELESS = 0.05
#: In nats a row. A ν that is this much less likely predicts better only by chance.
_UNLIKELY = 0.04
#: Rows that kernels are judged on: many, since a few in sparse regions can hold most of the error.
_JURY_ROWS = 16384
#: The weight of the log density in the loss. With more, a smooth kernel can win by being very sure
#: of most rows while it misses the rest by far.
_DENSITY_WEIGHT = 0.2
#: What a rival must gain in all, summed over the rows, for its win to be more than chance.
_SMOOTH_MARGIN, _ROUGH_MARGIN = 3.0, 10.0
#: On many rows a tie goes to the rough kernel: it needs fewer neighbours, and is easier to fit.
_ROUGH_CREDIT = 0.003
#: Rivals need only be ranked, so their search stops at this multiple of the tolerance.
_SLACK = 10.0
#: The factor on all length scales in one step of :func:`_stretch`, and the gain that it must bring.
_STRETCH = 3.0
_STRETCH_GAIN = 0.03
#: The intervals that :func:`_widen` checks, their half-width, and its largest factor.
_COVERAGE, _Z, _MOST_WIDENING = 0.95, 1.96, 1.25


def _jury(search: Search, rows: Rows, candidate: Candidate) -> Sample:
    return Sample.cut(rows, candidate).some(search, _JURY_ROWS)


def _held_out(search: Search, jury: Sample, candidate: Candidate) -> HeldOut | None:
    return jury.problem(search, candidate).held_out(candidate.covariance.theta)


def _loss(found: HeldOut | None) -> float:
    """The log of the root mean squared error, plus a share of the mean negative log density."""
    if found is None:
        return math.inf
    squares = found.error**2
    deviance = np.mean(squares / found.variance + np.log(found.variance))
    return 0.5 * float(np.log(squares.mean() + 1e-300) + _DENSITY_WEIGHT * deviance)


def _with_nu(search: Search, estimate: Estimate, nu: float) -> Estimate:
    candidate = search.candidate(default_signal(search.scales, nu))
    return replace(estimate, candidate=candidate.at(estimate.candidate.covariance.theta))


def smoother(search: Search, estimate: Estimate) -> list[Estimate]:
    """The RBF form of a default Matérn kernel: few pseudo-points represent it much better."""
    is_matern = isinstance(estimate.candidate.covariance.leaves[0], Matern)
    return [_with_nu(search, estimate, math.inf)] if is_matern else []


def _simpler(search: Search, rows: Rows, estimate: Estimate, sample: Sample) -> Estimate | None:
    """One length scale for all columns, or no signal at all, if chance explains the rest."""
    n_columns = int(search.scales.varying.sum())
    price = _COLUMN_PRICE * n_columns
    simpler = None
    if n_columns >= _WIDE and sample.rows.size < _ROWS_A_COLUMN * n_columns:
        start = estimate.candidate.at(
            data_driven(estimate.candidate.covariance, search.scales, 1.0)
        )
        large = Sample.cut(rows, start, _TIED_BLOCK).some(search, 2 * _TIED_BLOCK)
        tied = climb(search, "tied", large, replace(estimate, candidate=start), overall=True)
        if large.value(search, estimate.candidate) > tied.value * large.rows.size + price:
            return None
        estimate = simpler = replace(tied, tied=True)
        sample, price = large, 0.0
    if sample.rows.size >= _ENOUGH_TO_DENY:
        price += math.log(sample.rows.size)  # that of an amplitude and a length scale
        nothing = all_noise(search, estimate.candidate)
        if estimate.value * sample.rows.size < sample.value(search, nothing) + price:
            return replace(estimate, candidate=nothing, information=None, sample=None)
    return simpler


def fit_default(search: Search, rows: Rows, first: Candidate) -> Estimate:
    """Estimate the first kernel, then change ν for as long as that helps."""
    start = best = scout(search, rows, first)
    assert best.sample is not None
    sample, few = best.sample, best.sample.some(search, _ADAPT_ROWS)
    if simpler := _simpler(search, rows, best, sample):
        return simpler
    jury = _jury(search, rows, best.candidate)

    def judge(rows: Sample, estimate: Estimate) -> float:
        return _loss(_held_out(search, rows, estimate.candidate))

    loss = judge(jury, best)
    for ladder in _LADDERS:
        for nu in ladder:
            rival = _with_nu(search, best, nu)
            rival = climb(search, "smoothness", few, rival, overall=True, slack=_SLACK)
            if judge(few, rival) > judge(few, best) + _HOPELESS:
                break
            rival = climb(search, "smoothness", sample, rival, slack=_SLACK)
            # On few rows a rough kernel can pass noise off as signal, so it must be likelier too.
            allowed = 0.0 if nu < FIRST_NU and rows.size <= EXACT_ROWS else _UNLIKELY
            if rival.value < best.value - allowed * rows.y.shape[1]:
                break
            margin = _SMOOTH_MARGIN / jury.rows.size
            if nu < FIRST_NU:
                margin = _ROUGH_MARGIN / jury.rows.size - _ROUGH_CREDIT
            if not (rival_loss := judge(jury, rival)) < loss - margin:
                break
            best, loss = rival, rival_loss
        if best is not start:
            break
    return replace(best, sample=jury)


def adjust(search: Search, rows: Rows, estimate: Estimate) -> Estimate:
    """Correct the likeliest default kernel where rows left out show that it predicts badly."""
    if search.interrupted:
        return estimate
    jury = estimate.sample or _jury(search, rows, estimate.candidate)
    candidate, found = _stretch(search, jury, estimate.candidate)
    if found is not None and Role.NOISE in candidate.covariance.roles:
        candidate = _widen(candidate, found)
    return replace(estimate, candidate=candidate)


def _moved(candidate: Candidate, steps: dict[Role, float]) -> Candidate:
    covariance = candidate.covariance
    step = [steps.get(role, 0.0) for role in covariance.roles]
    return candidate.at(within_bounds(covariance, covariance.theta + step))


def _stretch(
    search: Search, jury: Sample, candidate: Candidate
) -> tuple[Candidate, HeldOut | None]:
    """Lengthen a Matérn kernel's scales for as long as that clearly helps.

    Multiplying them by c and the amplitude by ``c^2ν`` keeps the behaviour at short range, so the
    likelihood of dense data can hardly tell. But the longer kernel bridges sparse regions, where
    the shorter one falls back to the mean.
    """
    (leaf,), step = candidate.covariance.leaves, math.log(_STRETCH)
    found = _held_out(search, jury, candidate)
    while isinstance(leaf, Matern):
        longer = _moved(candidate, {Role.LENGTH: step, Role.AMPLITUDE: 2 * leaf.nu * step})
        better = _held_out(search, jury, longer)
        if not _loss(better) < _loss(found) - _STRETCH_GAIN:
            break
        candidate, found = longer, better
    return candidate, found


def _widen(candidate: Candidate, found: HeldOut) -> Candidate:
    """Scale signal and noise together, which keeps the mean, if intervals miss too many rows."""
    ratios = found.error**2 / (_Z**2 * found.variance)
    chance = math.sqrt(_COVERAGE * (1 - _COVERAGE) / len(ratios))
    factor = np.clip(np.quantile(ratios, max(_COVERAGE - chance, 0.0)), 1.0, _MOST_WIDENING)
    return _moved(candidate, dict.fromkeys([Role.AMPLITUDE, Role.NOISE], math.log(factor)))
