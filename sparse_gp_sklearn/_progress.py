"""Progress during a fit: printed lines, and scikit-learn's callbacks."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sklearn import get_config
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.utils.metadata_routing import process_routing

#: Takes a stage's name, the iteration and the objective. A true result asks the search to stop.
type Report = Callable[[str, int, float], bool | None]

#: With ``verbose=1``, the seconds between two lines within a stage.
_PAUSE = 1.0


@dataclass
class _Stage:
    name: str
    #: Its callback context.
    task: Any
    iteration: int = 0
    printed_at: float = -math.inf
    #: The latest line, if it was not printed.
    pending: str = ""


class _Reporter:
    """Groups iterations into stages. Each thread that reports runs stages of its own."""

    def __init__(self, estimator: ProgressMixin, root: Any) -> None:
        self._estimator, self._root = estimator, root
        self._start, self._lock = time.perf_counter(), threading.Lock()
        self._stages: dict[int, _Stage] = {}
        self._stopped = False

    def __call__(self, name: str, iteration: int, value: float) -> bool:
        with self._lock:
            stage = self._stage(name, iteration)
            if self._estimator.verbose:
                self._print(stage, value)
            task = self._begin(stage.task, "iteration", 0)
            task.objective = value
            # One request ends the later stages too.
            self._stopped |= bool(task.call_on_fit_task_end(estimator=self._estimator))
            return self._stopped

    def _begin(self, parent: Any, name: str, max_subtasks: int | None) -> Any:
        task = parent.subcontext(task_name=name, max_subtasks=max_subtasks)
        return task.call_on_fit_task_begin(estimator=self._estimator)

    def _stage(self, name: str, iteration: int) -> _Stage:
        thread = threading.get_ident()
        stage = self._stages.get(thread)
        if stage is None or stage.name != name or stage.iteration >= iteration:
            if stage is not None:
                self._end(stage)
            stage = self._stages[thread] = _Stage(name, self._begin(self._root, name, None))
        stage.iteration = iteration
        return stage

    def _print(self, stage: _Stage, value: float) -> None:
        seconds = time.perf_counter() - self._start
        stage.pending = (
            f"{stage.name:>10}  iteration {stage.iteration:4d}  objective {value:9.5f}  "
            f"{seconds:6.1f} s"
        )
        if self._estimator.verbose > 1 or seconds >= stage.printed_at + _PAUSE:
            print(stage.pending, flush=True)
            stage.printed_at, stage.pending = seconds, ""

    def _end(self, stage: _Stage) -> None:
        if stage.pending:
            print(stage.pending, flush=True)
        self._stopped |= stage.task.call_on_fit_task_end(estimator=self._estimator)

    def finish(self) -> None:
        """End the stages that are still open."""
        for stage in self._stages.values():
            self._end(stage)
        if self._estimator.verbose:
            print(f"{'fitted':>10}  in {time.perf_counter() - self._start:.1f} s", flush=True)


@contextmanager
def _root_task(estimator: Any, X: Any, y: Any, sample_weight: Any) -> Iterator[Any]:
    """The callback context of a whole fit."""
    task = {"estimator": estimator, "X": X, "y": y}
    try:
        root = estimator._init_callback_context(max_subtasks=None)
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(estimator, "fit", sample_weight=sample_weight)["callback"]
        else:
            routed = estimator._get_manual_callback_params(sample_weight)
        root.call_on_fit_task_begin(**task, metadata=routed["on_fit_task_begin"])
        yield root
        root.call_on_fit_task_end(
            **task, metadata=routed["on_fit_task_end"], reconstruction_attributes={}
        )
    finally:
        # The decorator tears the callbacks down when the function that it wraps returns.
        with_callbacks(lambda estimator: None)(estimator)


class ProgressMixin(CallbackSupportMixin):
    """Gives an estimator's search somewhere to report to."""

    verbose: int

    @contextmanager
    def _progress(self, X: Any, y: Any, sample_weight: Any) -> Iterator[Report]:
        """Run a fit as one callback task. Its end expects the fitted attributes to be set."""
        with _root_task(self, X, y, sample_weight) as root:
            reporter = _Reporter(self, root)
            yield reporter
            reporter.finish()
