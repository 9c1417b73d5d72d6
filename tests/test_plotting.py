"""The displays draw the numbers that the model gives."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.gaussian_process.kernels import RBF, DotProduct
from sklearn.linear_model import BayesianRidge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sparse_gp_sklearn import predict_interval
from sparse_gp_sklearn.kernels import Columns
from sparse_gp_sklearn.plotting import (
    BlocksDisplay,
    CalibrationDisplay,
    RelevanceDisplay,
    SliceDisplay,
)

from .support import surface
from .tools_support import REGIMES, Z, frozen, two_targets

X, y = surface(61)
FRAME = pd.DataFrame(X, columns=["depth", "speed"])


@pytest.mark.parametrize("regime", ["exact", "compact", "neighbors"])
def test_a_slice_is_the_prediction_at_the_medians(regime):
    targets = two_targets(X, y)
    model = frozen(regime).fit(X, targets)
    display = SliceDisplay.from_estimator(
        model, X, targets, feature=1, target=1, coverage=0.8, c="g"
    )
    line = np.column_stack([np.full(200, np.median(X[:, 0])), display.line_.get_xdata()])
    assert_allclose(display.line_.get_ydata(), model.predict(line)[:, 1])
    assert_allclose(
        [display.low, display.high], np.array(predict_interval(model, line, 0.8))[..., 1]
    )
    assert_allclose(display.scatter_.get_offsets(), np.column_stack([X[:, 1], targets[:, 1]]))
    if regime == "exact":
        assert display.rug_ is None
    else:
        assert_allclose(display.rug_.get_xdata(), Z[:, 1])


def test_a_slice_through_a_pipeline_is_in_the_users_units():
    frame = (100 * FRAME).assign(kind=pd.Categorical(np.resize(list("aab"), 61)))
    columns = make_column_transformer((OneHotEncoder(), ["kind"]), remainder=StandardScaler())
    inner = frozen("compact", RBF(), selector="random", n_inducing=5)
    model = TransformedTargetRegressor(
        make_pipeline(columns, inner), func=np.log, inverse_func=np.exp
    )
    model.fit(frame, np.exp(y))
    display = SliceDisplay.from_estimator(
        model, frame, feature="speed", at={"depth": 5}, grid=[300, -300]
    )
    line = pd.DataFrame({"depth": 5, "speed": [-300, 300], "kind": "a"})
    assert_allclose(display.prediction, model.predict(line))
    assert_allclose(
        np.abs(frame.speed.to_numpy()[:, None] - display.inducing_points).min(0), 0, atol=1e-9
    )
    assert (display.ax_.get_xlabel(), len(display.inducing_points)) == ("speed", 5)


@pytest.mark.parametrize("regime", ["compact-blocks", "neighbors"])
def test_blocks_are_the_models_own(regime):
    model = frozen(regime).fit(FRAME, y)
    display = BlocksDisplay.from_estimator(model, FRAME, features=("speed", 0))
    assert_allclose(display.scatter_.get_offsets(), X[:, ::-1])
    assert_allclose(display.inducing_.get_offsets(), Z[:, ::-1])
    expected = model.partitioner_.transform(X / [0.8, 1.4])
    assert_array_equal(display.labels[:, None] == display.labels, expected == expected.T)
    assert np.bincount(display.labels).max() <= REGIMES[regime]["block_size"]


def test_the_users_blocks_are_drawn_without_x():
    display = BlocksDisplay.from_estimator(frozen("block").fit(X, y, blocks=X[:, 0] > 0))
    assert_array_equal(display.labels, display.points[:, 0] > 0)


def test_calibration_counts_the_targets_in_each_interval():
    model = TransformedTargetRegressor(frozen("exact"), func=np.log, inverse_func=np.exp)
    queries, values = surface(50, seed=3, noise=0.4)
    display = CalibrationDisplay.from_estimator(model.fit(X, np.exp(y)), queries, np.exp(values))
    mean, std = model.regressor_.predict(queries, return_std=True)
    levels = np.abs(2 * norm(mean, std).cdf(values) - 1)
    assert_allclose(display.line_.get_ydata(), np.mean(levels[:, None] <= display.claimed, axis=0))
    CalibrationDisplay.from_predictions(values, mean, 2 * std, ax=display.ax_, label="wide")
    assert display.ax_.get_legend_handles_labels()[1] == ["honest", "model", "wide"]


def test_relevance_takes_the_shortest_length_scale_and_the_pipelines_names():
    frame = FRAME.assign(dose=y)
    kernel = Columns(RBF([4.0, 2.0]) + RBF([8.0, 0.5]), [0, 1]) + Columns(DotProduct(), 2)
    model = make_pipeline(StandardScaler(), frozen("exact", kernel)).fit(frame, y)
    display = RelevanceDisplay.from_estimator(model)
    spread = np.diff(np.quantile(model[0].transform(frame), [0.16, 0.84], axis=0), axis=0)[0] / 2
    assert_allclose(display.relevance, spread / [4, 0.5, np.nan], rtol=0.05)
    assert [t.get_text() for t in display.ax_.get_yticklabels()] == ["speed", "depth", "dose"]
    ax = plt.subplots()[1]
    assert display.plot(ax).figure_ is ax.figure


def test_a_picture_with_no_meaning_says_what_to_use():
    exact, compact = frozen("exact").fit(X, y), frozen("compact").fit(X, y)
    for draw, message in [
        (lambda: SliceDisplay.from_estimator(exact, X, feature="depth"), "no feature 'depth'"),
        (lambda: SliceDisplay.from_estimator(exact, X, target=1), "position below 1"),
        (lambda: SliceDisplay.from_estimator(exact, X, y[1:]), "inconsistent numbers"),
        (lambda: BlocksDisplay.from_estimator(compact, X), "no partitioner"),
        (lambda: BlocksDisplay.from_estimator(frozen("compact-blocks").fit(X, y)), "Pass X"),
        (lambda: BlocksDisplay.from_estimator(exact, features=[0]), "use SliceDisplay"),
        (
            lambda: RelevanceDisplay.from_estimator(frozen("exact", DotProduct()).fit(X, y)),
            "permutation",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            draw()
    with pytest.raises(TypeError, match="needs a SparseGPRegressor"):
        RelevanceDisplay.from_estimator(BayesianRidge().fit(X, y))
    assert not plt.get_fignums()
