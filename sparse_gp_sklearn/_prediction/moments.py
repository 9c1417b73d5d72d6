"""Predictive means and variances under any rule. Host arrays in and out."""

from __future__ import annotations

import numpy as np

from .._execution.backend import HostArray
from .._execution.chunks import spans
from .._execution.threads import Workers
from .conditional import Conditional
from .rules import Rule


def noise_at(rule: Rule, X: HostArray) -> HostArray:
    """The noise variance of a new observation at each query."""
    prior = rule.posterior.prior
    return prior.backend.to_host(prior.noise(prior.backend.asarray(X)))


def predict_mean(rule: Rule, X: HostArray, workers: Workers) -> HostArray:
    """The mean, one column a target, with none of the variance's work."""
    backend = rule.posterior.prior.backend
    mean = np.empty((len(X), rule.posterior.m.shape[1]))

    def fill(queries: HostArray, given: Conditional) -> None:
        mean[queries] = backend.to_host(given.mean(*given.kernels(backend.asarray(X[queries]))))

    list(rule.map(fill, X, workers))
    return mean


def predict_moments(
    rule: Rule, X: HostArray, workers: Workers, include_noise: bool
) -> tuple[HostArray, HostArray]:
    """The mean, and the variance that all targets share."""
    backend = rule.posterior.prior.backend
    mean, variance = np.empty((len(X), rule.posterior.m.shape[1])), np.empty(len(X))

    def fill(queries: HostArray, given: Conditional) -> None:
        points = backend.asarray(X[queries])
        kernels = given.kernels(points)
        mean[queries] = backend.to_host(given.mean(*kernels))
        variance[queries] = backend.to_host(given.spread(points, *kernels).variance)

    list(rule.map(fill, X, workers))
    for span in spans(len(X), backend.chunk_elements) if include_noise else []:
        variance[span] += noise_at(rule, X[span])
    return mean, variance
