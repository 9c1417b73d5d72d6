"""One chunk's sites, as the Gaussian rows that stand for its observations.

A site ``exp(ν f − τ f² / 2)`` is a pseudo-observation ``ỹ = ν / τ`` of f with noise ``S = 1 / τ``.
"""

import math
from typing import NamedTuple

import numpy as np

from .._execution.backend import Array, HostArray, backend_of
from .._execution.chunks import Rows
from .._likelihood.base import Likelihood
from .._likelihood.tilting import Tilted, gaussian_tilt
from .cavities import Cavities
from .mixing import Move, Trail, sweep
from .objective import Approximation, Blocks
from .posterior import Posterior
from .prior import Prior, floored

#: A site this weak changes nothing, and still has a finite noise.
_LEAST_PRECISION = 1e-14
#: A pseudo-observation further than this from its cavity would cost the energy its digits.
_FARTHEST = 1e4
#: First sites are matched at this power or more: a lower one overshoots from a poor guess.
_LEAST_FIRST_POWER = 0.5
#: A mixture of sweeps may leave a site as little as this share of the plain step's precision.
_LEAST_MIXED = 0.1


class Model(NamedTuple):
    """What sites are fitted under."""

    likelihood: Likelihood
    approximation: Approximation
    prior: Prior


class SiteBlocks(Blocks):
    """Blocks whose rows change under one prior. The kernel's white noise is a part of f."""

    def _take_noise(self, white: Array) -> None:
        self.backend.diagonal(self.projection.D)[...] += white
        self.projection.variance[...] += white

    def _white_bar(self, S_bar: Array, Kbb_bar: Array) -> Array:
        return self.backend.diagonal(Kbb_bar) + 0.0

    def observe(self, rows: Rows) -> None:
        """Factorise for other pseudo-observations."""
        self.rows, self._inverse = rows, None
        self._factorise(rows.noise)

    def inverse(self) -> Array:
        """The last sweep's inverse serves the gradient too."""
        if self._inverse is None:
            self._inverse = super().inverse()
        return self._inverse


class Sites:
    """One chunk's sites, on the host."""

    model: Model
    #: From the last measurement.
    cavities: Cavities
    #: ``Σ (ℓ − ℓ_pseudo)``, which turns the pseudo-observations' objective into the energy.
    correction: float

    def __init__(self, rows: Rows) -> None:
        self.rows, self.backend = rows, backend_of(rows.X)
        self.y, self.weight = map(self.backend.to_host, (rows.y[..., 0], rows.weight))
        #: τ and ν, or NaN for a row that has no site yet. It is replaced, and never changed.
        self.natural = np.full((2, *self.y.shape), np.nan)
        self._blocks: SiteBlocks | None = None
        self._observed: HostArray | None = None

    def begin(self, model: Model, guess: Posterior | None) -> None:
        """Get ready to sweep. Rows with no site get one from the guess, or else from the prior."""
        if self._blocks is not None and self._blocks.prior is not model.prior:
            self.release()
        self.model, self._trail = model, Trail()
        variance = self.backend.to_host(self._projected().projection.variance)
        self._most_precision = 1.0 / floored(np.zeros_like(variance), variance)
        if (missing := np.isnan(self.natural[0])).any():
            known = (np.zeros_like(variance), variance) if guess is None else self._under(guess)
            power = max(model.approximation.power, _LEAST_FIRST_POWER)
            first = self._match(*known, power, None)[1]
            self.natural = np.where(missing, first, self.natural)

    def release(self) -> None:
        """Let go of the matrices."""
        self._blocks = self._observed = None

    def _under(self, posterior: Posterior) -> tuple[HostArray, HostArray]:
        """The mean and variance of f at the rows, from the pseudo-points alone."""
        backend, prior, X = self.backend, posterior.prior, self.rows.X
        variance = prior.covariance.variance(X)[0] + prior.covariance.noise(X)[0]
        if not len(prior.Z):
            return np.zeros_like(self.y), backend.to_host(variance)
        same = prior is self.model.prior
        V = self._projected().projection.V + 0.0 if same else prior.whiten(prior.cross(X)[0])
        mean, variance = backend.matmul(V, posterior.m)[..., 0], variance - backend.dot(V, V)
        return backend.to_host(mean), backend.to_host(variance + posterior.spread(V)).clip(0.0)

    def _projected(self) -> SiteBlocks:
        if self._blocks is None:
            # The sites' noise tells how far the kernel may be rounded.
            rows = self.rows if np.isnan(self.natural[0]).any() else self._pseudo_rows()
            self._blocks = SiteBlocks(self.model.prior, self.model.approximation, rows)
        return self._blocks

    def _pseudo_rows(self) -> Rows:
        return gaussian_rows(self.rows.X, *map(self.backend.asarray, self.pseudo_observations()))

    def pseudo_observations(self) -> tuple[HostArray, HostArray]:
        """ỹ and S."""
        tau, nu = self.natural
        return nu / tau, 1.0 / tau

    def blocks(self) -> SiteBlocks:
        """The matrices of the pseudo-observations as they stand."""
        blocks = self._projected()
        if self._observed is not self.natural:
            blocks.observe(self._pseudo_rows())
            self._observed = self.natural
        return blocks

    def _match(
        self, mean: HostArray, v: HostArray, a: float, near: HostArray | None
    ) -> tuple[Tilted, HostArray]:
        """ℓ under these cavities, and the sites that have its slope and curvature."""
        y, weight, site = self.y.ravel(), self.weight.ravel(), None
        if near is not None:
            site = near.reshape(2, -1)
        with np.errstate(all="ignore"):
            found = self.model.likelihood.tilt(y, weight, mean.ravel(), v.ravel(), a, site)
            tilted = Tilted(*(values.reshape(mean.shape) for values in found))
            least = _LEAST_PRECISION + np.abs(tilted.slope) / _FARTHEST
            tau = np.maximum(tilted.precision, least)
            y = mean + tilted.slope * (1.0 / tau + a * v)
            natural = np.minimum(tau, self._most_precision) * np.stack([np.ones_like(y), y])
        if not np.isfinite(natural + tilted.value).all():
            raise np.linalg.LinAlgError(
                f"{self.model.likelihood!r} is not finite with this kernel on this data. Check "
                "the kernel's values, or bring X to a moderate scale."
            )
        return tilted, natural

    def measure(self, posterior: Posterior | None) -> HostArray:
        """Find where the sites would move to. Returns the trail's products."""
        a, old = self.model.approximation.power, self.natural
        self.cavities = Cavities.of(self.blocks(), posterior)
        mean, v = self.cavities.mean[..., 0], self.cavities.variance
        tilted, new = self._match(mean, v, a, old)
        y, S = self.pseudo_observations()[0], self.backend.to_host(self.blocks().S)
        pseudo = gaussian_tilt(y - mean, 1.0 / S, v, a)
        self.correction = float((tilted.value - pseudo.value + 0.5 * np.log(2 * math.pi * S)).sum())

        # This bounds the divergence between the two posteriors, even if all rows pull one way.
        (d_tau, d_nu), tau = new - old, np.maximum(old[0], new[0])
        pull = d_nu - d_tau * (mean + a * v * pseudo.slope)
        change = np.stack([pull, d_tau * np.sqrt(0.5 * v / (1.0 + tau * v))]) / np.sqrt(2.0 * tau)
        return self._trail.record(old, new, change)

    def move(self, move: Move) -> None:
        """Move the sites. One that the mixture would all but erase takes a plain step."""
        mixed = self._trail.after(move)
        plain = self._trail.after(move.unmixed())
        self.natural = np.where(mixed[0] >= _LEAST_MIXED * plain[0], mixed, plain)

    def settle(self, posterior: Posterior | None, tolerance: float) -> bool:
        """Sweep this chunk alone, to a tolerance a row, with the pseudo-points' posterior held."""
        return sweep(lambda: self.measure(posterior), self.move, tolerance * self.y.size)


def gaussian_rows(X: Array, y: Array, S: Array) -> Rows:
    """Pseudo-observations as rows."""
    zeros = backend_of(S).zeros(*S.shape)
    return Rows(X, y[..., None], weight=zeros + 1.0, scatter=zeros, noise=S, repeats=zeros)
