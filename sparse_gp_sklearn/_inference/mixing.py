"""How far each parallel sweep should move, and which earlier sweeps it should draw on.

Undamped sweeps are fastest on noisy rows. Where many rows are fitted with confidence they
overshoot in some directions and creep in others, so damping alone would need hundreds of sweeps.
"""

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
#: A step grows back by this factor while all goes well.
_GROWTH = 1.5
#: A change that grows by this factor shows that the sweeps are not linear enough to be mixed.
_ASTRAY = 2.0
#: One that grows by this factor is undone: on ``exp(f)``, the way back is one unit of f a sweep.
_OVERSHOT = 30.0
#: A change that keeps this share of its size, and this cosine with the last one, is a slow drift.
#: Mixing would hold it back where the drift is slowest.
_STALLED, _ALIGNED = 0.9, 0.9
#: Keeps the mixture from extrapolating far on nearly parallel changes.
_RIDGE = 1e-3


class Move(NamedTuple):
    """Take ``step`` of each of the last sweeps' updates, and mix the results in these shares."""

    step: float
    #: The newest sweep comes first.
    shares: HostArray
    #: The newest sweeps that overshot, and are left out.
    undone: int = 0

    def unmixed(self) -> Move:
        """The same step from the newest sweep alone."""
        return self._replace(shares=np.ones(1))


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
        kept = list(self._past)[move.undone :]
        return np.asarray(
            sum(
                share * ((1.0 - move.step) * old + move.step * new)
                for share, (old, new, _) in zip(move.shares, kept, strict=False)
            )
        )


class _Damping:
    """Chooses each move from the changes so far."""

    def __init__(self) -> None:
        self._step, self._fast, self._undone = 1.0, True, 0
        #: The products of the changes that may be mixed, newest first.
        self._gram = np.zeros((0, 0))

    def next_move(self, products: HostArray) -> Move:
        size, last = products[0], self._gram[0, 0] if len(self._gram) else np.inf
        self._fast &= size < _FAST * last
        if size > _OVERSHOT * last and self._undone < _MEMORY - 2:
            self._step, self._undone = 0.25 * self._step, self._undone + 1
            return Move(self._step, np.ones(1), self._undone)

        known = 0
        if self._fast or (
            size > _STALLED * last and products[1 + self._undone] > _ALIGNED * np.sqrt(size * last)
        ):
            self._step = min(2.0 * self._step, 1.0)
        elif size > _ASTRAY * last:
            self._step = max(0.5 * self._step, _LEAST_STEP)
        else:
            self._step = min(_GROWTH * self._step, _MOST_STEP)
            known = 0 if self._undone else min(len(self._gram), _MEMORY - 1)
        self._undone, self._gram = 0, np.pad(self._gram[:known, :known], (1, 0))
        self._gram[0] = self._gram[:, 0] = products[: known + 1]
        # Anderson's rule: the shares that sum to one and leave the least change.
        ridge = _RIDGE * np.diag(np.diag(self._gram))
        shares = np.linalg.solve(self._gram + ridge, np.ones(known + 1))
        return Move(self._step, shares / shares.sum())


def sweep(measure: Callable[[], HostArray], move: Callable[[Move], None], tolerance: float) -> bool:
    """Measure and move in turn, until an update is under ``tolerance`` nats. Returns if it is.

    ``measure`` returns the sum of its trails' products, and is always the last to be called.
    """
    damping, products = _Damping(), measure()
    for _ in range(_MOST_SWEEPS):
        if products[0] <= tolerance:
            break
        move(damping.next_move(products))
        products = measure()
    return bool(products[0] <= max(tolerance, _SETTLED))
