"""The mean and variance of queries that each have a set of rows, from one solve for each.

A set that serves one query needs its weights w and nothing else. In the symbols of
:mod:`.conditional`, the rest is sums with them.
"""

from typing import NamedTuple

import numpy as np

from .._execution.backend import Array, HostArray
from .._execution.chunks import spans
from .conditional import Observed
from .fading import Sets, extra_noise
from .sharing import GROUP_CHUNKS, WORTH_SHARING, OwnSets, Residual, Round, positions, union

#: In entries of D: the fixed cost of a patch, and that of a query's products with one of its rows.
_PATCH_COST, _CROSS_COST = 0.5, 3
#: Fewer queries than this don't repay a patch.
_FEWEST_QUERIES = 16
#: Chunks in a stack of gathered matrices, which then stays in cache.
_GATHER_CHUNKS = 1


class _Sums(NamedTuple):
    """For each query: ``wᵀ (y_R − V_R m)``, ``wᵀ (D_R* + E w)`` and, if wanted, ``V_Rᵀ w``."""

    mean: Array
    explained: Array
    Vw: Array


class OwnMoments:
    """The moments of some queries, which threads fill in a group at a time."""

    def __init__(self, sets: OwnSets, X: HostArray, with_variance: bool, with_noise: bool) -> None:
        self.sets, self.X, self.with_variance, self.with_noise = sets, X, with_variance, with_noise
        self.posterior, self.prior = sets.projections.posterior, sets.prior
        self.backend = self.prior.backend
        self.mean = np.empty((len(X), self.posterior.m.shape[1]))
        #: Left at zero unless asked for.
        self.variance = np.zeros(len(X))

    def fill(self, group: Round) -> None:
        """Compute the moments of one group."""
        X = self.prior.covariance.pack(self.backend.asarray(self.X[group.queries]))
        v = self.prior.whiten(self.prior.cross(X)[0])
        self._fill(group, X, v, self.prior.covariance.variance(X)[0])

    def fill_one(self, sets: Sets) -> None:
        """Compute the moments of a lone query. It is projected with its rows, in the same calls."""
        source, (members,), first = self.sets.projections, sets.members, np.arange(1)
        if kept := source.kept or source.keep(len(members), self.sets.workers):
            return self.fill(Round(first, sets, kept, sets.members, None))
        rows = source.rows.take(np.append(members, members[0]))
        rows.X[-1] = self.X[0]
        both = Observed.build(self.posterior, rows)
        group = Round(first, sets, both, np.arange(len(members))[None], None)
        self._fill(group, both.X[-1:], both.V[-1:], both.variance[-1:])

    def _fill(self, group: Round, X: Array, v: Array, own: Array) -> None:
        """Given the queries as the kernel reads them, their projections and prior variances."""
        backend, parts = self.backend, []
        for span, used in self._plan(group, slice(0, len(X)))[1]:
            if used is not None:
                parts.append(self._patch(group.take(span), used, X[span], v[span]))
                continue
            for stack in spans(span.stop - span.start, self.sets.stack_size):
                some = slice(span.start + stack.start, span.start + stack.stop)
                parts.append(self._apart(group.take(some), X[some], v[some]))
        joined = map(backend.xp.concat, zip(*parts, strict=True))
        sums = _Sums._make(joined) if len(parts) > 1 else parts[0]
        self.mean[group.queries] = backend.to_host(v @ self.posterior.m + sums.mean)
        if self.with_variance:
            left = own - backend.dot(v, v) - sums.explained
            variance = backend.xp.clip(left, 0.0, None) + self.posterior.spread(v - sums.Vw)
            if self.with_noise:
                variance += self.prior.noise(X, variance=own)
            self.variance[group.queries] = backend.to_host(variance)

    def _plan(
        self, group: Round, span: slice
    ) -> tuple[float, list[tuple[slice, HostArray | None]]]:
        """The cheapest cut by halves into patches, with their rows, and spans that share none."""
        n, elements = span.stop - span.start, self.backend.chunk_elements
        plans: list[tuple[float, list[tuple[slice, HostArray | None]]]]
        plans = [(WORTH_SHARING * n * self.sets.size**2, [(span, None)])]
        if n < _FEWEST_QUERIES:
            return plans[0]
        used = union(group.places[span])
        entries = _CROSS_COST * n * len(used) + (0 if group.residual else len(used) ** 2)
        if entries <= GROUP_CHUNKS * elements:
            plans.append((entries + _PATCH_COST * elements, [(span, used)]))
        if min(cost for cost, _ in plans) > 2 * _PATCH_COST * elements:
            middle = span.start + n // 2
            left = self._plan(group, slice(span.start, middle))
            right = self._plan(group, slice(middle, span.stop))
            if any(rows is not None for _, rows in left[1] + right[1]):
                plans.append((left[0] + right[0], left[1] + right[1]))
        return min(plans, key=lambda plan: plan[0])

    def _noise(self, part: Round) -> tuple[Array, Array, Array]:
        """``S + E``, E and the prior variance, for each member."""
        shared, places = part.shared, self.backend.asarray(part.places)
        S, variance = shared.S.take(places), shared.variance.take(places)
        if part.sets.presence is None:
            return S, 0.0, variance
        presence = self.backend.asarray(part.sets.presence)
        E = extra_noise(presence, S, shared.unexplained.take(places))
        return S + E, E, variance

    def _apart(self, stack: Round, X: Array, v: Array) -> _Sums:
        """Each query joins its set as a last row, so one kernel call gives all that it needs."""
        backend, shared = self.backend, stack.shared
        places = backend.asarray(np.concatenate([stack.places, stack.places[:, :1]], axis=1))
        points, V = (backend.rows(field, places) for field in (shared.X, shared.V))
        points[:, -1], V[:, -1] = X, v
        D = self.prior.residual(points, V, self.sets.projections.error)
        (S, E, variance), d = self._noise(stack), D[:, -1, :-1]
        w = backend.shifted_solve(D[:, :-1, :-1], S, variance, d)
        mean = w[:, None] @ shared.residual[places[:, :-1]]
        Vw = backend.matmul(V[:, :-1].mT, w[..., None])[..., 0] if self.with_variance else v
        return _Sums(mean[:, 0], backend.dot(w, d + E * w), Vw)

    def _patch(self, patch: Round, used: HostArray, X: Array, v: Array) -> _Sums:
        """Close queries use few rows between them, so products with all of those are cheap."""
        backend, (n, k) = self.backend, patch.places.shape
        near = patch.shared.take(backend.asarray(used))
        residual = patch.residual or Residual.build(self.prior, used, near, self.sets.workers)
        cross = backend.add_product(self.prior.covariance.cross(X, near.X)[0], v, near.V.mT, -1.0)
        flat = backend.asarray(positions(used, patch.places) + len(used) * np.arange(n)[:, None])
        (S, E, variance), d, w = self._noise(patch), cross.take(flat), backend.zeros(n, k)
        for span in spans(n, _GATHER_CHUNKS * backend.chunk_elements // k**2):
            D = residual.at(patch.places[span])
            w[span] = backend.shifted_solve(D, S[span], variance[span], d[span])
        W = backend.zeros(n, len(used))
        W.reshape(-1)[flat] = w
        Vw = W @ near.V if self.with_variance else v
        return _Sums(W @ near.residual, backend.dot(w, d + E * w), Vw)
