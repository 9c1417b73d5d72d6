"""Sweeps for data that keeps no sites: the posterior's sums move, and the sites follow them."""

from collections.abc import Callable

import numpy as np

from .._execution.backend import HostArray
from .mixing import Move, Trail, sweep
from .posterior import Posterior, Sums

#: Sites only add to the prior's unit precision. A mixture that takes away more is not trusted.
_MOST_TAKEN = 0.5


def _packed(posterior: Posterior) -> HostArray:
    """The column r, and then the full ``A − I``."""
    backend, (precision, r, _) = posterior.prior.backend, posterior.sums
    return np.hstack([backend.to_host(r), backend.to_host(backend.mirror(precision + 0.0))])


def _change(old: Posterior, new: Posterior, difference: HostArray) -> HostArray:
    """A matrix whose squared length is about the divergence between the two posteriors."""
    LA_inv, m = map(new.prior.backend.to_host, (new.LA_inv, old.m))
    d_r, d_A = np.hsplit(LA_inv @ difference, [1])
    return np.hstack([(d_r - d_A @ m) * 0.5**0.5, 0.5 * d_A @ LA_inv.T])


def sweep_sums(
    old: Posterior, update: Callable[[Posterior], Sums], tolerance: float
) -> tuple[Posterior, bool]:
    """The posterior that ``update`` leaves as it is, and whether it was found to the tolerance."""
    prior, trail, new = old.prior, Trail(), old

    def measure() -> HostArray:
        nonlocal new
        new = Posterior.build(prior, update(old))
        before, after = _packed(old), _packed(new)
        return trail.record(before, after, _change(old, new, after - before))

    def move(move: Move) -> None:
        nonlocal old
        packed = trail.after(move)
        if np.linalg.eigvalsh(packed[:, 1:])[0] < -_MOST_TAKEN:
            packed = trail.after(move.unmixed())
        r, precision = (prior.backend.asarray(part.copy()) for part in np.hsplit(packed, [1]))
        old = Posterior.build(prior, Sums(precision, r, old.sums.value))

    settled = sweep(measure, move, tolerance)
    return new, settled
