"""A fitted model: one kernel, conditioned on the rows, for one or more targets."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from .._data.rows import Observations
from .._data.training import Reading
from .._execution.backend import HostArray
from .._execution.chunks import Engine, Rows
from .._inference.objective import Approximation
from .._inference.posterior import Posterior
from .._likelihood.gaussian import Gaussian
from .._likelihood.predictive import Predictive
from .._prediction.moments import predict_mean, predict_moments
from .._prediction.placement import rule_on
from .._prediction.rules import BlockRule, NeighborRule, Rule, SharedRule
from .parts import Partition, Selection


def _nowhere(X: HostArray) -> HostArray:
    return np.full(len(X), -1)


class History(NamedTuple):
    """What a model needs to learn again."""

    #: All its observations, unless it keeps none.
    data: Observations | None = None
    #: Those that had a trust of their own, and that trust.
    judged: Observations | None = None
    trust: HostArray | float = 1.0
    #: The observations at the last search, and the objective for each if it converged.
    n_searched: int = 0
    objective: float = np.nan
    #: After an update: the rows and the largest block when the blocks were last laid out.
    settled: tuple[int, int] | None = None
    #: In a stream: the rows of all the searches before the last, and whether a batch since that one
    #: has held something that it could not know of.
    spent: int = 0
    surprised: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """Its arrays are on the host, and on the model's own scale."""

    kernel: Kernel
    fixed_noise: float
    reading: Reading
    approximation: Approximation
    #: It has no pseudo-points if the model is the exact GP, though some were selected.
    posterior: Posterior
    selection: Selection
    moves: bool
    prediction: str
    n_neighbors: int
    fades: bool
    #: Gaussian, or else pseudo-observations. Empty under ``"inducing"``, like their labels.
    rows: Rows
    labels: HostArray
    partition: Partition | None
    #: The size of the largest block.
    block_size: int
    #: Of each target, in the units of y squared.
    noise_variance: HostArray
    #: The user's label for each block, if the user gave blocks. Empty under ``"inducing"``.
    block_names: HostArray | None = None
    #: In format 1, the row from which distances are measured, whose rounding settles ties.
    origin: HostArray | None = None
    n_iter: int = 0
    history: History = field(default_factory=History)

    def with_names(self, names: HostArray | None) -> Model:
        """The model with the names of the user's blocks, which go with the rows."""
        kept = names if names is None or self.rows.size else names[:0].copy()
        return replace(self, block_names=kept)

    def with_history(self, **changes: Any) -> Model:
        """The model with some fields of its history replaced."""
        return replace(self, history=self.history._replace(**changes))

    def of_targets(self, some: HostArray) -> Model:
        """The model of some of its targets. Terms that are summed over all are shared equally."""
        likelihood, sums, data = self.reading.likelihood, self.posterior.sums, self.history.data
        if (share := len(some) / len(self.noise_variance)) == 1:
            return self
        assert isinstance(likelihood, Gaussian)
        own = replace(likelihood, shift=likelihood.shift[some], scale=likelihood.scale[some])
        sums = sums._replace(r=sums.r[:, some], value=share * sums.value)
        return replace(
            self,
            reading=self.reading._replace(likelihood=own),
            posterior=Posterior.build(self.posterior.prior, sums),
            rows=self.rows._replace(y=self.rows.y[:, some], scatter=share * self.rows.scatter),
            noise_variance=self.noise_variance[some],
        ).with_history(data=data and replace(data, y=data.y[:, some]), objective=np.nan)

    @property
    def takes_noise(self) -> bool:
        """Whether a variance in the units of y is one variance on the model's scale."""
        likelihood = self.reading.likelihood
        if not isinstance(likelihood, Gaussian):
            return False
        return not (likelihood.warp or likelihood.noise or np.ptp(likelihood.scale))

    @cached_property
    def rule(self) -> Rule:
        """The prediction rule, which keeps its search tree or factor between calls."""
        if self.prediction == "neighbors":
            return NeighborRule(
                self.posterior, self.rows, self.n_neighbors, self.fades, origin=self.origin
            )
        if not self.labels.any():
            return SharedRule(self.posterior, self.rows)
        return self._block_rule

    @cached_property
    def _block_rule(self) -> BlockRule:
        locate = self.partition.locate if self.partition else _nowhere
        return BlockRule(self.posterior, self.rows, self.labels, locate, origin=self.origin)

    def blocks_of(self, X: HostArray) -> HostArray:
        """The block of any row. A model without rows gives -1 where its partitioner names none."""
        rule = self._block_rule
        return rule.blocks_of(X) if self.rows.size else rule.locate(X)

    def latent(self, X: HostArray, engine: Engine) -> tuple[HostArray, HostArray]:
        """The latent mean, one column a target, and the variance that they share."""
        return predict_moments(rule_on(engine.backend, self.rule), X, engine.workers, False)

    def white(self, X: HostArray, known: HostArray | float = 0.0) -> HostArray:
        """The kernel's own noise variance at each query, with any that is known."""
        prior = self.posterior.prior
        return np.asarray(prior.noise(X, known, prior.covariance.usual_variance))

    def predictive(
        self, X: HostArray, mean: HostArray, variance: HostArray, known: HostArray | float = 0.0
    ) -> Predictive:
        """The distribution of new observations whose latent function has these moments."""
        white = self.white(X, known)
        if sites := self.reading.sites:
            return sites.predictive(mean, (variance + white)[:, None])
        gaussian: Gaussian = self.reading.likelihood
        return gaussian.predictive(X, mean, variance, white)

    def distribution(self, X: HostArray, engine: Engine) -> Predictive:
        """The distribution of a new observation at each query."""
        return self.predictive(X, *self.latent(X, engine))

    @property
    def affine(self) -> Gaussian | None:
        """The likelihood, if the mean of y follows from the latent mean alone."""
        likelihood = self.reading.likelihood
        return likelihood if isinstance(likelihood, Gaussian) and likelihood.is_affine else None

    def mean(self, X: HostArray, engine: Engine) -> HostArray:
        """The mean of y, with none of the variance's work if it needs none."""
        if not self.affine:
            return self.distribution(X, engine).mean
        rule = rule_on(engine.backend, self.rule)
        return self.affine.to_user(predict_mean(rule, X, engine.workers))


def check_noise(model: Model, noise: HostArray) -> None:
    """Refuse known variances that a model cannot take."""
    if noise.any() and not model.takes_noise:
        raise ValueError(
            "sample_noise needs Gaussian targets that share one scale. Give it to the first fit "
            "too, even as 0."
        )
