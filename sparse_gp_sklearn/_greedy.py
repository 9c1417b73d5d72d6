"""The rows that a pivoted Cholesky factorisation of the kernel matrix picks."""

import numpy as np

from ._covariance import Covariance
from ._execution.backend import HostArray
from ._execution.blas_limit import one_blas_thread
from ._execution.numpy_backend import NUMPY

#: Above rounding error, so that rounding never decides between equal variances.
_TIE_BREAK = 1e-9
#: Rows among which a round seeks its pivots. More make fewer rounds, at a quadratic cost each.
_SHORTLIST = 128


def _pivots(
    residual: HostArray,
    variance: HostArray,
    bonus: HostArray,
    rival: float,
    floor: float,
    most: int,
) -> tuple[list[int], HostArray]:
    """Pivots in a shortlist, for as long as they beat its best rival, and their Cholesky factor."""
    factor = np.zeros((min(most, len(variance)), len(variance)))
    pivots: list[int] = []
    for step in range(len(factor)):
        pivot = int(np.argmax(variance + bonus))
        if pivots and (variance[pivot] + bonus[pivot] < rival or variance[pivot] <= floor):
            break
        pivots.append(pivot)
        root = variance[pivot] ** 0.5
        factor[step] = (residual[pivot] - factor[:step, pivot] @ factor[:step]) / root
        variance -= factor[step] ** 2
        factor[step, pivot], variance[pivot] = root, -np.inf
    return pivots, np.tril(factor[: len(pivots), pivots].T)


def greedy_rows(
    covariance: Covariance, candidates: HostArray, count: int, tol: float = 0.0
) -> HostArray:
    """The numbers of up to ``count`` rows, each the one that the earlier ones explain least.

    It stops once no row has more than the share ``tol`` of the largest prior variance left. Ties
    go to the earlier row. Variances only fall, so a row that leads a shortlist, and beats what the
    others had before, is the true pivot. A round therefore takes many for two calls of the kernel.
    """
    n, count = len(candidates), min(count, len(candidates))
    with one_blas_thread():
        variance = covariance.variance(candidates)[0]
        scale = variance.max()
        bonus = _TIE_BREAK * scale * np.linspace(1.0, 0.0, n)
        floor = max(tol, _TIE_BREAK) * scale
        factor = np.zeros((count, n))
        chosen: list[int] = []
        while (done := len(chosen)) < count:
            score = variance + bonus
            order = np.argpartition(-score, min(_SHORTLIST, n - 1))
            short = np.sort(order[:_SHORTLIST])
            if variance[np.argmax(score)] <= floor:
                # The rest explain nothing more, so their order is final.
                rest = np.argsort(-score, kind="stable")[: count - done]
                chosen += rest[: int(not done) if tol else None].tolist()
                break
            rival = score[order[_SHORTLIST]] if n > _SHORTLIST else -np.inf
            points, known = candidates[short], factor[:done, short]
            residual = covariance.cross(points, points)[0] - known.T @ known
            pivots, L = _pivots(residual, variance[short], bonus[short], rival, floor, count - done)
            new = short[pivots]
            columns = covariance.cross(candidates, candidates[new])[0].T
            columns = columns - known[:, pivots].T @ factor[:done]
            factor[done : done + len(new)] = rows = NUMPY.solve_lower(
                np.ascontiguousarray(L), columns
            )
            variance -= np.einsum("kn,kn->n", rows, rows)
            variance[new] = -np.inf
            chosen += new.tolist()
    return np.array(chosen, dtype=np.intp)
