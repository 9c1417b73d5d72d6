"""How far each parallel sweep should move, and which earlier sweeps it should draw on.

Undamped sweeps are fastest on noisy rows. Where many rows are fitted with confidence they
overshoot in some directions and creep in others, so damping alone would need hundreds of sweeps.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._execution.backend import HostArray

#: Sweeps settle in under ten on most data, and in a few dozen on separable classes.
_MOST_SWEEPS = 200
#: In nats: sweeps that change less have settled, even if rounding bars a lower tolerance.
_SETTLED = 1e-6
#: The sweeps that Anderson mixing combines.
_MEMORY = 8
#: Sweeps stay undamped while each cuts the change to this share.
_FAST = 0.25
#: After that they take between these shares of an update.
_LEAST_STEP, _MOST_STEP = 0.02, 0.7
#: A change that grows by this factor shows that the sweeps are not linear enough to be mixed.
_ASTRAY = 2.0
#: Keeps the mixture from extrapolating far on nearly parallel changes.
_RIDGE = 1e-3


class Move(NamedTuple):
    """Take ``step`` of each of the last sweeps' updates, and mix the results in these shares."""

    step: float
    #: The newest sweep comes first.
    shares: HostArray


class Trail:
    """The last few sweeps, for one piece of what is swept."""

    def __init__(self) -> None:
        self._past: deque[tuple[HostArray, HostArray, HostArray]] = deque(maxlen=_MEMORY)

    def record(self, old: HostArray, new: HostArray, change: HostArray) -> HostArray:
        """Note an update. Returns the products of its change with each remembered one.

        A change's squared length is in nats. The products of different pieces add up.
        """
        self._past.appendleft((old, new, change))
        return np.array([np.vdot(change, earlier) for *_, earlier in self._past])

    def after(self, move: Move) -> HostArray:
        """Where a move leads."""
        return np.asarray(
            sum(
                share * ((1.0 - move.step) * old + move.step * new)
                for share, (old, new, _) in zip(move.shares, self._past, strict=False)
            )
        )


def _shares(gram: HostArray) -> HostArray:
    """Anderson's rule: the shares that sum to one and leave the least change."""
    shares = np.linalg.solve(gram + _RIDGE * np.diag(np.diag(gram)), np.ones(len(gram)))
    return np.asarray(shares / shares.sum())


def sweep(measure: Callable[[], HostArray], move: Callable[[Move], None], tolerance: float) -> bool:
    """Measure and move in turn, until an update is under ``tolerance`` nats. Returns if it is.

    ``measure`` returns the sum of its trails' products, and is always the last to be called.
    """
    step, gram, products = 1.0, np.zeros((0, 0)), measure()
    for _ in range(_MOST_SWEEPS):
        size = products[0]
        if size <= tolerance:
            break
        known = min(len(gram), _MEMORY - 1)
        if known:
            last = gram[0, 0]
            if step == 1:
                step = 1.0 if size < _FAST * last else _MOST_STEP
                known = 0
            elif size > _ASTRAY * last:
                step, known = max(0.5 * step, _LEAST_STEP), 0
            else:
                step = min(1.25 * step, _MOST_STEP)
        gram = np.pad(gram[:known, :known], (1, 0))
        gram[0] = gram[:, 0] = products[: known + 1]
        move(Move(step, _shares(gram)))
        products = measure()
    return bool(products[0] <= max(tolerance, _SETTLED))
