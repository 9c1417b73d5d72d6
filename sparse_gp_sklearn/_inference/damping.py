"""How far each parallel sweep should move the sites, judged by how the posterior changes.

Undamped sweeps are fastest on noisy labels. Where many rows are classified with confidence they
overshoot in some directions and creep in others, so damping alone would need hundreds of sweeps.
"""

from __future__ import annotations

from collections import deque

import numpy as np

from .._execution.backend import HostArray
from .posterior import Posterior

#: The sweeps that Anderson mixing combines.
MEMORY = 8
#: Sweeps stay undamped while each cuts the change to this share.
_FAST = 0.25
#: After that they take between these shares of an update.
_LEAST_STEP, _MOST_STEP = 0.05, 0.7
#: In nats: under this change the sweeps are linear enough to be mixed.
_NEAR = 0.3
#: Keeps the mixture from extrapolating far on nearly parallel changes.
_RIDGE = 1e-2
#: Fixed random directions along which the covariance is watched, at O(M²) each.
_PROBES = 4


class Damping:
    """The step of the next sweep, and the mixture of earlier ones that it starts from."""

    def __init__(self, n_inducing: int) -> None:
        self.step = 1.0
        self._probes = np.random.default_rng(0).normal(0, _PROBES**-0.5, (n_inducing, _PROBES))
        self._last: HostArray | None = None
        self._near: deque[HostArray] = deque(maxlen=MEMORY)

    def _change(self, old: Posterior, new: Posterior) -> HostArray:
        """A vector whose squared length is about the KL divergence between the two."""
        backend = new.prior.backend
        probes = backend.asarray(self._probes)
        mean = backend.solve_lower(old.LA_inv, new.m - old.m, transpose=True) * 0.5**0.5
        spread = new.LA_inv @ backend.solve_lower(old.LA_inv, probes) - probes
        return backend.to_host(backend.xp.concat([mean, spread], axis=1)).ravel()

    def observe(self, old: Posterior, new: Posterior) -> float:
        """Adapt to a sweep. Returns how far, in nats, an undamped one would have moved."""
        change = self._change(old, new) / self.step
        last, self._last, size = self._last, change, float(change @ change)
        if last is None:
            return size
        if self.step == 1:
            self.step = 1.0 if size < _FAST * (last @ last) else _MOST_STEP
        elif size < _NEAR:
            self._near.append(change)
        else:
            self._near.clear()
            overshot = change @ last < -0.5 * np.sqrt(size * (last @ last))
            self.step = min(max(self.step * (0.5 if overshot else 1.25), _LEAST_STEP), _MOST_STEP)
        return size

    def shares(self) -> HostArray | None:
        """Anderson's rule: shares of the last sweeps that sum to one and leave the least change."""
        if len(self._near) < 2:
            return None
        gram = np.inner(self._near, self._near)
        shares = np.linalg.solve(gram + _RIDGE * np.diag(np.diag(gram)), np.ones(len(gram)))
        return np.asarray(shares / shares.sum())
