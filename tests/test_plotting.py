"""The displays draw the numbers that the model gives."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn.calibration import calibration_curve
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.linear_model import BayesianRidge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sparse_gp_sklearn import SparseGPClassifier, SparseGPRegressor, predict_interval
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


def test_relevance_shows_the_importances_under_the_pipelines_names():
    model = make_pipeline(StandardScaler(), frozen("exact", RBF([50.0, 1.0]))).fit(FRAME, y)
    display = RelevanceDisplay.from_estimator(model)
    assert_array_equal(display.relevance, model[-1].feature_importances_)
    assert_allclose(display.bars_.datavalues, display.relevance[::-1])
    assert [t.get_text() for t in display.ax_.get_yticklabels()] == ["speed", "depth"]
    ax = plt.subplots()[1]
    assert display.plot(ax).figure_ is ax.figure


@pytest.fixture(scope="module")
def raw():
    """Text, dates and gaps, with names that are no valid formulas."""
    rng, n = np.random.default_rng(0), 90
    table = pd.DataFrame(
        {
            "$x_$": np.where(np.arange(n) % 9, rng.normal(size=n), np.nan),
            "band": rng.choice(["$5_$9", "$^$", None], n, p=[0.5, 0.3, 0.2]),
            "day": pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(np.arange(n), "D"),
            "wait": pd.to_timedelta(rng.integers(0, 99, n), "h"),
            "sold": rng.random(n) < 0.7,
        }
    )
    values = 3.0 * (table.band == "$^$") + np.arange(n) / 30 + rng.normal(0, 0.3, n)
    return table, values.rename("$y_$"), SparseGPRegressor(random_state=0).fit(table, values)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_slice_takes_text_dates_and_gaps(raw, library):
    table, values, model = raw
    given = (
        table
        if library == "pandas"
        else pytest.importorskip(library).DataFrame(
            table.astype(object).where(table.notna(), None).to_dict("list")
        )
    )
    typical = {
        name: table[name].quantile(0.5, interpolation="lower") for name in table.columns[[0, 2, 3]]
    }
    typical |= {"band": "$5_$9", "sold": True}

    def predicted(**moved):
        return model.predict(pd.DataFrame(typical | moved)[table.columns])

    at = {"day": "2020-03-01", "$x_$": None}
    levels = SliceDisplay.from_estimator(model, given, values, feature="band", at=at)
    assert levels.grid.tolist() == ["$5_$9", "$^$", None]
    assert_allclose(levels.prediction, predicted(band=levels.grid, **at))
    assert_array_equal(levels.rows[:, 0] == 1, table.band == "$^$")
    days = SliceDisplay.from_estimator(model, given, values, feature="day", at={"band": "$^$"})
    assert_array_equal(days.grid, table.day.dt.tz_convert(None))
    assert_allclose(days.prediction, predicted(day=table.day, band="$^$"))
    waits = SliceDisplay.from_estimator(model, given, feature="wait", grid=5)
    assert_allclose(waits.prediction, predicted(wait=pd.to_timedelta(waits.grid, "D")))
    assert waits.ax_.get_xlabel() == "wait (days)"
    sold = SliceDisplay.from_estimator(model, given, feature="sold")
    assert_allclose(sold.prediction, predicted(sold=[False, True]))
    with pytest.raises(ValueError, match="'day' holds dates"):
        SliceDisplay.from_estimator(model, given, at={"day": "soon"})


def test_a_slice_takes_an_array_of_objects_and_keeps_a_declared_order():
    sizes = pd.Categorical(np.resize(["S", "M", "L"], 61), ["S", "M", "L"], ordered=True)
    table, model = FRAME.assign(size=sizes), SparseGPRegressor(optimizer=None, random_state=0)
    declared = SliceDisplay.from_estimator(model.fit(table, y), table, feature="size")
    with pytest.raises(ValueError, match="no such level"):
        SliceDisplay.from_estimator(model, table, at={"size": "XL"})
    array = table.to_numpy()
    asked = SliceDisplay.from_estimator(model.fit(array, y), array, feature=2, grid=list("SML"))
    assert declared.grid.tolist() == asked.grid.tolist() == ["S", "M", "L"]
    assert_allclose(declared.prediction, asked.prediction)


def test_names_and_levels_are_plain_text(raw):
    table, values, model = raw
    blocks = BlocksDisplay.from_estimator(model, table)
    assert_array_equal(blocks.points[:, 0], table["$x_$"])
    for display, text in [
        (SliceDisplay.from_estimator(model, table, values, feature="band"), "$^$"),
        (SliceDisplay.from_estimator(model, table, values), "$y_$"),
        (RelevanceDisplay.from_estimator(model), "$x_$"),
        (blocks, "(missing)"),
    ]:
        display.figure_.draw_without_rendering()
        assert text in {artist.get_text() for artist in display.figure_.findobj(plt.Text)}


def test_an_exploding_band_leaves_the_picture():
    model = frozen("exact", 9 * RBF(2.0) + WhiteKernel(0.01))
    model = TransformedTargetRegressor(model, func=np.log, inverse_func=np.exp)
    values = np.exp(y)
    display = SliceDisplay.from_estimator(model.fit(X, values), X, values, grid=np.arange(-12, 12))
    bottom, top = display.ax_.get_ylim()
    assert bottom < values.min() < values.max() < top < 4 * values.max() < display.high.max() / 5


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_classifier_is_drawn_as_probabilities(n_classes):
    labels = np.array(list("abc"))[np.argsort(np.argsort(y)) * n_classes // 61]
    model = SparseGPClassifier(4 * RBF(), optimizer=None, block_size=20, n_inducing=7)
    model.fit(X, labels)
    display = SliceDisplay.from_estimator(model, X, labels, target=n_classes - 2, grid=9)
    line = np.column_stack([display.grid, np.full(9, np.median(X[:, 1]))])
    assert_allclose(display.prediction, model.predict_proba(line)[:, 1])
    assert_array_equal(display.rows[:, 1], labels == "b")
    assert display.ax_.get_ylabel() == "probability of b"
    mean, variance = (a.reshape(9, -1) for a in model.latent_mean_and_variance(line))
    drawn = norm.cdf(np.random.default_rng(0).normal(mean, variance**0.5, (20_000, *mean.shape)))
    drawn = drawn[..., 0] if n_classes == 2 else drawn[..., 1] / drawn.sum(axis=-1)
    assert_allclose([display.low, display.high], np.quantile(drawn, [0.025, 0.975], 0), atol=0.03)

    curve, found = CalibrationDisplay.from_estimator(model, X, labels), model.predict_proba(X)
    pair = (
        (labels == "b", found[:, 1])
        if n_classes == 2
        else (labels == model.predict(X), found.max(1))
    )
    assert_allclose(
        [curve.observed, curve.claimed], calibration_curve(*pair, n_bins=10, strategy="uniform")
    )
    assert np.bincount(BlocksDisplay.from_estimator(model).labels).max() <= 20
    assert_array_equal(RelevanceDisplay.from_estimator(model).relevance, model.feature_importances_)


def test_coverage_by_prediction_finds_intervals_that_are_right_only_on_average():
    mean = np.repeat([1.0, 10.0], 500)
    values = mean + np.random.default_rng(0).normal(0, 0.1 * mean)
    display = CalibrationDisplay.from_predictions(values, mean, 0.78, by_prediction=True, n_bins=2)
    inside = np.abs(values - mean) <= 0.78 * norm.ppf(0.95)
    assert_allclose(display.line_.get_xydata(), [[1, 1], [10, inside[500:].mean()]])
    assert abs(inside.mean() - 0.9) < 0.02


def test_honest_counts_lie_on_the_diagonal_despite_their_ties():
    rng, rows = np.random.default_rng(0), surface(2400)[0]
    counts = rng.poisson(np.exp(np.sin(rows[:, 0]) - 0.5))
    model = frozen("exact", RBF([1.5, 30.0]), likelihood="poisson").fit(rows[:400], counts[:400])
    display = CalibrationDisplay.from_estimator(model, rows[400:], counts[400:])
    assert np.abs(display.observed - display.claimed).max() < 0.04
    band = SliceDisplay.from_estimator(model, rows, counts)
    assert band.low.min() == 0
    assert not np.any(band.high % 1)


def test_a_picture_with_no_meaning_says_what_to_use():
    exact, compact = frozen("exact").fit(X, y), frozen("compact").fit(X, y)
    for draw, message in [
        (lambda: SliceDisplay.from_estimator(exact, X, feature="depth"), "no feature 'depth'"),
        (lambda: SliceDisplay.from_estimator(exact, X, target=1), "position below 1"),
        (lambda: SliceDisplay.from_estimator(exact, X, y[1:]), "inconsistent numbers"),
        (lambda: BlocksDisplay.from_estimator(compact, X), "no partitioner"),
        (lambda: BlocksDisplay.from_estimator(frozen("compact-blocks").fit(X, y)), "Pass X"),
        (lambda: BlocksDisplay.from_estimator(exact, features=[0]), "use SliceDisplay"),
        (lambda: RelevanceDisplay.from_estimator(exact, feature_names=["a"]), "each of 2"),
        (lambda: CalibrationDisplay.from_estimator(exact, X, y, n_bins=0), "n_bins"),
    ]:
        with pytest.raises(ValueError, match=message):
            draw()
    with pytest.raises(TypeError, match="needs a SparseGPRegressor"):
        RelevanceDisplay.from_estimator(BayesianRidge().fit(X, y))
    assert not plt.get_fignums()
