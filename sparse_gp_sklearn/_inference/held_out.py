"""Predict each distinct row from the rest of its block, to judge a kernel."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from .._execution.backend import HostArray
from .._execution.chunks import Chunk, Chunked
from .objective import EXACT, Blocks
from .prior import Prior


class HeldOut(NamedTuple):
    """One entry for each row and target, in no particular order."""

    error: HostArray
    variance: HostArray


def _chunk(prior: Prior, chunk: Chunk) -> list[HostArray]:
    backend = prior.backend
    inverse = backend.cholesky_inverse(Blocks(prior, EXACT, chunk.rows).L)
    variance = 1.0 / backend.to_host(backend.diagonal(inverse))[..., None]
    error = variance * backend.to_host(inverse @ chunk.rows.y)
    return [np.reshape(np.broadcast_arrays(error, variance), (2, -1))]


def held_out(prior: Prior, data: Chunked) -> HeldOut:
    """The errors and predicted variances. The prior must have no pseudo-points."""
    return HeldOut(*np.hstack(data.sum(partial(_chunk, prior))))
