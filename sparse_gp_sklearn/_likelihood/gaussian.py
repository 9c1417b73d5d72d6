"""Gaussian noise, and what the default likelihood learns on top of it."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .._execution.backend import HostArray
from .effects import Effect, Effects, Lattice
from .mapped import NODES, Link, Mapped, Normal
from .shape import Shape
from .spread import Spread
from .warp import Warp

#: A target that varies by less than this share of its size is constant but for rounding.
_CONSTANT = 4 * np.finfo(float).eps
#: Fewer rows say too little about the values that a target can take.
ENOUGH_ROWS = 20
#: Gross errors lie this many times as far out as all the other targets, and are at most this share.
_GAP, _MOST_GROSS = 20.0, 0.1
#: In standard errors: a tail that leans this far to one side is no accident.
LEANING = 3.0
#: The factor on an unusual variance is at most this, since both tell of the same odd row.
_MOST_WIDENING = 1.5
#: Several effects' leverages add up only while they are small.
_MOST_LEVERAGE = 0.7


def leans(excess: HostArray) -> bool:
    """Whether values have a sum that their signs, if random, would hardly give."""
    return bool(abs(excess.sum()) > LEANING * np.linalg.norm(excess))


def _limits(y: HostArray) -> tuple[float, float]:
    """The range beyond which a few targets stand apart from all others, as a code like -9999 does.

    Many different values on one side are real, as the claims among policies are.
    """
    centre = float(np.median(y))
    distance = np.sort(np.abs(y - centre))[-int(_MOST_GROSS * len(y)) - 1 :]
    for edge in distance[:-1][distance[1:] > _GAP * distance[:-1]].tolist():
        far = np.abs(y - centre) > edge
        real = leans(y[far] - centre) and len(np.unique(y[far])) > LEANING
        if not real and len(np.unique(y[~far])) > LEANING:
            return centre - 0.5 * _GAP * edge, centre + 0.5 * _GAP * edge
    return -np.inf, np.inf


class Blank(NamedTuple):
    """The latent variance of a row with this code in this column is scaled, then added to."""

    column: int
    code: float
    factor: float
    extra: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Gaussian:
    """Gaussian noise. ``Gaussian()`` is ``likelihood="gaussian"``.

    A fit with ``likelihood="auto"`` gives one of these too. Its repr names what was learned: a
    ``power`` of the target, noise that varies, residuals that are not normal, and limits beyond
    which a target is a gross error.

    Examples
    --------
    >>> import numpy as np
    >>> from sparse_gp_sklearn import SparseGPRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(0, 6, (200, 1))
    >>> y = np.exp(np.sin(X[:, 0]) + rng.normal(0, 0.5, 200))
    >>> SparseGPRegressor(random_state=0).fit(X, y).likelihood_
    Gaussian(power=0, never_negative=True)
    """

    merges: ClassVar[bool] = True
    #: Whether to learn more than one variance, to centre and scale, and to share one scale.
    adapts: bool = False
    normalize: bool = True
    pooled: bool = False

    #: Of each target, after the warp.
    shift: HostArray = field(default_factory=lambda: np.zeros(1))
    scale: HostArray = field(default_factory=lambda: np.ones(1))
    warp: Warp | None = None
    limits: tuple[float, float] = (-np.inf, np.inf)
    never_negative: bool = False
    #: The least and the largest target, where they are bounds that it does not cross.
    ends: tuple[float, float] = (-np.inf, np.inf)
    effects: tuple[Effect, ...] = ()
    #: On the standard deviation of the noise, in the fit and in predictions.
    noise: Spread | None = None
    #: On that of a prediction, from X, the predicted value and the log variance.
    spread: Spread | None = None
    #: On all of them, up to a variance that few left-out rows exceeded. Beyond, it only widens.
    inflation: float = 1.0
    most_variance: float = np.inf
    shape: Shape | None = None
    blanks: tuple[Blank, ...] = ()

    def started(self, y: HostArray, weight: HostArray) -> Gaussian:
        """A copy that has measured these targets."""
        started = Gaussian(adapts=self.adapts, normalize=self.normalize, pooled=self.pooled)
        if self.adapts and len(y) >= ENOUGH_ROWS:
            if y.shape[1] == 1:
                started = replace(started, limits=_limits(y[:, 0]))
                y, weight = y[kept := started.keeps(y)], weight[kept]
            started = replace(started, never_negative=bool(y.min() >= 0 < np.ptp(y)))
        return started.warped(None, y, weight)

    def warped(self, warp: Warp | None, y: HostArray, weight: HostArray) -> Gaussian:
        """A copy under a warp, with the shift and scale of these targets."""
        if not self.normalize:
            return replace(self, shift=np.zeros(y.shape[1]), scale=np.ones(y.shape[1]))
        z, weight = y if warp is None else warp.forward(y), weight / weight.sum()
        shift = z[0] + weight @ (z - z[0])
        with np.errstate(over="ignore"):
            variance = weight @ (z - shift) ** 2
        variance[np.sqrt(variance) <= _CONSTANT * np.abs(shift)] = 0.0
        if not np.isfinite(variance).all():
            raise ValueError("The variance of y overflows float64. Divide y by a constant.")
        if self.pooled:
            variance[:] = variance.mean()
        return replace(
            self, warp=warp, shift=shift, scale=np.sqrt(np.where(variance > 0, variance, 1))
        )

    def keeps(self, y: HostArray) -> HostArray:
        """Which observations are no gross errors."""
        return np.asarray((self.limits[0] <= y[:, 0]) & (y[:, 0] <= self.limits[1]))

    def normalise(self, y: HostArray) -> HostArray:
        """Targets on the model's scale."""
        return np.asarray(
            ((y if self.warp is None else self.warp.forward(y)) - self.shift) / self.scale
        )

    def latent_targets(self, X: HostArray, y: HostArray) -> HostArray:
        """What the Gaussian process is fitted to."""
        z = self.normalise(y)
        return z - Effects.at(self.effects, X).mean[:, None] if self.effects else z

    def left_out(
        self, X: HostArray, target: HostArray, weight: HostArray, mean: HostArray
    ) -> HostArray:
        """A left-out observation's latent mean, less what it has itself put into the effects."""
        if not self.effects:
            return mean
        own = np.minimum(weight * Effects.at(self.effects, X).leverage, _MOST_LEVERAGE)[:, None]
        return np.asarray(mean - (target - mean) * own / (1.0 - own))

    def slope(self, y: HostArray) -> HostArray:
        """The derivative of :meth:`normalise`."""
        return np.asarray(
            (np.ones(y.shape) if self.warp is None else self.warp.slope(y)) / self.scale
        )

    def to_user(self, z: HostArray) -> HostArray:
        """The way back to the units of y."""
        y = z * self.scale + self.shift
        y = y if self.warp is None else self.warp.inverse(y)
        return np.asarray(np.clip(y, *self.support) if np.isfinite(self.support).any() else y)

    @property
    def support(self) -> tuple[float, float]:
        """The range of a new target."""
        return max(self.ends[0], 0.0 if self.never_negative else -np.inf), self.ends[1]

    def variance(self, value: Any) -> Any:
        """A variance in the units of y squared, on the pooled scale."""
        return value / float(self.scale[0]) ** 2

    def noise_factor(self, X: HostArray) -> HostArray | float:
        """The factor on the noise variance at each row."""
        return 1.0 if self.noise is None else self.noise(X) ** 2

    @property
    def is_affine(self) -> bool:
        """Whether the mean of y follows from the latent mean alone."""
        return not (self.warp or self.shape or self.effects or np.isfinite(self.support).any())

    def predictive(
        self, X: HostArray, mean: HostArray, variance: HostArray, noise: HostArray
    ) -> Normal:
        """The distribution of a new y, from the latent moments and the kernel's noise."""
        effects = Effects.at(self.effects, X)
        mean, unknown = mean + effects.mean[:, None], effects.variance
        for column, code, scaling, extra in self.blanks:
            blank = X[:, column] == code
            variance, unknown = np.where(blank, scaling, 1.0) * variance, unknown + extra * blank
        total = variance + noise * self.noise_factor(X)
        factor = self.inflation + np.zeros(len(X))
        if self.spread is not None:
            factor *= self.spread(spread_inputs(X, mean, total))
        scaled = corrected(total, factor, self.most_variance)
        # The widths were learned on training rows, of which as much is known as usual.
        whole = scaled + unknown
        share = ((scaled * variance / total + unknown) / whole)[:, None]
        scale = np.sqrt(whole)[:, None] + np.zeros(mean.shape)
        if not (self.warp or self.shape):
            normal, (low, high) = (
                Normal(mean * self.scale + self.shift, scale * self.scale, share),
                self.support,
            )
            if normal.at(NODES[:1]).min() >= low and normal.at(NODES[-1:]).max() <= high:
                return normal
        link = Link(self.to_user, self.normalise, self.slope)
        return Mapped(
            mean, scale, share, link=link, curves=self.shape and self.shape.curves(mean[:, 0])
        )

    def to_state(self) -> dict[str, Any]:
        """Built-in types and arrays."""
        state = {f.name: getattr(self, f.name) for f in fields(self)}
        for name in ("noise", "spread"):
            state[name] = state[name] and [getattr(state[name], f.name) for f in fields(Spread)]
        state["effects"] = [(tuple(effect.lattice), *effect[1:]) for effect in self.effects]
        state["blanks"] = list(map(tuple, self.blanks))
        return state | {name: state[name] and tuple(state[name]) for name in ("warp", "shape")}

    def __getstate__(self) -> dict[str, Any]:
        return self.to_state()

    def __setstate__(self, state: dict[str, Any]) -> None:
        parts: Any = {"warp": Warp, "noise": Spread, "spread": Spread, "shape": Shape}
        effects = tuple(Effect(Lattice(*lattice), *rest) for lattice, *rest in state["effects"])
        state = state | {"effects": effects, "blanks": tuple(map(Blank._make, state["blanks"]))}
        vars(self).update(state | {k: state[k] and kind(*state[k]) for k, kind in parts.items()})

    def __repr__(self) -> str:
        learned = {
            "power": self.warp and f"{self.warp.power:g}",
            "effects_of_columns": sorted({effect.lattice.column for effect in self.effects}),
            "varying_noise": bool(self.noise or self.spread),
            "shaped_residuals": bool(self.shape),
            "never_negative": self.never_negative,
            "ends": np.isfinite(self.ends).any() and "({:.3g}, {:.3g})".format(*self.ends),
            "limits": np.isfinite(self.limits[0]) and "({:.3g}, {:.3g})".format(*self.limits),
        }
        return f"Gaussian({', '.join(f'{k}={v}' for k, v in learned.items() if v)})"


Gaussian.__module__ = "sparse_gp_sklearn.likelihoods"


def corrected(variance: HostArray, factor: HostArray, most: float) -> HostArray:
    """A variance under a factor on its root. What exceeds ``most`` is never narrowed."""
    seen = np.minimum(variance, most)
    return np.asarray(
        factor**2 * seen + np.clip(factor, 1.0, _MOST_WIDENING) ** 2 * (variance - seen)
    )


def spread_inputs(X: HostArray, mean: HostArray, variance: HostArray) -> HostArray:
    """What the width of a prediction is corrected by."""
    return np.column_stack([X, mean[:, 0], np.log(variance)])
