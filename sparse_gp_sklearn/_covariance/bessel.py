"""``r^order K_order(r)`` from a table, to 1e-13 and several times faster than SciPy's ``kv``."""

from functools import lru_cache

import numpy as np
from scipy import ndimage
from scipy.special import kve

from .._execution.backend import HostArray

#: Smaller arguments are raised to this, where the functions of low order are still finite.
_LEAST = 1e-100
#: The table's range of log r. Its ends are inexact, so it reaches beyond all arguments.
_LOW, _HIGH = -232, 9
#: Knots for each unit of log r, and the spline's degree.
_KNOTS, _DEGREE = 64, 5


@lru_cache(maxsize=16)
def _table(order: float) -> HostArray:
    """A spline for ``log(r^order K_order(r) e^r)``, which is nearly straight in log r."""
    r = np.exp(np.arange(_LOW * _KNOTS, _HIGH * _KNOTS) / _KNOTS)
    return np.asarray(ndimage.spline_filter1d(np.log(r**order * kve(order, r)), _DEGREE))


def scaled_bessel(order: float, r: HostArray) -> HostArray:
    """For orders in (−1, 2] and r up to 1,000."""
    knots = (np.log(np.maximum(r, _LEAST)) - _LOW) * _KNOTS
    logs = ndimage.map_coordinates(_table(order), knots[None], order=_DEGREE, prefilter=False)
    return np.asarray(np.exp(logs - r))
