"""Copies of a fitted posterior or rule on another backend. The originals stay on the host."""

from dataclasses import replace
from weakref import WeakKeyDictionary

from .._execution.backend import Backend
from .._inference.posterior import Posterior, Sums
from .._inference.prior import Prior
from .rules import Rule

#: A copy keeps its factor and its search tree between calls, for as long as the original lives.
_COPIES: WeakKeyDictionary[Rule, dict[Backend, Rule]] = WeakKeyDictionary()


def posterior_on(backend: Backend, posterior: Posterior) -> Posterior:
    """A host posterior on a backend."""
    prior, move = posterior.prior, backend.asarray
    return replace(
        posterior,
        prior=replace(prior, Z=move(prior.Z), Luu_inv=move(prior.Luu_inv)),
        sums=Sums(*map(move, posterior.sums)),
        LA_inv=move(posterior.LA_inv),
        m=move(posterior.m),
    )


def posterior_on_host(posterior: Posterior) -> Posterior:
    """A posterior of any backend, as the host builds it from the same sums."""
    prior, move = posterior.prior, posterior.prior.backend.to_host
    on_host = Prior(prior.covariance, move(prior.Z), move(prior.Luu_inv))
    return Posterior.build(on_host, Sums(*map(move, posterior.sums)))


def rule_on(backend: Backend, rule: Rule) -> Rule:
    """A host rule that computes on a backend."""
    if backend is rule.posterior.prior.backend:
        return rule
    copies = _COPIES.setdefault(rule, {})
    if backend not in copies:
        copies[backend] = replace(rule, posterior=posterior_on(backend, rule.posterior))
    return copies[backend]
