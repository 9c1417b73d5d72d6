"""What the displays share: axes, the model inside an estimator, and the names of columns."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from numbers import Integral
from typing import Any, Self

import numpy as np

from .._base import SparseGP
from .._execution.backend import HostArray
from .._model.model import Model
from .._nesting import Unwrapped


class Display(ABC):
    """Computed values that can be drawn on any axes."""

    def plot(self, ax: Any = None, **style: Any) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. ``None`` makes a new figure.
        **style : dict
            Passed to matplotlib for the main artist: the line, the points or the bars.

        Returns
        -------
        self : object
            The display, with ``ax_``, ``figure_`` and its artists.
        """
        try:
            pyplot = import_module("matplotlib.pyplot")
        except ImportError as error:
            raise ImportError(
                "Plots need matplotlib. Install it with: pip install 'sparse-gp-sklearn[plot]'"
            ) from error
        if ax is None:
            figure, ax = pyplot.subplots(layout="constrained")
            figure.set_figheight(max(figure.get_figheight(), self._least_height()))
        self.ax_, self.figure_ = ax, ax.figure
        self._draw(self.ax_, style)
        return self

    def _least_height(self) -> float:
        """That of a new figure, in inches."""
        return 0.0

    @abstractmethod
    def _draw(self, ax: Any, style: dict[str, Any]) -> None:
        """Add the artists."""


def model_of(inner: Unwrapped, target: int = 0) -> Model:
    """The innermost estimator's model of one target or class."""
    estimator = inner.estimator
    if not isinstance(estimator, SparseGP):
        raise TypeError(
            f"This display needs a SparseGPRegressor or SparseGPClassifier, got {estimator!r:.80}."
        )
    groups = getattr(estimator, "_targets", [[code] for code in range(len(estimator._models))])
    return next(m for m, group in zip(estimator._models, groups, strict=True) if target in group)


def default_names(n_features: int) -> list[str]:
    """What scikit-learn calls columns that have no names."""
    return [f"x{column}" for column in range(n_features)]


def inner_names(inner: Unwrapped) -> list[str]:
    """The names of the columns that the innermost estimator sees."""
    names = getattr(inner.estimator, "feature_names_in_", None)
    if names is None and inner.steps:
        # Not every transformer names its output.
        with suppress(AttributeError):
            names = inner.steps[-1].get_feature_names_out()
    return default_names(inner.estimator.n_features_in_) if names is None else list(names)


def position(feature: int | str, names: Sequence[Any]) -> int:
    """A column's position, from that or its name."""
    if isinstance(feature, Integral) and 0 <= int(feature) < len(names):
        return int(feature)
    if feature not in names:
        raise ValueError(
            f"There is no feature {feature!r}. Give a position below {len(names)}, or one of "
            f"{list(names)!r:.200}."
        )
    return names.index(feature)


def some_rows(n: int, most: int) -> HostArray:
    """The numbers of at most ``most`` rows, drawn with a fixed seed."""
    return np.sort(np.random.default_rng(0).choice(n, min(n, most), replace=False))
