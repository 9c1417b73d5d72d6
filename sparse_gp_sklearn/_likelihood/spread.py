"""How the size of the residuals varies: its logarithm is linear in the features of a row."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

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


@dataclass(frozen=True, eq=False)
class Spread:
    """A factor on a standard deviation."""

    #: As in the table kernel. Further features may follow those of X.
    columns: Sequence[Column]
    weights: HostArray
    intercept: float
    #: The range of the log factor that the rows it was learned from bear out.
    limits: tuple[float, float]

    @cached_property
    def _basis(self) -> Basis:
        return Basis(self.columns)

    def __call__(self, X: HostArray) -> HostArray:
        """The factor for each row."""
        parts = [
            self._basis.expand(X[s]).effects.values @ self.weights for s in spans(len(X), _SPAN)
        ]
        return np.asarray(np.exp(np.clip(np.concatenate(parts) + self.intercept, *self.limits)))

    @classmethod
    def learn(cls, columns: Sequence[Column], X: HostArray, z: HostArray) -> Spread | None:
        """Ridge regression of the residuals' sizes, or ``None`` if they seem all alike.

        The ridge has the best evidence. The factors have a geometric mean of one.
        """
        basis, size = Basis(columns), np.abs(z)
        features, terms, _ = basis.expand(X).effects
        if features.shape[1] > _MOST_FEATURES * len(z) or not size.any():
            return None
        gain = np.array([_GAP_GAIN if basis.terms[t].kind == "gap" else 1.0 for t in terms])
        features *= gain
        centre = features.mean(axis=0)
        features -= centre
        values, vectors = np.linalg.eigh(features.T @ features)
        values, log_factor = values.clip(0.0), np.zeros(len(z))
        for step in range(_STEPS):
            ratio = size * np.exp(-log_factor)
            ratio = np.minimum(ratio, _MOST_RATIO * ratio.mean())
            score = ratio / ratio.mean() - 1.0
            noise = score.var() + 1e-12
            pull = (log_factor + score.clip(-1.0, _MOST_RATIO)) @ features @ vectors
            shrunk = pull / (values + noise / _VARIANCES)
            gains = 0.5 * np.sum(
                pull * shrunk / noise - np.log1p(values * _VARIANCES / noise), axis=1
            )
            if not step and gains.max() < PRICE:
                return None
            weights = vectors @ shrunk[gains.argmax()]
            log_factor = features @ weights
        high = _most(log_factor, size)
        low = min(_least(log_factor, size), high)
        lost = float(np.minimum(log_factor, high).mean())
        limits = low - lost, high - lost
        return cls(columns, weights * gain, -float(centre @ weights) - lost, limits)
