"""How the size of the residuals varies: its logarithm is linear in the features of a row."""

from __future__ import annotations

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
_STEPS = 6
#: Columns with more features than this for each residual are left out.
_MOST_FEATURES = 0.5
_SPAN = 4096


@dataclass(frozen=True, eq=False)
class Spread:
    """A factor on a standard deviation."""

    #: As in the table kernel. Further features may follow those of X.
    columns: Sequence[Column]
    weights: HostArray
    intercept: float
    #: The range of the log factor among the rows that it was learned from.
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
        features, size = Basis(columns).expand(X).effects.values, np.abs(z)
        if features.shape[1] > _MOST_FEATURES * len(z) or not size.any():
            return None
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
        limits = float(log_factor.min()), float(log_factor.max())
        return cls(columns, weights, -float(centre @ weights), limits)
