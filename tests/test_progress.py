"""Printed progress and scikit-learn's callbacks."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn import config_context
from sklearn.callback import AutoPropagatedCallbackMixin, FitCallback, ScoringMonitor
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import make_scorer, r2_score
from sklearn.pipeline import make_pipeline

from sparse_gp_sklearn import SparseGPClassifier, SparseGPRegressor, _progress

from .support import surface

X, y = surface(80)
LINE = re.compile(r" *(\w[\w ]*?)  iteration +(\d+)  objective +(-?[\d.]+) +[\d.]+ s")


class Recorder(FitCallback):
    def __init__(self, stop_after=np.inf):
        self.events, self.objectives, self.stop_after = [], [], stop_after

    def setup(self, estimator, context):
        self.events.append("setup")

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        self.events.append(("begin", context))

    def on_fit_task_end(self, estimator, context):
        self.events.append(("end", context))
        if context.task_name == "iteration":
            self.objectives.append(context.objective)
        return len(self.objectives) == self.stop_after


class Propagated(AutoPropagatedCallbackMixin, Recorder):
    max_propagation_depth = None


def printed(capsys, verbose):
    SparseGPRegressor(verbose=verbose, random_state=0).fit(X, y)
    *lines, last = capsys.readouterr().out.splitlines()
    assert last.split()[:2] == ["fitted", "in"]
    return [LINE.fullmatch(line).groups() for line in lines]


def test_the_default_is_silent(capsys):
    SparseGPRegressor().fit(X, y)
    assert capsys.readouterr() == ("", "")


def test_verbose_shows_each_stages_ends_or_every_iteration(capsys, monkeypatch):
    monkeypatch.setattr(_progress, "_PAUSE", 1e6)
    every, some = printed(capsys, 2), printed(capsys, 1)
    following = [*every[1:], ("", "1")]
    ends = [a for a, b in zip(every, following, strict=True) if "1" in (a[1], b[1])]
    assert some == ends
    assert len(some) < len(every)


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(ConvergenceWarning) as caught:
        SparseGPRegressor(max_iter=1).fit(X, y)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("nested", [False, True])
def test_callbacks_see_properly_nested_tasks(nested, capsys):
    model, recorder = SparseGPRegressor(verbose=2, random_state=0), Propagated()
    (make_pipeline(model) if nested else model).set_callbacks(recorder).fit(X, y)
    first, *events, last = recorder.events
    assert (first, last) == ("setup", "teardown")
    open_tasks = [None]
    for kind, context in events:
        if kind == "begin":
            assert context.parent is open_tasks[-1]
            open_tasks.append(context)
        else:
            assert open_tasks.pop() is context
    assert open_tasks == [None]
    shown = [float(match[3]) for match in LINE.finditer(capsys.readouterr().out)]
    np.testing.assert_allclose(recorder.objectives, shown, atol=1e-5)


def test_a_callback_stops_the_search_and_leaves_a_usable_model():
    model = SparseGPRegressor(random_state=0).set_callbacks(Recorder(stop_after=2)).fit(X, y)
    assert model.n_iter_ == 2
    assert model.score(X, y) > 0.8


@pytest.mark.parametrize("stop_after", [2, np.inf])
def test_classes_on_several_threads_report_and_stop_together(stop_after):
    labels, recorder = np.digitize(y, [-0.5, 0.5]), Recorder(stop_after)
    model = SparseGPClassifier(n_jobs=3, random_state=0).set_callbacks(recorder).fit(X, labels)
    begun, ended = ([e[1] for e in recorder.events if e[0] == kind] for kind in ("begin", "end"))
    assert sorted(map(id, begun)) == sorted(map(id, ended))
    assert (model.n_iter_ <= 2) == (stop_after == 2)
    assert model.score(X, labels) > 0.6


def test_a_failed_fit_tears_callbacks_down_and_leaves_no_trace():
    model = SparseGPRegressor().set_callbacks(recorder := Recorder())
    before = set(vars(model))
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X, y * np.nan)
    assert (recorder.events[-1], set(vars(model))) == ("teardown", before)


def test_a_callback_that_fails_at_the_end_leaves_the_old_model():
    class Failing(Recorder):
        def on_fit_task_end(self, estimator, context):
            if context.parent is None:
                raise RuntimeError("at the end")

    model = SparseGPRegressor(optimizer=None).fit(X, y)
    before = model.predict(X)
    with pytest.raises(RuntimeError, match="at the end"):
        model.set_callbacks(Failing()).fit(X, -y)
    np.testing.assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize("routing", [False, True])
def test_the_scoring_monitor_gets_the_fitted_model(routing):
    scorer, weight = make_scorer(r2_score), np.arange(80) % 3
    with config_context(enable_metadata_routing=routing):
        scorer = scorer.set_score_request(sample_weight=True) if routing else scorer
        monitor = ScoringMonitor(scoring_train={"r2": scorer})
        model = SparseGPRegressor().set_callbacks(monitor).fit(X, y, sample_weight=weight)
    assert monitor.get_logs().train_scores[-1]["r2"] == pytest.approx(model.score(X, y, weight))


def test_each_thread_has_its_own_stage():
    model = SparseGPRegressor().set_callbacks(recorder := Recorder())
    with model._progress(X, y, None) as report, ThreadPoolExecutor(1) as other:
        for iteration in (1, 2):
            report("a", iteration, 0.0)
            other.submit(report, "b", iteration, 0.0).result()
    begun = [event[1].task_name for event in recorder.events if event[0] == "begin"]
    assert [name for name in begun if name != "iteration"] == ["fit", "a", "b"]


def test_matplotlib_is_not_needed():
    code = (
        "import sys\n"
        "sys.modules['matplotlib'] = None\n"
        "from sparse_gp_sklearn import SparseGPRegressor, plotting\n"
        "model = SparseGPRegressor(verbose=1).fit([[0], [1], [2]], [0, 1, 0])\n"
        "plotting.RelevanceDisplay.from_estimator(model)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "fitted" in result.stdout
    assert "sparse-gp-sklearn[plot]" in result.stderr.splitlines()[-1]
