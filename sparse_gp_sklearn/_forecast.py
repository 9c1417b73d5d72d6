"""A predictive distribution, seen through monotone transforms of the target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ._execution.backend import HostArray
from ._execution.chunks import spans
from ._likelihood.predictive import Predictive

#: Steps of the search for the edge of a transform's range.
_HALVINGS = 30
#: The step, in standard deviations, over which a transform's slope is measured.
_STEP = 1e-4
#: Quantiles that are sought at once. A likelihood may hold dozens of numbers for each.
_AT_ONCE = 2**15
#: Rows that show whether a transform mixes the targets.
_PROBES = 8


def _through(functions: Sequence[Callable[[Any], Any]], values: HostArray) -> HostArray:
    shape = values.shape
    for function in functions:
        values = np.asarray(function(values.reshape(-1, shape[-1])), dtype=float)
        if values.size != np.prod(shape):
            raise ValueError(
                "The target's transformer changes the number of columns, so a target has no "
                "interval of its own. Use one that maps each target by itself."
            )
    return values.reshape(shape)


@dataclass(frozen=True, eq=False)
class Forecast:
    """The distribution of each query's targets, in the units of the outermost estimator."""

    inner: Predictive
    #: Outermost first. Each may rise or fall.
    transformers: tuple[Any, ...]
    #: Queries and targets, and whether the estimator's results have no axis for the latter.
    shape: tuple[int, ...]
    is_flat: bool

    def __post_init__(self) -> None:
        """Refuse a transform, such as PCA, under which one target depends on another."""
        if not self.transformers or self.shape[1] == 1:
            return
        mean, std = self.inner.mean[:_PROBES], self.inner.std[:_PROBES]
        centre = self.to_user(mean)
        for moved in np.eye(self.shape[1], dtype=bool):
            others = self.to_user(mean + moved * std)[:, ~moved]
            if not np.array_equal(others, centre[:, ~moved], equal_nan=True):
                raise ValueError(
                    "The target's transformer mixes the targets, so a target has no interval "
                    "of its own. Use one that maps each target by itself."
                )

    def to_inner(self, y: HostArray) -> HostArray:
        """Targets on the innermost estimator's scale."""
        inner = _through([t.transform for t in self.transformers], y)
        # Rounding in a transform must not move a count to the step below.
        whole = np.rint(inner)
        return np.where(np.isclose(inner, whole, 1e-9), whole, inner) if self.discrete else inner

    def to_user(self, values: HostArray) -> HostArray:
        """The way back, which is NaN beyond the range of a transform like Box-Cox."""
        with np.errstate(invalid="ignore"):
            return _through([t.inverse_transform for t in reversed(self.transformers)], values)

    @property
    def discrete(self) -> bool:
        """Whether the innermost estimator predicts counts."""
        return self.inner.discrete

    @cached_property
    def centre(self) -> HostArray:
        """What the outermost estimator predicts."""
        return self.to_user(self.inner.mean)

    def _held(self, values: HostArray) -> HostArray:
        """As :meth:`to_user`, but a value beyond the range stops at its edge."""
        out = self.to_user(values)
        if not np.isnan(out).any():
            return out
        reached = self.inner.mean + np.zeros(out.shape)
        step = values - reached
        for _ in range(_HALVINGS):
            step *= 0.5
            reached += step * ~np.isnan(self.to_user(reached + step))
        return np.where(np.isnan(out), self.to_user(reached), out)

    def _quantile(self, level: HostArray) -> HostArray:
        if not self.transformers:
            return self.inner.quantile(level)
        # A falling transform swaps each quantile with its mirror image.
        ends = [self._held(self.inner.quantile(p)) for p in (level, 1.0 - level)]
        return np.where(level < 0.5, np.minimum(*ends), np.maximum(*ends))

    def quantiles(self, levels: HostArray) -> HostArray:
        """Of shape (levels, queries, targets)."""
        distinct, which = np.unique(levels, return_inverse=True)
        out = np.empty((len(distinct), *self.shape))
        for span in spans(len(distinct), _AT_ONCE // out[0].size):
            out[span] = self._quantile(distinct[span, None, None])
        # Searches for two close levels may end in either order, within their precision.
        return np.asarray(np.maximum.accumulate(out, out=out)[which])

    def log_density(self, y: HostArray) -> HostArray:
        """The log density in the units of y, or the log probability of a count."""
        inner = self.to_inner(y)
        density = self.inner.log_density(inner)
        if self.discrete or not self.transformers:
            return density
        step = _STEP * self.inner.std
        rise = self.to_user(inner + step) - self.to_user(inner - step)
        return np.asarray(density - np.log(np.abs(rise) / (2 * step)))
