"""The ``"auto"`` pseudo-points and neighbours, from what the fitted kernel says they would add."""

from dataclasses import replace

import numpy as np

from .._execution.backend import HostArray
from .._execution.chunks import Engine, Rows, strided
from .._greedy import greedy_rows
from .._inference.posterior import Posterior
from .._model.parts import Parts, Selection
from .._neighbors import NeighborIndex
from .._prediction.conditional import Conditional, Observed
from .._prediction.prepared import Prepared
from ..selection import GreedyVarianceSelector

#: Pseudo-points are enough once the variance that they leave is this share of noise / √rows.
_NEGLIGIBLE = 0.1
#: Above this share of the variance of y, noise hides what half of the pseudo-points would add.
NOISY = 0.01
#: Neighbours multiply from the fewest, while each new pair gains a prediction this many nats.
#: With its query, a set then fills BLAS's tiles.
_FEWEST_NEIGHBORS = 31
WORTH_A_PAIR = 2e-6
#: A pair costs more, in proportion, once a row has more features and pseudo-points than this.
_USUAL_WIDTH = 384
#: Training rows that stand in for queries. The gain varies little between them.
_PROBES = 32


def select_automatically(
    parts: Parts, rows: Rows, most: int, may_stop_early: bool, has_sites: bool, may_halve: bool
) -> Selection:
    """Greedy points if they explain practically all of the prior, and k-means centres otherwise.

    Where much stays unexplained the greedy choice goes to outliers, and k-means to the rows.
    """
    covariance, some = parts.covariance, rows.take(strided(rows.size, _PROBES))
    variance = covariance.variance(some.X)[0].max()
    noise = np.mean(covariance.noise(some.X)[0] + some.noise) + has_sites
    if may_halve and noise > NOISY:
        most = -(-most // 2)
    tol = _NEGLIGIBLE * noise / max(variance * np.sqrt(rows.size), 1e-300)
    tol = float(np.clip(tol, 1e-9, 1e-3))
    # If a quarter of the points leave much of a few rows unexplained, all of them will too.
    few = rows.X[strided(rows.size, 2 * most)]
    hopeless = (
        len(greedy_rows(covariance, few, most // 4 + 1, tol**0.5)) > most // 4 >= _FEWEST_NEIGHBORS
    )
    if hopeless or len((greedy := parts.select(GreedyVarianceSelector(tol=tol), most)).Z) == most:
        return parts.select("kmeans", most)
    return greedy if may_stop_early else parts.select("greedy", most)


def enough_neighbors(
    engine: Engine, posterior: Posterior, rows: Rows, most: int, prepared: Prepared | None = None
) -> int:
    """The number of neighbours beyond which predictive variances hardly shrink."""
    if most >= rows.size:
        return rows.size
    index = prepared.index if prepared else NeighborIndex(posterior.prior.covariance.embed(rows.X))
    probes = np.linspace(0, rows.size - 1, _PROBES).astype(int)
    nearest = index.nearest(index.points[probes], most + 1)[:, 1:]
    posterior = replace(posterior, prior=posterior.prior.frozen(rows.X))
    backend, pack = posterior.prior.backend, posterior.prior.covariance.pack
    kept = prepared.projections.kept if prepared else None

    def log_std(probe: HostArray, k: int) -> float:
        X, members = pack(backend.asarray(rows.X[probes[probe, None]])), nearest[probe, :k]
        observed = kept.take(members) if kept else Observed.build(posterior, rows.take(members))
        given = Conditional.build(posterior, members, observed)
        variance = given.spread(X, *given.kernels(X)).variance
        variance += (given.observed.S * backend.asarray(rows.weight[members])).mean()
        return 0.5 * float(backend.xp.log(variance).sum())

    def mean_log_std(k: int) -> float:
        groups = np.split(np.arange(_PROBES), 4)
        return sum(engine.workers.map(lambda probe: log_std(probe, k), groups)) / _PROBES

    width = posterior.prior.covariance.width + len(posterior.m)
    price = WORTH_A_PAIR * max(width / _USUAL_WIDTH, 1.0)
    k, current = _FEWEST_NEIGHBORS, mean_log_std(_FEWEST_NEIGHBORS)
    while k < most:
        more = 2 * k + 1 if 4 * k < most else most
        following = mean_log_std(more)
        if current - following < price * (more**2 - k**2):
            break
        k, current = more, following
    return k
