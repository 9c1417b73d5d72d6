"""A monotone map of a target that is never negative, under which its noise is more alike."""

from typing import NamedTuple

import numpy as np
from scipy.special import boxcox

from .._execution.backend import HostArray

#: If y has zeros, it is shifted by this quantile of its other values.
_SHIFT_QUANTILE = 0.1
#: The curve ends at this share of the least shifted target.
_BELOW = 0.1


class Warp(NamedTuple):
    """Box-Cox of ``(y + shift) / top``, continued by straight lines below ``low`` and above one.

    The straight ends take any number, and keep a wide prediction's mean from exploding.
    """

    power: float
    shift: float
    top: float
    low: float

    @classmethod
    def over(cls, y: HostArray, power: float) -> Warp:
        """The warp for targets that are not all zero."""
        shift = 0.0 if y.min() > 0 else float(np.quantile(y[y > 0], _SHIFT_QUANTILE))
        top = float(y.max()) + shift
        return cls(power, shift, top, _BELOW * (float(y.min()) + shift) / top)

    def slope(self, y: HostArray) -> HostArray:
        """The derivative of :meth:`forward`."""
        return np.asarray(
            np.clip((y + self.shift) / self.top, self.low, 1.0) ** (self.power - 1) / self.top
        )

    def forward(self, y: HostArray) -> HostArray:
        """From the user's units."""
        x = (y + self.shift) / self.top
        inside = np.clip(x, self.low, 1.0)
        return np.asarray(boxcox(inside, self.power) + (x - inside) * inside ** (self.power - 1))

    def inverse(self, z: HostArray) -> HostArray:
        """Back to the user's units."""
        least, power = boxcox(self.low, self.power), self.power
        inside = np.clip(z, least, 0.0)
        x = np.maximum(1.0 + power * inside, 0.0) ** (1 / power) if power else np.exp(inside)
        x += np.maximum(z, 0.0) + np.minimum(z - least, 0.0) * self.low ** (1 - power)
        return np.asarray(x * self.top - self.shift)
