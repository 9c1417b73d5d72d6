"""Predictive means and variances under any rule. Host arrays in and out."""

from .._execution.backend import HostArray
from .._execution.threads import Workers
from .rules import Rule


def noise_at(rule: Rule, X: HostArray) -> HostArray:
    """The noise variance of a new observation at each query."""
    prior = rule.posterior.prior
    return prior.backend.to_host(prior.noise(prior.backend.asarray(X)))


def predict_mean(rule: Rule, X: HostArray, workers: Workers) -> HostArray:
    """The mean, one column a target, with none of the variance's work."""
    return rule.moments(X, workers, with_variance=False)[0]


def predict_moments(
    rule: Rule, X: HostArray, workers: Workers, include_noise: bool
) -> tuple[HostArray, HostArray]:
    """The mean, and the variance that all targets share."""
    return rule.moments(X, workers, with_variance=True, include_noise=include_noise)
