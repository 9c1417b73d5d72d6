"""The prior, split into what the pseudo-points explain and a residual: ``K = V Vᵀ + D``."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from .._covariance import Covariance
from .._covariance.frozen import Frozen
from .._covariance.nodes import Pullback
from .._execution.backend import Array, Backend, HostArray, backend_of
from .._execution.chunks import Rows, spans

#: Added to the diagonal of Kuu, relative to its mean.
JITTER = 1e-10
#: Noise under this share of the prior variance would vanish in the rounding of D.
NOISE_FLOOR = 1e-12
_TINY = 1e-100
#: Rows whose variance is found at a time: a table kernel holds all their features meanwhile.
_SPAN = 4096


class Rounding(NamedTuple):
    """What float32 may cost."""

    #: In the kernel's values within blocks, as a share of the noise.
    kernel: float = 0.0
    #: In the gradient through the pseudo-points, in nats.
    gradient: float = 0.0


NO_ROUNDING = Rounding()


class Gradient(NamedTuple):
    """Derivatives in the log hyperparameters and the pseudo-points."""

    theta: Array
    #: Has no columns unless the pseudo-points move.
    Z: Array


class Projection(NamedTuple):
    """A stack of blocks seen through the pseudo-points."""

    #: ``Kfu Luu⁻ᵀ``, of shape (blocks, rows, M).
    V: Array
    #: The lower triangles of the residual covariances, of shape (blocks, rows, rows).
    D: Array
    #: The diagonal of K.
    variance: Array
    #: Only if it was asked for: V usually takes its memory.
    Kfu: Array | None
    Kfu_pullback: Pullback
    Kbb_pullback: Pullback

    def gradient(self, Kfu_bar: Array, Kbb_bar: Array) -> Gradient:
        """The part of the gradient that flows through these blocks' kernel matrices."""
        within = self.Kbb_pullback(Kbb_bar).sum((0, 1))
        blocks, rows, m = Kfu_bar.shape
        cross = self.Kfu_pullback(Kfu_bar.reshape(blocks * rows, m))
        p = len(within)
        return Gradient(within + cross[:, :p].sum(0), cross[:, p:])


@dataclass(frozen=True, eq=False)
class Prior:
    """A kernel and its pseudo-points, of which there may be none."""

    covariance: Covariance
    Z: Array
    Luu_inv: Array
    #: Whether gradients include the pseudo-points.
    moves: bool = False
    rounding: Rounding = NO_ROUNDING

    @classmethod
    def build(
        cls, covariance: Covariance, Z: Array, moves: bool = False, rounding: Rounding = NO_ROUNDING
    ) -> Prior:
        """Factorise Kuu."""
        backend = backend_of(Z)
        if not len(Z):
            return cls(covariance, Z, backend.zeros(0, 0), moves, rounding)
        Kuu, _ = covariance.cross(Z, Z)
        scale = abs(backend.diagonal(Kuu)).mean() + _TINY
        Luu = backend.shifted_cholesky(Kuu, JITTER * scale, scale)
        return cls(covariance, Z, backend.invert_lower(Luu), moves, rounding)

    @property
    def backend(self) -> Backend:
        """The backend that holds the arrays."""
        return backend_of(self.Z)

    def frozen(self, X: HostArray) -> Prior:
        """The same prior for predictions from packed rows, if its kernel can pack these."""
        if not (covariance := Frozen.of(self.covariance, X, self.backend.to_host(self.Z))):
            return self
        return replace(self, covariance=covariance, Z=covariance.pack(self.Z))

    def named(self, rows: Rows, numbers: HostArray) -> Rows:
        """The training rows with these numbers, as :meth:`project` reads them."""
        return rows

    def cross(self, X: Array) -> tuple[Array, Pullback]:
        """Kfu at points of any batch shape, with the pullback of its flattened form."""
        Kfu, pullback = self.covariance.cross(X.reshape(-1, X.shape[-1]), self.Z, self.moves)
        return Kfu.reshape(*X.shape[:-1], len(self.Z)), pullback

    def whiten(self, out: Array) -> Array:
        """V from Kfu, which is consumed."""
        return self.backend.times_lower(out, self.Luu_inv, transpose=True)

    def noise(self, X: Array, known: Array = 0.0, variance: Array | None = None) -> Array:
        """The noise variance of one observation. ``variance`` is the prior's, if it is at hand."""
        if variance is None:
            parts = [self.covariance.variance(X[span])[0] for span in spans(len(X), _SPAN)]
            variance = self.backend.xp.concat(parts) if parts else self.backend.zeros(0)
        noise = self.covariance.noise(X)[0] + known
        return floored(noise, variance + self.backend.zeros())

    def row_noise(self, rows: Rows, variance: Array | None = None) -> Array:
        """S, the noise variance of each row's ``y``."""
        return self.noise(rows.X, rows.noise, variance) / rows.weight

    def residual(self, X: Array, V: Array, error: float = 0.0) -> Array:
        """The lower triangles of D for a stack of blocks, where no gradient is wanted."""
        return self.backend.add_outer(self.covariance.lower(X, error), V, -1.0)

    def project(self, X: Array, keep_Kfu: bool = False, error: float = 0.0) -> Projection:
        """V and D for a stack of blocks. ``error`` is the rounding that D may have."""
        Kfu, Kfu_pullback = self.cross(X)
        V = self.whiten(Kfu + 0.0 if keep_Kfu else Kfu)
        Kbb, Kbb_pullback = self.covariance.within(X, error)
        variance = self.backend.diagonal(Kbb) + 0.0
        D = self.backend.add_outer(Kbb, V, -1.0)
        return Projection(V, D, variance, Kfu if keep_Kfu else None, Kfu_pullback, Kbb_pullback)

    def finish(self, gradient: Gradient, V_bar_V: Array) -> tuple[HostArray, HostArray]:
        """Add what flows through Kuu, given the full symmetric ``Σ V_barᵀ V``.

        ``Kuu_bar = −½ Luu⁻ᵀ (Σ V_barᵀ V) Luu⁻¹``.
        """
        backend, p = self.backend, len(gradient.theta)
        theta_bar, Z_bar = gradient
        if len(self.Z):
            half = backend.times_lower(-0.5 * V_bar_V, self.Luu_inv)
            Kuu_bar = backend.times_lower(half.mT, self.Luu_inv)
            diagonal = backend.diagonal(Kuu_bar)
            diagonal += JITTER * diagonal.mean()
            bar = self.covariance.cross(self.Z, self.Z, self.moves)[1](Kuu_bar)
            theta_bar, Z_bar = theta_bar + bar[:, :p].sum(0), Z_bar + 2.0 * bar[:, p:]
        return backend.to_host(theta_bar), backend.to_host(Z_bar)


def floored(noise: Array, variance: Array) -> Array:
    """A noise variance, raised to what can be resolved beside the prior variance."""
    return backend_of(noise).xp.maximum(noise, NOISE_FLOOR * abs(variance) + _TINY)
