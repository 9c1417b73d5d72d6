"""Fit the default kernel: choose its smoothness by how well it predicts rows left out."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from .._covariance import Role
from .._covariance.radial import Matern
from .._execution.chunks import Rows
from .problem import Search
from .scouting import Estimate, Sample, climb, scout
from .starts import Candidate, default_signal, within_bounds

#: Matérn's ν: the first one fitted, then the steps to smoother and to rougher kernels.
FIRST_NU = 1.5
_LADDERS = ((3.5, math.inf), (0.5,))
#: Rows on which a new ν first gets its overall amplitude, length and noise.
_ADAPT_ROWS = 2048
#: A ν whose held-out loss is this much higher by then will not catch up.
_HOPELESS = 0.05
#: In nats a row. A ν that is this much less likely predicts better only by chance.
_UNLIKELY = 0.04
#: Rows that kernels are judged on: many, since a few in sparse regions can hold most of the error.
_JURY_ROWS = 16384
#: Rivals need only be ranked, so their search stops at this multiple of the tolerance.
_SLACK = 10.0
#: The factor on all length scales in one step of :func:`stretch`, and the gain that it must bring.
_STRETCH = 3.0
_STRETCH_GAIN = 0.03


def _loss(search: Search, jury: Sample, candidate: Candidate) -> float:
    return jury.problem(search, candidate).held_out(candidate.covariance.theta)


def fit_default(
    search: Search, rows: Rows, first: Candidate, fixed_noise: float | None
) -> Estimate:
    """Estimate the first kernel, then change ν for as long as that helps."""
    start = best = scout(search, rows, first)
    assert best.sample is not None
    sample, few = best.sample, best.sample.some(search, _ADAPT_ROWS)
    jury = Sample.cut(rows, best.candidate).some(search, _JURY_ROWS)
    loss = _loss(search, jury, best.candidate)
    overall = np.equal.outer(first.covariance.roles, np.unique(first.covariance.roles)) * 1.0
    for ladder in _LADDERS:
        for nu in ladder:
            candidate = Candidate.build(
                default_signal(search.scales, nu), search.scales, fixed_noise
            )
            rival = replace(best, candidate=candidate.at(best.candidate.covariance.theta))
            rival = climb(search, "smoothness", few, rival, overall, _SLACK)
            if _loss(search, few, rival.candidate) > _loss(search, few, best.candidate) + _HOPELESS:
                break
            rival = climb(search, "smoothness", sample, rival, slack=_SLACK)
            if rival.value < best.value - _UNLIKELY * rows.y.shape[1]:
                break
            if not (rival_loss := _loss(search, jury, rival.candidate)) < loss:
                break
            best, loss = rival, rival_loss
        if best is not start:
            break
    return replace(best, sample=jury)


def stretch(search: Search, estimate: Estimate) -> Estimate:
    """Lengthen a Matérn kernel's scales, if rows left out are then clearly better predicted.

    Multiplying them by c and the amplitude by ``c^2ν`` keeps the behaviour at short range, so the
    likelihood of dense data can hardly tell. But the longer kernel bridges sparse regions, where
    the shorter one falls back to the mean.
    """
    candidate, jury = estimate.candidate, estimate.sample
    covariance = candidate.covariance
    (leaf,) = covariance.leaves
    if jury is None or not isinstance(leaf, Matern):
        return estimate
    roles = covariance.roles
    step = math.log(_STRETCH) * ((roles == Role.LENGTH) + 2 * leaf.nu * (roles == Role.AMPLITUDE))
    loss = _loss(search, jury, candidate)
    while True:
        longer = candidate.at(within_bounds(covariance, candidate.covariance.theta + step))
        if not (longer_loss := _loss(search, jury, longer)) < loss - _STRETCH_GAIN:
            return replace(estimate, candidate=candidate)
        candidate, loss = longer, longer_loss
