"""Functions drawn from the posterior: a draw from the prior, plus an update that is exact.

Let f̃ be the prior draw, ũ its whitened values at the pseudo-points, ε a draw of the rows' noise,
and u a draw from q(u). Then f̃ plus the predictive mean, with m replaced by ``u − ũ`` and y by
``y − f̃ − ε``, has the predictive mean and covariance of any rule.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._covariance.frequencies import FEWEST_ROWS
from .._covariance.spectral import Features, random_features
from .._covariance.table_features import TableFeatures
from .._execution.backend import HostArray
from .._execution.chunks import Engine, spans
from .._execution.threads import Workers
from .._inference.prior import JITTER
from .._validation import MAX_RESULT_SIZE, check_limit
from .moments import predict_mean
from .placement import rule_on
from .rules import Rule

#: Rows that one thread evaluates at a time.
_SPAN = 256

#: The features of one term of the prior, and their weights in each function.
type _Term = tuple[Features | TableFeatures, HostArray]


def _prior_values(terms: list[_Term], X: HostArray, workers: Workers) -> HostArray:
    out = np.zeros((len(X), terms[0][1].shape[1]))

    def fill(span: slice) -> None:
        for features, weights in terms:
            out[span] += features(X[span], weights)

    list(workers.map(fill, spans(len(X), _SPAN)))
    return out


@dataclass(frozen=True, eq=False)
class Paths:
    """Fixed functions, one for each target and draw, in that order."""

    terms: list[_Term]
    #: Its predictive means are the updates.
    update: Rule

    @classmethod
    def draw(
        cls,
        rule: Rule,
        n_draws: int,
        n_frequencies: int,
        rng: np.random.RandomState,
        workers: Workers,
    ) -> Paths:
        """Draw from the posterior of a rule on the host."""
        posterior, rows, prior = rule.posterior, rule.rows, rule.posterior.prior
        points = np.vstack([prior.Z, rows.X])
        features = random_features(prior.covariance, points[len(points) // 2], n_frequencies, rng)
        m, width = len(prior.Z), posterior.m.shape[1] * n_draws
        check_limit(
            "The numbers that make up the draws",
            (sum(term.width for term in features) + len(points)) * max(width, FEWEST_ROWS),
            MAX_RESULT_SIZE,
            "Ask for fewer draws at a time, or lower n_frequencies.",
        )
        terms = [(term, rng.standard_normal((term.width, width))) for term in features]
        jitter = JITTER * np.abs(prior.covariance.variance(prior.Z)[0]).sum() / max(m, 1)
        noise = np.append(np.full(m, jitter), prior.row_noise(rows))
        observed = _prior_values(terms, points, workers)
        observed += np.sqrt(noise)[:, None] * rng.standard_normal(observed.shape)

        u = posterior.m.repeat(n_draws, axis=1) + posterior.LA_inv.T @ rng.standard_normal(
            (m, width)
        )
        shifted = replace(posterior, m=u - prior.Luu_inv @ observed[:m])
        unexplained = rows._replace(y=rows.y.repeat(n_draws, axis=1) - observed[m:])
        return cls(terms, replace(rule, posterior=shifted, rows=unexplained))

    def __call__(self, X: HostArray, engine: Engine) -> HostArray:
        """The value of each function at each query."""
        check_limit(
            f"The size of the draws at {len(X):,} queries",
            len(X) * self.update.posterior.m.shape[1],
            MAX_RESULT_SIZE,
            "Evaluate fewer queries at a time.",
        )
        values = _prior_values(self.terms, X, engine.workers)
        values += predict_mean(rule_on(engine.backend, self.update), X, engine.workers)
        return values
