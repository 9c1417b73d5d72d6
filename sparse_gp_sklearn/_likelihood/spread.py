"""How the size of the residuals varies: its logarithm is linear in a row's features and levels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from .._covariance.basis import Basis, Column
from .._execution.backend import HostArray
from .._execution.chunks import spans

#: In nats: what a mechanism must gain before it is more than chance.
PRICE = 4.0
#: A residual counts for at most this many times its expected size.
_MOST_RATIO = 6.0
#: The prior variances that are tried for the coefficients, and the steps of Fisher scoring.
_VARIANCES = np.geomspace(1e-5, 1.0, 16)[:, None]
_STEPS = 4
#: Columns with more features than this for each residual are left out.
_MOST_FEATURES = 0.5
#: A gap hides a cause, so its coefficient has a prior this many times as wide as the others'.
_GAP_GAIN = 20.0
#: A level with this many rows gets a factor, which is shrunk as by one of these numbers of rows.
_ROWS_A_LEVEL, _PRIOR_ROWS = 8, 2.0 ** np.arange(1.0, 9.0)[:, None]
#: The floors on the factor that are tried, and the nats a row by which a lower one may fit worse.
_FLOORS, _TOLERATED = 16, 0.05
#: The caps on the factor that are tried, by the share of the rows above them.
_CAPPED = np.array([0.2, 0.15, 0.1, 0.07, 0.05, 0.03, 0.02, 0.01, 0.005, 0.0])
_SPAN = 4096


def _least(log_factor: HostArray, size: HostArray) -> float:
    """The lowest floor under which a few residuals don't dwarf their factors.

    They do at the edge of a region where the target is flat, and would widen all the others.
    """
    floors = np.linspace(log_factor.min(), log_factor.max(), _FLOORS)
    floored = np.maximum(log_factor, floors[:, None])
    loss = floored.mean(axis=1) + 0.5 * np.log(np.mean((size * np.exp(-floored)) ** 2, axis=1))
    return float(floors[np.argmax(loss < loss.min() + _TOLERATED)])


def _most(log_factor: HostArray, size: HostArray) -> float:
    """The lowest cap that costs less than a nat.

    Chance effects multiply in the few widest rows, and under a warp they would inflate the mean.
    """
    caps = np.quantile(log_factor, 1.0 - _CAPPED)
    capped = np.minimum(log_factor, caps[:, None])
    loss = capped.sum(axis=1) + len(size) * np.log(np.mean(size * np.exp(-capped), axis=1))
    return float(caps[np.argmax(loss < loss.min() + 1.0)])


def _ratios(size: HostArray) -> HostArray:
    """Sizes over their mean, with a limit on the largest."""
    ratio = np.minimum(size, _MOST_RATIO * size.mean())
    return np.asarray(ratio / ratio.mean())


def _regress(features: HostArray, size: HostArray) -> HostArray:
    """The weights of centred features under the ridge with the best evidence, or zeros."""
    values, vectors = np.linalg.eigh(features.T @ features)
    values, weights = values.clip(0.0), np.zeros(len(values))
    for step in range(_STEPS):
        log_factor = features @ weights
        score = _ratios(size * np.exp(-log_factor)) - 1.0
        noise = score.var() + 1e-12
        pull = (log_factor + score.clip(-1.0, _MOST_RATIO)) @ features @ vectors
        shrunk = pull / (values + noise / _VARIANCES)
        gains = 0.5 * np.sum(pull * shrunk / noise - np.log1p(values * _VARIANCES / noise), axis=1)
        if not step and gains.max() < PRICE:
            break
        weights = vectors @ shrunk[gains.argmax()]
    return weights


def _of_levels(code: HostArray, size: HostArray) -> HostArray:
    """The log factor of each level, and a last zero for the code -1 and those with few rows.

    Sizes are gamma about their level's mean, and the means inverse gamma with the best evidence.
    """
    ratio, slots = _ratios(size), max(int(code.max()), 0) + 2
    counts, sums = (np.bincount(code % slots, w, slots) for w in (None, ratio))
    used = (counts >= _ROWS_A_LEVEL) & (np.arange(slots) < slots - 1)
    shape, out = 1.0 / (ratio.var() + 1e-12), np.zeros(slots)
    n, total, prior = shape * counts[used], shape * sums[used], shape * _PRIOR_ROWS
    evidence = (prior + 1) * np.log(prior) - (prior + 1 + n) * np.log(prior + total) + total
    evidence = np.sum(evidence + gammaln(prior + 1 + n) - gammaln(prior + 1), axis=1)
    if evidence.max() > PRICE:
        out[used] = np.log((prior + total) / (prior + n))[evidence.argmax()]
    return out


@dataclass(frozen=True, eq=False)
class Spread:
    """A factor on a standard deviation."""

    #: As in the table kernel. Further features may follow those of X.
    columns: Sequence[Column]
    weights: HostArray
    #: For each large category, the log factor of each level, and a last one for all others.
    levels: Sequence[HostArray]
    intercept: float
    #: The range of the log factor that the rows it was learned from bear out.
    limits: tuple[float, float]

    @cached_property
    def _basis(self) -> Basis:
        return Basis(self.columns)

    def _log_factor(self, X: HostArray) -> HostArray:
        _, effects, codes, _ = self._basis.expand(X)
        out = effects.values @ self.weights + self.intercept
        for own, code in zip(self.levels, codes.values.T.astype(int), strict=True):
            out += own[np.where(code < len(own), code, -1)]
        return np.asarray(out)

    def __call__(self, X: HostArray) -> HostArray:
        """The factor for each row."""
        parts = [self._log_factor(X[span]) for span in spans(len(X), _SPAN)]
        return np.asarray(np.exp(np.clip(np.concatenate(parts), *self.limits)))

    @classmethod
    def learn(cls, columns: Sequence[Column], X: HostArray, z: HostArray) -> Spread | None:
        """From the residuals' sizes, or ``None`` if they seem all alike.

        The factors have a geometric mean of one.
        """
        basis, size = Basis(columns), np.abs(z)
        _, (features, terms, _), codes, _ = basis.expand(X)
        if features.shape[1] > _MOST_FEATURES * len(z) or not size.any():
            return None
        gain = np.array([_GAP_GAIN if basis.terms[t].kind == "gap" else 1.0 for t in terms])
        weights = gain * _regress((features - features.mean(axis=0)) * gain, size)
        log_factor, levels = features @ weights, []
        for code in codes.values.T.astype(int):
            levels.append(_of_levels(code, size * np.exp(log_factor.mean() - log_factor)))
            log_factor += levels[-1][code]
        if not log_factor.any():
            return None
        centred = log_factor - log_factor.mean()
        high = _most(centred, size)
        low, lost = min(_least(centred, size), high), float(np.minimum(centred, high).mean())
        intercept = -float(log_factor.mean()) - lost
        return cls(columns, weights, levels, intercept, (low - lost, high - lost))
