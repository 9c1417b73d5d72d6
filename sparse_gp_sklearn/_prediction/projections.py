"""A rule's rows seen through the pseudo-points: as queries need them, or all and for good."""

import threading
from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np

from .._execution.backend import HostArray
from .._execution.chunks import Rows
from .._execution.threads import Workers
from .._inference.posterior import Posterior
from .._inference.projected import MOST_ELEMENTS, pieces
from .conditional import Observed

#: The numbers that all the living rules together may keep between calls.
_KEPT_ELEMENTS = MOST_ELEMENTS
#: All rows are projected once queries have needed this share of them, counting repeats.
_WORTH_KEEPING = 0.5

_LOCK = threading.Lock()
#: Held apart from their owners, so that no pickle carries them.
_KEPT: WeakKeyDictionary[Projections, Observed] = WeakKeyDictionary()


class Projections:
    """The source of :class:`Observed` for one posterior and its rows on the host."""

    #: The rounding that D may have.
    error = 0.0

    def __init__(self, posterior: Posterior, rows: Rows) -> None:
        self.posterior, self.rows = posterior, rows
        #: About how many numbers a row takes.
        self.width = len(posterior.m) + posterior.prior.covariance.width + rows.y.shape[1]
        self._elements, self._needed = rows.size * self.width, 0

    def _some(self, numbers: HostArray) -> Observed:
        return Observed.build(self.posterior, self.rows.take(numbers))

    def _rounded(self, part: Observed) -> Observed:
        return part

    def of(self, numbers: HostArray, workers: Workers) -> Observed:
        """Project some rows afresh."""
        prior, t = self.posterior.prior, self.rows.y.shape[1]
        backend, d = prior.backend, prior.covariance.width
        if len(shares := pieces(prior, len(numbers))) == 1:
            return self._rounded(self._some(numbers))
        shapes = [(d,), (len(self.posterior.m),), (), (), (), (t,)]
        like = self._rounded(Observed(*(backend.zeros() for _ in shapes)))
        out = Observed(
            *(backend.empty(a, len(numbers), *b) for a, b in zip(like, shapes, strict=True))
        )

        def fill(span: slice) -> None:
            for field, values in zip(out, self._some(numbers[span]), strict=True):
                field[span] = values

        list(workers.map(fill, shares))
        return out

    @property
    def kept(self) -> Observed | None:
        """All the rows, if they are kept."""
        return _KEPT.get(self)

    def hold(self, every: Callable[[], Observed]) -> Observed | None:
        """Keep all the rows if they fit, in place of those that others have kept for longest."""
        if (room := _KEPT_ELEMENTS - self._elements) < 0:
            return None
        kept = every()
        with _LOCK:
            _KEPT.pop(self, None)
            for other in reversed(list(_KEPT)):
                if (room := room - other._elements) < 0:
                    del _KEPT[other]
                    other._needed = 0
            _KEPT[self] = kept
        return kept

    def keep(self, needed: int, workers: Workers) -> Observed | None:
        """Count rows that queries need, and keep them all if that now pays and they fit."""
        self._needed += needed
        if self._needed < _WORTH_KEEPING * self.rows.size:
            return None
        return self.hold(lambda: self.of(np.arange(self.rows.size), workers))


class Rounded(Projections):
    """Others, with X and V in float32."""

    def __init__(self, exact: Projections, error: float) -> None:
        super().__init__(exact.posterior, exact.rows)
        self._exact, self.error, self._elements = exact, error, self._elements // 2

    def _some(self, numbers: HostArray) -> Observed:
        kept = self._exact.kept
        return super()._some(numbers) if kept is None else kept.take(numbers)

    def _rounded(self, part: Observed) -> Observed:
        single = self.posterior.prior.backend.single
        return part._replace(X=single(part.X), V=single(part.V))
