"""What a fit has computed that its model's predictions need too. No pickle carries it."""

from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from .._execution.chunks import Rows
from .._inference.posterior import Posterior
from .._inference.projected import Projected
from .._neighbors import NeighborIndex
from .conditional import Observed
from .projections import Projections


@dataclass(frozen=True, eq=False)
class Prepared:
    """Packed rows, and a search among them."""

    projections: Projections
    index: NeighborIndex


_PREPARED: WeakKeyDictionary[Posterior, Prepared] = WeakKeyDictionary()


def prepare(posterior: Posterior, rows: Rows, projected: Projected) -> Prepared:
    """Leave the rows' projections for the rules of a host posterior, as far as memory allows."""
    projections = Projections(packing := replace(posterior, prior=projected.packing), rows)
    prepared = Prepared(projections, NeighborIndex(posterior.prior.covariance.embed(rows.X)))
    if projections.hold(lambda: Observed.of(packing, rows._replace(X=projected.X), projected.V)):
        _PREPARED[posterior] = prepared
    return prepared


def prepared_for(posterior: Posterior, rows: Rows) -> Prepared | None:
    """What the fit left, unless the model has changed since."""
    found = _PREPARED.get(posterior)
    return found if found and found.projections.rows is rows else None
