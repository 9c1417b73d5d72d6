"""Judge a kernel by how well it predicts rows that are left out."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from .._execution.backend import HostArray
from .._execution.chunks import Chunk, Chunked
from .objective import EXACT, Blocks
from .prior import Prior

#: The weight of the log density beside the log of the error. With more, a smooth kernel can win by
#: being very sure of most rows while it misses the rest by far.
_DENSITY_WEIGHT = 0.2


def _sums(prior: Prior, chunk: Chunk) -> HostArray:
    backend = prior.backend
    inverse = backend.cholesky_inverse(Blocks(prior, EXACT, chunk.rows).L)
    precision = backend.to_host(backend.diagonal(inverse))[..., None]
    squares = (backend.to_host(inverse @ chunk.rows.y) / precision) ** 2
    return np.array([squares.size, squares.sum(), np.sum(squares * precision - np.log(precision))])


def held_out_loss(prior: Prior, data: Chunked) -> float:
    """The loss of predicting each distinct row from the rest of its block.

    It is the log of the root mean squared error, plus a share of the mean negative log density.
    The prior must have no pseudo-points.
    """
    count, squares, deviance = data.sum(partial(_sums, prior))
    return 0.5 * float(math.log(squares / count + 1e-300) + _DENSITY_WEIGHT * deviance / count)
