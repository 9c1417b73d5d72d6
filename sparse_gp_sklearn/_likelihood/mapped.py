"""Predictive distributions that are a rising function of one standard normal."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermevander
from scipy.special import ndtr, ndtri

from .._execution.backend import HostArray
from .._execution.chunks import spans
from .predictive import Predictive
from .shape import Curves

#: The trapezoid rule for a standard normal, which copes with kinks as Gauss-Hermite does not.
NODES = np.linspace(-6.5, 6.5, 53)
WEIGHTS = np.exp(-0.5 * NODES**2) / np.exp(-0.5 * NODES**2).sum()
#: Values at the nodes that are held at once: few enough to stay in the processor's cache.
_ELEMENTS = 2**14
#: Terms of the Hermite series of an observation, in its normal score.
_ORDERS = 10
#: Rows that take values at the nodes to those terms' heights. On the nodes they are orthonormal.
_HERMITE = np.linalg.qr(np.sqrt(WEIGHTS)[:, None] * hermevander(NODES, _ORDERS))[0].T[1:]
_HERMITE *= np.sqrt(WEIGHTS)
#: The steps that find a normal score, to eight digits.
_STEPS = 4.0 * 0.5 ** np.arange(30)


def expectation(function: Callable[[HostArray], HostArray], shape: tuple[int, ...]) -> HostArray:
    """The mean of a function of a standard normal, whose results have this shape."""
    out, nodes = np.zeros(math.prod(shape)), NODES.reshape(-1, *[1] * len(shape))
    for span in spans(len(NODES), _ELEMENTS // len(out)):
        out += np.dot(WEIGHTS[span], function(nodes[span]).reshape(-1, len(out)))
    return out.reshape(shape)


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


@lru_cache
def _hats(*knots: float) -> HostArray:
    """The matrix that takes a curve's values at its knots to those at the nodes."""
    return Curves(np.array(knots), np.eye(len(knots))).at(NODES[:, None, None])[..., 0]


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

    def _parts(self, width: int) -> Iterator[tuple[slice, Mapped]]:
        """A few queries at a time, each of which needs this many values for each target."""
        share, curves = self.latent_share + np.zeros(self.centre.shape), self.curves
        for span in spans(len(share), _ELEMENTS // (width * share.shape[1])):
            own = curves and Curves(curves.knots, curves.values[span])
            arrays = self.centre[span], self.scale[span], share[span]
            yield span, Mapped(*arrays, link=self.link, curves=own)

    def _at_nodes(self) -> tuple[HostArray, HostArray]:
        """The mean, and the values at the nodes less it, with queries and targets on one axis."""
        residuals = NODES[:, None, None]
        if self.curves:
            residuals = (_hats(*self.curves.knots) @ self.curves.values.T)[..., None]
        values = self.link.to_user(self.centre + self.scale * residuals).reshape(len(NODES), -1)
        middle = values[len(NODES) // 2].copy()
        values -= middle
        values -= (shift := WEIGHTS @ values)
        return middle + shift, values

    @cached_property
    def _moments(self) -> HostArray:
        out = np.empty((2, *self.centre.shape))
        for span, part in self._parts(len(NODES)):
            mean, values = part._at_nodes()
            out[:, span] = np.reshape([mean, np.sqrt(WEIGHTS @ values**2)], out[:, span].shape)
        return out

    @property
    def mean(self) -> HostArray:
        return np.asarray(self._moments[0])

    @property
    def std(self) -> HostArray:
        return np.asarray(self._moments[1])

    @property
    def function_std(self) -> HostArray:
        """By Mehler's formula, the function keeps ρᵏ of the variance of the k-th Hermite term."""
        out = np.empty(self.centre.shape)
        for span, part in self._parts(len(NODES)):
            values, rho = part._at_nodes()[1], np.ravel(part.latent_share)
            terms = (_HERMITE @ values) ** 2
            rest = np.maximum(WEIGHTS @ values**2 - terms.sum(axis=0), 0.0)
            powers = np.cumprod(np.broadcast_to(rho, terms.shape), axis=0)
            variance = np.sum(powers * terms, axis=0) + powers[-1] * rho * rest
            out[span] = np.sqrt(variance).reshape(part.centre.shape)
        return out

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
        score = score + np.zeros(self.centre.shape)
        out = np.empty(score.shape)
        for span, part in self._parts(len(NODES) * score.size // self.centre.size):
            own = score[..., span, :]
            out[..., span, :] = expectation(partial(part.observe, own), own.shape)
        return out
