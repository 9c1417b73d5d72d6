"""A rule's rows seen through the pseudo-points: as queries need them, or all and for good."""

import threading
from weakref import WeakKeyDictionary

import numpy as np

from .._execution.backend import HostArray
from .._execution.chunks import Rows, spans
from .._execution.threads import Workers
from .._inference.posterior import Posterior
from .conditional import Observed

#: The numbers that all the living rules together may keep between calls: 256 MB.
_KEPT_ELEMENTS = 2**25
#: All rows are projected once queries have needed this share of them, counting repeats.
_WORTH_KEEPING = 0.5
#: Chunks in a piece of the rows that one thread projects.
_PIECE_CHUNKS = 3

_LOCK = threading.Lock()
#: Held apart from their owners, so that no pickle carries them.
_KEPT: WeakKeyDictionary[Projections, Observed | None] = WeakKeyDictionary()


class Projections:
    """The source of :class:`Observed` for one posterior and its rows on the host."""

    def __init__(self, posterior: Posterior, rows: Rows, error: float = 0.0) -> None:
        self.posterior, self.rows = posterior, rows
        #: The rounding that D may have. With any, X and V are held in float32.
        self.error = error
        #: About how many numbers a row takes.
        self.width = len(posterior.m) + posterior.prior.covariance.width + rows.y.shape[1]
        self._needed = 0

    def of(self, numbers: HostArray, workers: Workers) -> Observed:
        """Project some rows afresh."""
        prior, t = self.posterior.prior, self.rows.y.shape[1]
        backend, d = prior.backend, prior.covariance.width
        pieces = spans(len(numbers), _PIECE_CHUNKS * backend.chunk_elements // self.width)
        if len(pieces) == 1 and not self.error:
            return Observed.build(self.posterior, self.rows.take(numbers))
        shapes = [(d,), (len(self.posterior.m),), (), (), (), (t,)]
        like = Observed(*(backend.zeros() for _ in shapes))
        like = (
            like._replace(X=backend.single(like.X), V=backend.single(like.V))
            if self.error
            else like
        )
        out = Observed(
            *(backend.empty(a, len(numbers), *b) for a, b in zip(like, shapes, strict=True))
        )

        def fill(span: slice) -> None:
            part = Observed.build(self.posterior, self.rows.take(numbers[span]))
            for field, values in zip(out, part, strict=True):
                field[span] = values

        list(workers.map(fill, pieces))
        return out

    @property
    def kept(self) -> Observed | None:
        """All the rows, if they are kept."""
        return _KEPT.get(self)

    def keep(self, needed: int, workers: Workers) -> Observed | None:
        """Count rows that queries need, and keep them all if that now pays and they fit."""
        self._needed += needed
        if self._needed < _WORTH_KEEPING * self.rows.size:
            return None
        with _LOCK:
            if sum(each.rows.size * each.width for each in {self, *_KEPT}) > _KEPT_ELEMENTS:
                return None
            _KEPT.setdefault(self, None)
        _KEPT[self] = kept = self.of(np.arange(self.rows.size), workers)
        return kept
