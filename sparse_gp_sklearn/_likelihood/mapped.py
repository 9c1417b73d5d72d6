"""Predictive distributions that are a rising function of one standard normal."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from .._execution.backend import HostArray
from .._execution.chunks import spans
from .predictive import Predictive
from .shape import Curves

#: The trapezoid rule for a standard normal, which copes with kinks as Gauss-Hermite does not.
NODES = np.linspace(-6.5, 6.5, 53)
WEIGHTS = np.exp(-0.5 * NODES**2) / np.exp(-0.5 * NODES**2).sum()
#: Values at the nodes that are held at once.
_ELEMENTS = 2**11
#: The steps that find a normal score, to eight digits.
_STEPS = 4.0 * 0.5 ** np.arange(30)


def level_of(rising: Callable[[HostArray], HostArray], y: HostArray) -> HostArray:
    """The probability that a rising function of a standard normal is y or less."""
    score = np.zeros(np.shape(y))
    for step in _STEPS:
        score = score + np.where(rising(score) <= y, step, -step)
    return np.asarray(ndtr(score))


@dataclass(frozen=True, eq=False)
class Normal(Predictive):
    """A normal distribution. Arrays have shape (queries, targets)."""

    centre: HostArray
    scale: HostArray
    #: The share of the variance that is the latent function's.
    latent_share: HostArray | float = 1.0

    @property
    def mean(self) -> HostArray:
        return self.centre

    @property
    def std(self) -> HostArray:
        return self.scale

    def at(self, score: HostArray) -> HostArray:
        """The value that has a normal score."""
        return np.asarray(self.centre + self.scale * score)

    def cdf(self, y: HostArray) -> HostArray:
        return level_of(self.at, y)

    def quantile(self, level: HostArray) -> HostArray:
        return self.at(ndtri(level))

    def log_density(self, y: HostArray) -> HostArray:
        z = (y - self.centre) / self.scale
        return np.asarray(-0.5 * z**2 - np.log(self.scale * np.sqrt(2 * np.pi)))

    def observe(self, score: HostArray, noise_score: HostArray) -> HostArray:
        share = self.latent_share
        return self.at(np.sqrt(share) * score + np.sqrt(1.0 - share) * noise_score)

    def function(self, score: HostArray) -> HostArray:
        return self.at(np.sqrt(self.latent_share) * score)


class Link(NamedTuple):
    """A rising map between the user's units and those in which residuals are measured."""

    to_user: Callable[[HostArray], HostArray]
    from_user: Callable[[HostArray], HostArray]
    #: The derivative of ``from_user``.
    slope: Callable[[HostArray], HostArray]


@dataclass(frozen=True, eq=False, kw_only=True)
class Mapped(Normal):
    """``link(centre + scale × residual)``, where the residual is normal or has a learned shape."""

    link: Link
    curves: Curves | None = None

    def at(self, score: HostArray) -> HostArray:
        return self.link.to_user(
            super().at(score if self.curves is None else self.curves.at(score))
        )

    @cached_property
    def _moments(self) -> HostArray:
        out = np.empty((2, *self.centre.shape))
        for span in spans(len(self.centre), _ELEMENTS // self.centre.shape[1]):
            curves = self.curves and self.curves._replace(values=self.curves.values[span])
            part = replace(self, centre=self.centre[span], scale=self.scale[span], curves=curves)
            values = part.at(NODES[:, None, None])
            middle = values[len(NODES) // 2].copy()
            values -= middle
            shift = np.einsum("k,knt->nt", WEIGHTS, values)
            values -= shift
            out[:, span] = (
                middle + shift,
                np.sqrt(np.einsum("k,knt,knt->nt", WEIGHTS, values, values)),
            )
        return out

    @property
    def mean(self) -> HostArray:
        return np.asarray(self._moments[0])

    @property
    def std(self) -> HostArray:
        return np.asarray(self._moments[1])

    def log_density(self, y: HostArray) -> HostArray:
        inner = self.link.from_user(y)
        if self.curves is None:
            density = super().log_density(inner)
        else:
            density = self.curves.log_density((inner - self.centre) / self.scale) - np.log(
                self.scale
            )
        return np.asarray(density + np.log(self.link.slope(y)))

    def function(self, score: HostArray) -> HostArray:
        pairs = zip(NODES, WEIGHTS, strict=True)
        return np.asarray(sum(weight * self.observe(score, node) for node, weight in pairs))
