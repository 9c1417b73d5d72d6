"""The distribution of standardised residuals, as a rising function of a standard normal score."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from .._execution.backend import HostArray
from .spread import PRICE

#: The function is straight between this many knots, and beyond them.
_KNOTS = 11
#: The shape may differ between this many bands of predicted values, of at least so many rows.
_BANDS, _FEWEST_ROWS = 5, 80
#: Keeps the density finite where residuals tie.
_LEAST_SLOPE = 0.02


class Curves(NamedTuple):
    """One function for each row. Arguments have the rows on their last axis but one."""

    knots: HostArray
    #: Of shape (rows, knots).
    values: HostArray

    def _piece(self, piece: HostArray) -> tuple[HostArray, HostArray, HostArray]:
        rows, piece = np.arange(len(self.values))[:, None], piece.clip(0, len(self.knots) - 2)
        low, step = self.values[rows, piece], self.knots[1] - self.knots[0]
        return self.knots[piece], low, (self.values[rows, piece + 1] - low) / step

    def at(self, score: HostArray) -> HostArray:
        """The residual that has a normal score."""
        knot, low, slope = self._piece(np.searchsorted(self.knots, score) - 1)
        return np.asarray(low + slope * (score - knot))

    def log_density(self, z: HostArray) -> HostArray:
        """That of a residual."""
        knot, low, slope = self._piece(np.sum(z[..., None] > self.values[:, None], axis=-1) - 1)
        score = knot + (z - low) / slope
        return np.asarray(-0.5 * score**2 - np.log(slope * np.sqrt(2 * np.pi)))


def _fit(knots: HostArray, z: HostArray) -> HostArray:
    """Least squares on the normal plot, which keeps the residuals' mean."""
    scores = ndtri((np.arange(len(z)) + 0.5) / len(z))
    hats = Curves(knots, np.eye(len(knots))).at(scores[:, None, None])[..., 0]
    fitted = np.linalg.solve(hats.T @ hats, hats.T @ np.sort(z))
    steps = np.maximum(np.diff(fitted, prepend=fitted[0]), _LEAST_SLOPE * (knots[1] - knots[0]))
    values = np.cumsum(steps)
    return np.asarray(values + z.mean() - np.mean(hats @ values))


class Shape(NamedTuple):
    """A function for each band, between which a row's own is interpolated."""

    knots: HostArray
    #: The typical predicted value of each band, and its function's values at the knots.
    centres: HostArray
    values: HostArray

    def curves(self, mean: HostArray) -> Curves:
        """The functions of rows with these predicted values."""
        place = np.interp(mean, self.centres, np.arange(len(self.centres)))
        shares = np.maximum(1.0 - np.abs(place[:, None] - np.arange(len(self.centres))), 0.0)
        return Curves(self.knots, shares @ self.values)

    @classmethod
    def learn(cls, z: HostArray, mean: HostArray) -> Shape | None:
        """Each step from the normal to one shape, and on to one a band, goes as far as it pays."""
        n_bands = min(_BANDS, len(z) // _FEWEST_ROWS)
        if not n_bands:
            return None
        knots = np.linspace(1.0, -1.0, _KNOTS) * ndtri(2.0 * n_bands / len(z))
        bands = np.array_split(np.argsort(mean, kind="stable"), n_bands)
        centres = np.array([np.median(mean[band]) for band in bands])
        normal = shape = cls(knots, centres, np.tile(knots, (n_bands, 1)))

        def fit_of(shape: Shape) -> float:
            return float(shape.curves(mean).log_density(z[:, None]).sum())

        for richer in (_fit(knots, z)[None], np.stack([_fit(knots, z[band]) for band in bands])):
            change = richer - shape.values
            gain = fit_of(shape._replace(values=shape.values + change)) - fit_of(shape)
            if gain > (chance := 0.5 * richer.size) + PRICE:
                shape = shape._replace(values=shape.values + (1.0 - chance / gain) * change)
        if shape is normal:
            return None
        # Shrinking must not move the mean, on which a skewed target's total depends.
        scores = ndtri((np.arange(len(z)) + 0.5) / len(z))[:, None, None]
        found = Curves(knots, shape.values).at(scores).mean()
        return shape._replace(values=shape.values + z.mean() - found)
