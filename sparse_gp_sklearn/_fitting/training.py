"""The regressor's fit, from normalised rows to a model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils import check_random_state

from .._execution.backend import HostArray
from .._execution.chunks import Engine
from .._validation import is_auto
from .data import TargetScale, TrainingSet
from .default_kernel import FIRST_NU, adjust, fit_default, smoother
from .model import Model, posterior_from_state, posterior_state
from .optimisers import Status, run_callable
from .partitioned import AllRows, Cut, cut_by
from .parts import Partition, Parts, Selection
from .polishing import Task, polish
from .problem import Problem, Report, Search
from .sampling import Estimate
from .scouting import best_starts, ranked, scout
from .settings import Plan, Settings, check_block_size
from .sizes import enough_neighbors, locally_needed, select_automatically
from .starts import Candidate, Scales, default_signal, random_start, within_bounds

#: A warm start has nothing to search for while the rows have grown by at most this share, and
#: the earlier kernel gives them the earlier objective to within this many nats a row.
_FEW_NEW_ROWS = 0.01
_SAME_OBJECTIVE = 0.01


class WarmStart(NamedTuple):
    """Where an earlier fit with the same kernel and noise settings ended."""

    kernel: Kernel
    Z: HostArray
    model: Model | None = None
    selector: Any = None


class Layout(NamedTuple):
    """The pseudo-points and the blocks."""

    selection: Selection
    labels: HostArray
    partition: Partition | None = None
    #: The same partitioner, for rows beyond the sample.
    cut: Cut | None = None


class Trained(NamedTuple):
    """A model, and how it came about."""

    model: Model
    plan: Plan
    selection: Selection
    #: The size of the largest block.
    block_size: int
    #: The model's noise variance, averaged over the rows, on the normalised scale.
    noise: float
    n_iter: int
    status: Status


def train(
    settings: Settings,
    data: TrainingSet,
    target: TargetScale,
    engine: Engine,
    report: Report,
    warm: WarmStart | None = None,
    all_rows: AllRows | None = None,
) -> Trained:
    """Resolve, estimate the kernel, select, partition, optimise and condition.

    With ``all_rows``, the data is a sample of them that serves the built-in search and the parts.
    """
    rows = data.rows
    n_user_blocks = None if data.labels is None else int(data.labels.max()) + 1
    plan = settings.resolve(rows.size, n_user_blocks)
    if data.labels is not None:
        check_block_size(np.bincount(data.labels).max())
    rng = check_random_state(settings.random_state)
    search = Search(engine, Scales.of(rows), settings.max_iter, settings.tol, report, rng)
    noise = settings.noise_variance
    fixed_noise = None if noise is None else float(target.variance(noise))
    run = _Run(settings, plan, data, search, fixed_noise, int(rng.randint(2**31 - 1)), all_rows)

    estimates = run.first_estimates(warm)
    estimate = estimates[0]
    if resumed := warm and run.resume(estimate.candidate, warm, target):
        model, layout = resumed
    else:
        estimate, layout = run.optimise(estimates, run.lay_out(estimate.candidate, warm))
        model = run.condition(estimate.candidate, layout, target)
        if estimate.n_iter and estimate.status is Status.CONVERGED and all_rows is None:
            model = replace(model, searched=(rows.size, model.posterior.value / rows.size))
    return Trained(
        model,
        plan,
        layout.selection,
        run.largest_block(layout),
        estimate.candidate.covariance.mean_noise(rows.X, rows.weight),
        estimate.n_iter,
        estimate.status,
    )


@dataclass(frozen=True, eq=False)
class _Run:
    settings: Settings
    plan: Plan
    data: TrainingSet
    search: Search
    fixed_noise: float | None
    #: For the parts, which must not disturb the search's own draws.
    seed: int
    all_rows: AllRows | None

    def _candidate(self, kernel: Kernel) -> Candidate:
        return Candidate.build(kernel, self.search.scales, self.fixed_noise)

    def first_estimates(self, warm: WarmStart | None) -> list[Estimate]:
        """Where to search from. The first one's metric serves to select and to partition."""
        kernel, rows = self.settings.kernel, self.data.rows
        if warm is not None:
            return [Estimate(self._candidate(warm.kernel))]
        candidate = self._candidate(
            default_signal(self.search.scales, FIRST_NU) if kernel is None else kernel
        )
        if not isinstance(self.settings.optimizer, str) or not len(candidate.covariance.theta):
            return [Estimate(candidate)]
        starts = best_starts(self.search, rows, candidate)
        if kernel is None:
            return [fit_default(self.search, rows, starts[0], self.fixed_noise)]
        return ranked(self.search, [scout(self.search, rows, start) for start in starts])

    def _parts(self, candidate: Candidate) -> Parts:
        return Parts(self.data, candidate.kernel(), candidate.covariance.metric(), self.seed)

    @property
    def _is_exact(self) -> bool:
        one_block = self.plan.block_size == self.data.rows.size and self.data.labels is None
        local = self.settings.resolve_prediction(1) == "block"
        return one_block and local and self.plan.approximation.power == 1

    def lay_out(self, candidate: Candidate, warm: WarmStart | None) -> Layout:
        """Select, then partition."""
        parts, plan, selector = self._parts(candidate), self.plan, self.settings.selector
        if not is_auto(selector):
            selection = parts.select(selector, plan.n_inducing)
        elif self._is_exact:  # the points will have no effect
            selection = parts.select("random", plan.n_inducing)
        else:
            most, fewer = plan.n_inducing, is_auto(self.settings.n_inducing)
            if fewer and self.settings.resolve_prediction(2) == "neighbors":
                most = locally_needed(candidate.covariance, most)
            selection = select_automatically(parts, candidate.covariance, most, fewer)
        if warm is not None and plan.optimize_inducing and warm.Z.shape == selection.Z.shape:
            selection = selection._replace(Z=warm.Z)
        return self._partition(parts, selection)

    def resume(
        self, candidate: Candidate, warm: WarmStart, target: TargetScale
    ) -> tuple[Model, Layout] | None:
        """The earlier kernel and pseudo-points on these rows, if a few new ones changed nothing."""
        settings, earlier, n = self.settings, warm.model, self.data.rows.size
        if earlier is None or earlier.searched is None or self.all_rows is not None:
            return None
        size, value = earlier.searched
        same_points = is_auto(settings.selector) and settings.n_inducing in ("auto", len(warm.Z))
        same_search = isinstance(settings.optimizer, str) and not settings.n_restarts_optimizer
        if not (same_points and same_search and size < n <= size * (1 + _FEW_NEW_ROWS)):
            return None
        if is_auto(settings.n_neighbors) and earlier.prediction == "neighbors":
            settings = replace(settings, n_neighbors=earlier.n_neighbors)
        plan = replace(self.plan, n_neighbors=settings.resolve(n, 1).n_neighbors)
        run = replace(self, settings=settings, plan=plan)
        layout = run._partition(self._parts(candidate), Selection(warm.Z, warm.selector))
        model = run.condition(candidate, layout, target)
        if abs(model.posterior.value / n - value) > _SAME_OBJECTIVE:
            return None
        return replace(model, searched=earlier.searched), layout

    def _partition(self, parts: Parts, selection: Selection) -> Layout:
        if self.data.labels is not None:
            return Layout(selection, self.data.labels)
        if self.settings.asked_block_size == 1 or (
            self.plan.block_size == 1 and self.settings.partitioner == "tree"
        ):
            return Layout(selection, np.arange(self.data.rows.size))
        arguments = (self.settings.partitioner, self.plan.block_size, selection.Z)
        labels, partition = parts.partition(*arguments)
        check_block_size(np.bincount(labels).max())
        return Layout(selection, labels, partition, cut_by(parts, *arguments))

    def largest_block(self, layout: Layout) -> int:
        """The size of the largest block among all rows."""
        if self.all_rows is None or (self.data.labels is None and layout.cut is None):
            return int(np.bincount(layout.labels).max())
        return self.all_rows.largest_block(layout.cut)

    def _whole(
        self, task: Task, layout: Layout, candidate: Candidate, keep: bool = False
    ) -> Problem:
        """The objective on all rows."""
        if self.all_rows is None:
            return task.problem(self.search, candidate)
        return self.all_rows.problem(task, candidate.covariance, layout.cut, keep)

    def _task(self, layout: Layout, needs_points: bool = False) -> Task:
        approximation, Z = self.plan.approximation, layout.selection.Z
        one_block = self.all_rows is None and not layout.labels.any()
        if approximation.power == 1 and one_block and not needs_points:
            Z = Z[:0]
        moves = self.plan.optimize_inducing and len(Z) > 0
        automatic = is_auto(self.settings.selector) and is_auto(self.settings.n_inducing)
        return Task(self.data.rows, layout.labels, approximation, Z, moves, automatic)

    def optimise(self, estimates: list[Estimate], layout: Layout) -> tuple[Estimate, Layout]:
        """Search from each estimate and restart, and keep the best on all rows."""
        estimate = estimates[0]
        task, search, first = self._task(layout), self.search, estimate.candidate
        if self.settings.optimizer is None or not (len(first.covariance.theta) or task.moves):
            return estimate, layout
        results = [self._search_from(start, task, layout) for start in estimates]
        for _ in range(self.settings.n_restarts_optimizer):
            if search.interrupted:
                break
            start = first.at(random_start(first.covariance, search.scales, search.rng))
            scouted = isinstance(self.settings.optimizer, str) and len(first.covariance.theta)
            restart = scout(search, task.rows, start) if scouted else Estimate(start)
            results.append(self._search_from(restart, task, layout))
        if len(results) > 1:
            whole = self._whole(task, layout, first, keep=True)
            results.sort(
                key=lambda r: (
                    -replace(whole, Z=r[1], moves=False).value(r[0].candidate.covariance.theta)
                )
            )
        estimate, Z = results[0]
        built_in = isinstance(self.settings.optimizer, str)
        if self.settings.kernel is None and built_in and not self.settings.compact:
            estimate = adjust(search, task.rows, estimate)
        if task.moves:
            layout = layout._replace(selection=layout.selection._replace(Z=Z))
            if layout.partition and "inducing_points" in layout.partition.partitioner.get_params():
                layout = self._partition(self._parts(estimate.candidate), layout.selection)
        return estimate, layout

    def _search_from(
        self, estimate: Estimate, task: Task, layout: Layout
    ) -> tuple[Estimate, HostArray]:
        covariance = estimate.candidate.covariance
        candidate = estimate.candidate.at(within_bounds(covariance, covariance.theta))
        optimizer: Any = self.settings.optimizer
        if not callable(optimizer):
            estimate, rivals = replace(estimate, candidate=candidate), []
            if self.settings.kernel is None and self.settings.compact:
                rivals = smoother(self.search, estimate, self.fixed_noise)
            return polish(self.search, task, estimate, rivals)
        problem = self._whole(task, layout, candidate, keep=True)
        start = problem.pack(candidate.covariance.theta)
        outcome = run_callable(optimizer, problem, start, problem.bounds)
        return estimate.after(outcome, problem.size), problem.unpack(outcome.x)[1]

    def condition(self, candidate: Candidate, layout: Layout, target: TargetScale) -> Model:
        """Condition on all rows."""
        prediction = self.settings.resolve_prediction(int(layout.labels.max()) + 1)
        task = self._task(layout, needs_points=prediction != "block")
        problem = self._whole(task, layout, candidate)
        with np.errstate(all="ignore"):
            posterior = problem.posterior(problem.pack(candidate.covariance.theta))
        if not np.isfinite(posterior.value):
            raise ValueError(
                "The objective is not finite with this kernel on this data. Check the kernel's "
                "values, or bring X and y to a moderate scale."
            )
        kernel, fixed_noise = candidate.kernel(), self.fixed_noise or 0.0
        n_neighbors = self.plan.n_neighbors
        if prediction == "neighbors" and is_auto(self.settings.n_neighbors):
            n_neighbors = enough_neighbors(self.search.engine, posterior, task.rows, n_neighbors)
        kept = np.arange(0) if prediction == "inducing" else slice(None)
        return Model(
            kernel,
            fixed_noise,
            target,
            self.plan.approximation,
            posterior_from_state(posterior_state(posterior), kernel, fixed_noise),
            prediction,
            n_neighbors,
            task.rows.take(kept),
            layout.labels[kept],
            layout.partition,
            None if self.data.block_names is None else self.data.block_names[kept],
        )
