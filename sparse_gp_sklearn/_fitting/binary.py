"""The fit of one latent function, which tells one class from the rest."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import ConstantKernel, Kernel

from .._covariance import Covariance, compile_kernel
from .._execution.backend import HostArray
from .._execution.chunks import Engine
from .._inference.objective import Approximation
from .._inference.posterior import Posterior
from .._inference.prior import Prior
from .._inference.propagation import propagate
from .._validation import is_auto
from ..selection import GreedyVarianceSelector
from .data import TrainingSet
from .energy import EnergyProblem, Hyperprior
from .labels import draw
from .latent import Latent
from .model import WarmStart
from .optimisers import Outcome, Status, lbfgs, run_callable, trust_region
from .parts import Parts, Selection
from .polishing import step_sizes
from .problem import Problem, Report, Search
from .settings import CommonSettings
from .starts import Candidate, Scales, data_driven, default_signal, within_bounds

POWER = 0.5
INDUCING = 256
#: Moving this many, and adding the rest afterwards, is nearly as accurate and much faster.
_MOVING = 128
#: The smoothness of the default kernel. Labels say little about it, so it is not searched.
NU = 2.5
#: The stages before and after the main one stop at this multiple of the tolerance.
_SLACK = 5.0
#: The first stage is small, since it only finds the metric that the pseudo-points are chosen in.
_FIRST_ROWS, _FIRST_INDUCING = 1024, 64
#: The overall length scales that it tries, relative to the typical distance between rows.
_FACTORS = (1.0, 0.3, 0.1)
#: Rows in the later stages: this many, or enough for each pseudo-point.
_ROWS, _ROWS_EACH = 8192, 32
#: With fewer rows for each pseudo-point, they cover the rows well enough where they are.
_ROWS_TO_MOVE = 4
#: Unsettled sites may put this share of the search's tolerance into the energy.
_SITE_SHARE = 0.1
#: In nats: sweeps that change less than this are lost in rounding.
_LEAST_TOLERANCE = 1e-12
#: A residual variance this far below the probit's own, which is one, has no effect.
_NEGLIGIBLE = 3e-3


class Fitted(NamedTuple):
    """A latent function, and how it came about."""

    latent: Latent
    selector: Any
    power: float
    moves: bool
    n_iter: int
    status: Status
    #: Whether the last sweeps, on all rows, converged.
    settled: bool


def fit_binary(
    settings: CommonSettings,
    data: TrainingSet,
    engine: Engine,
    report: Report,
    seed: int,
    warm: WarmStart | None = None,
) -> Fitted:
    """Estimate the kernel, select and optimise on a sample, then run Power EP on all rows."""
    run = _Run(settings, data, engine, report, seed)
    covariance = run.first_estimate(warm)
    Z, selector = run.select(covariance)
    if warm is not None and run.moves and warm.Z.shape == Z.shape:
        Z = warm.Z
    covariance, Z, guess = run.optimise(covariance, Z)
    posterior, settled = run.condition(covariance, Z, guess)
    return Fitted(
        Latent.on_host(Candidate(run.template, covariance).kernel(), posterior),
        selector,
        run.power,
        run.moves,
        max((outcome.n_iter for outcome in run.outcomes), default=0),
        max((outcome.status for outcome in run.outcomes), default=Status.CONVERGED),
        settled,
    )


class _Run:
    """The stages of one fit, with every ``"auto"`` resolved."""

    def __init__(
        self, settings: CommonSettings, data: TrainingSet, engine: Engine, report: Report, seed: int
    ) -> None:
        self.settings, self.data, self.seed = settings, data, seed
        size, moves = data.rows.size, settings.optimize_inducing
        self.power = POWER if is_auto(settings.power) else float(settings.power)
        self.count = settings.inducing_count(size, INDUCING)
        moves = size > _ROWS_TO_MOVE * self.count if is_auto(moves) else moves
        self.moves = bool(moves) and settings.optimizer is not None
        ours = all(
            map(is_auto, [settings.n_inducing, settings.selector, settings.optimize_inducing])
        )
        #: How many of the pseudo-points take part in the search, if not all.
        self.searched = _MOVING if self.moves and ours and settings.staged else None

        scales, rng = Scales.of(data.rows), np.random.RandomState(seed)
        self.search = Search(engine, scales, settings.max_iter, settings.tol, report, rng)
        most = max(_ROWS, _ROWS_EACH * self.count) if settings.staged else size
        self.sample = draw(data, most, rng)
        #: One for each stage that has run.
        self.outcomes: list[Outcome] = []
        #: The curvature in theta for one row, which each stage learns and hands to the next.
        self.information: HostArray | None = None

        self.template: Kernel = settings.kernel
        if settings.kernel is None:
            self.template = default_signal(scales, NU) + ConstantKernel()
        self.start = compile_kernel(self.template, scales.spread)
        self.hyperprior = None
        if settings.kernel is None:
            self.hyperprior = Hyperprior.around(self.start, scales.varying)

    def _select(
        self, data: TrainingSet, covariance: Covariance, selector: Any, count: int
    ) -> Selection:
        return Parts(data, Candidate(self.template, covariance), self.seed).select(selector, count)

    def _problem(self, data: TrainingSet, Z: HostArray, moves: bool = False) -> EnergyProblem:
        engine, rows, approximation = self.search.engine, data.rows, Approximation(self.power)
        problem = EnergyProblem.build(
            engine, rows, np.arange(rows.size), self.start, approximation, Z, moves
        )
        tolerance = max(_SITE_SHARE * self.search.tol * rows.size, _LEAST_TOLERANCE)
        return replace(problem, tolerance=tolerance, hyperprior=self.hyperprior)

    def _climb(self, stage: str, problem: Problem, theta: HostArray, slack: float = 1.0) -> Outcome:
        x = problem.pack(within_bounds(self.start, theta))
        if callable(self.settings.optimizer):
            return run_callable(self.settings.optimizer, problem, x, problem.bounds)
        stopping = self.search.stopping(stage, problem.size, slack)
        if problem.moves:
            steps = step_sizes(problem, theta)
            return lbfgs(problem, x, problem.bounds, stopping, steps, problem.size)
        information = np.eye(len(x))
        if self.information is not None:
            information = self.information * problem.size
        outcome = trust_region(problem, x, problem.bounds, stopping, information)
        if outcome.information is not None:
            self.information = outcome.information / problem.size
        return outcome

    def first_estimate(self, warm: WarmStart | None) -> Covariance:
        """The kernel in whose metric the pseudo-points are chosen."""
        start, scales = self.start, self.search.scales
        if warm is not None:
            self.template = warm.kernel
            self.start = compile_kernel(warm.kernel, scales.spread)
            return self.start
        if not self.settings.staged or not len(start.theta):
            return start
        few = draw(self.sample, _FIRST_ROWS, self.search.rng)
        problem = self._problem(few, self._select(few, start, "random", _FIRST_INDUCING).Z)
        thetas = [data_driven(start, scales, factor) for factor in _FACTORS]
        if self.settings.kernel is not None:
            thetas.append(within_bounds(start, start.theta))
        outcome = self._climb("sample", problem, max(thetas, key=problem.value), _SLACK)
        self.outcomes.append(outcome)
        return start.at(outcome.x)

    def select(self, covariance: Covariance) -> Selection:
        """Our own choice comes from the sample, where a rare class has its share."""
        if not is_auto(self.settings.selector):
            return self._select(self.data, covariance, self.settings.selector, self.count)
        if self.moves or self.data.rows.size > _FIRST_ROWS:
            return self._select(self.sample, covariance, "kmeans", self.count)
        tol = 0.0
        if is_auto(self.settings.n_inducing) and self.outcomes:
            # The first stage saw every row, so its kernel tells how many points are enough.
            tol = _NEGLIGIBLE / max(covariance.variance(self.data.rows.X)[0].max(), 1.0)
        return self._select(self.data, covariance, GreedyVarianceSelector(tol=tol), self.count)

    def optimise(
        self, covariance: Covariance, Z: HostArray
    ) -> tuple[Covariance, HostArray, Posterior | None]:
        """The best search from the estimate and from each restart, with the sample's posterior."""
        free = len(covariance.theta) or self.moves
        if self.settings.optimizer is None or not free or self.search.interrupted:
            return covariance, Z, None
        Z, spare = np.split(Z, [self.searched or len(Z)])
        problem, search = self._problem(self.sample, Z, self.moves), self.search
        outcomes = [self._climb("objective", problem, covariance.theta)]
        for theta in search.restarts(covariance, self.settings.n_restarts_optimizer):
            outcomes.append(self._climb("restart", problem, theta))
        best = max(outcomes, key=lambda outcome: outcome.value)
        self.outcomes.append(best)
        theta, Z = problem.unpack(best.x)
        Z = np.vstack([Z, spare])
        if len(spare) and not search.interrupted:
            # More points can follow shorter length scales.
            problem = self._problem(self.sample, Z)
            self.outcomes.append(best := self._climb("kernel", problem, theta, _SLACK))
            theta = best.x
        return covariance.at(theta), Z, problem.posterior(best.x) if best.value > -np.inf else None

    def condition(
        self, covariance: Covariance, Z: HostArray, guess: Posterior | None
    ) -> tuple[Posterior, bool]:
        """Run the sweeps on all rows."""
        engine, rows = self.search.engine, self.data.rows
        chunks = engine.chunks(rows, np.arange(rows.size), len(Z), held=1)
        tolerance = max(self.search.tol, _LEAST_TOLERANCE)
        with np.errstate(all="ignore"):
            prior = Prior.build(covariance, engine.backend.asarray(Z))
            return propagate(prior, self.power, chunks, tolerance, guess)
