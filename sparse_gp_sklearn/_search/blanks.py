"""What not knowing a cell costs, where the training rows cannot show it.

No training row has a new level, and a column may have had only a few gaps. So the cell is blanked
in rows that have it, under an exact GP on a sample, and the predictions' change is the cost.
"""

from collections.abc import Iterator

import numpy as np

from .._covariance import Covariance
from .._execution.backend import HostArray
from .._execution.chunks import Rows
from .._execution.threads import Workers
from .._geometry import GAP, UNSEEN
from .._inference.posterior import Posterior
from .._inference.prior import Prior
from .._likelihood.gaussian import Blank
from .._prediction.rules import SharedRule

#: The rows of the sample, and those of them in which each cell is blanked.
_ROWS, _PROBES = 384, 64
#: This many rows with a gap show its cost themselves.
_ENOUGH_GAPS = 32


def _cells(covariance: Covariance, X: HostArray) -> Iterator[tuple[int, float, float]]:
    """The column, the code, and the share of the cost that the rows leave to be measured."""
    assert covariance.table is not None
    for c, column in enumerate(covariance.table.basis.columns):
        if "means" in column:  # which take over the variance that the levels would have
            yield c, UNSEEN, 1.0
        elif column.get("gaps") and (count := np.count_nonzero(X[:, c] == GAP)) < _ENOUGH_GAPS:
            yield c, GAP, (1.0 - int(count) / _ENOUGH_GAPS) ** 2


def measure_blanks(covariance: Covariance, rows: Rows, usual: float) -> tuple[Blank, ...]:
    """The corrections for a default kernel whose latent variance is ``usual`` at known cells."""
    if not (cells := list(_cells(covariance, rows.X))):
        return ()
    rows = rows.take(np.random.RandomState(0).permutation(rows.size)[:_ROWS])
    rule = SharedRule(Posterior.empty(Prior.build(covariance, rows.X[:0])), rows)
    X = np.tile(rows.X[:_PROBES], (1 + len(cells), 1, 1))
    for copy, (c, code, _) in zip(X[1:], cells, strict=True):
        copy[:, c] = code
    moments = rule.moments(np.concatenate(X), Workers(), with_variance=True)
    means, variances = (part.reshape(X.shape[:2]) for part in moments)
    blanks = []
    for (c, code, share), mean, variance in zip(cells, means[1:], variances[1:], strict=True):
        cost = share * float(np.mean((mean - means[0]) ** 2))
        # Rows with a gap share one effect, which the full model knows far better than this one.
        claimed = 0.0 if code == GAP else max(float(np.mean(variance - variances[0])), 0.0)
        factor = min((cost + usual) / (claimed + usual), 1.0)
        blanks.append(Blank(c, code, factor, max(cost - claimed, 0.0)))
    return tuple(blanks)
