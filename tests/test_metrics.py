"""Metrics, scorers, quantiles and intervals, against scipy.stats and quadrature."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import BayesianRidge, Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PowerTransformer, QuantileTransformer, StandardScaler

from sparse_gp_sklearn import SparseGPRegressor, predict_interval, predict_quantiles
from sparse_gp_sklearn.metrics import (
    crps,
    interval_coverage,
    log_density_scorer,
    log_predictive_density,
    neg_crps_scorer,
)

from .support import surface
from .tools_support import frozen, two_targets

X, y = surface(60, noise=0.3)
X_NEW, Y_NEW = surface(6, seed=3, noise=0.5)
SCORING = {"density": log_density_scorer, "crps": neg_crps_scorer}
METRICS = [log_predictive_density, crps, interval_coverage]


def slow_crps(distribution, value):
    low, high = distribution.ppf([1e-12, 1 - 1e-12])
    below = integrate.quad(lambda t: distribution.cdf(t) ** 2, min(low, value), value)[0]
    return below + integrate.quad(lambda t: distribution.sf(t) ** 2, value, max(high, value))[0]


def logged(regressor):
    return TransformedTargetRegressor(regressor, func=np.log, inverse_func=np.exp)


@settings(max_examples=8, deadline=None, derandomize=True, database=None)
@given(st.floats(-5, 5), st.floats(-5, 5), st.floats(0.2, 5), st.floats(0.01, 0.99))
def test_metrics_match_their_definitions(value, mean, std, coverage):
    normal, arguments = stats.norm(mean, std), ([value], [mean], [std])
    low, high = normal.interval(coverage)
    assert_allclose(log_predictive_density(*arguments), normal.logpdf(value))
    assert_allclose(crps(*arguments), slow_crps(normal, value), rtol=1e-6)
    assert interval_coverage(*arguments, coverage) == (low <= value <= high)


@pytest.mark.parametrize("metric", METRICS)
def test_metrics_are_weighted_means_over_rows_and_targets(metric):
    values, mean, std = np.random.default_rng(0).uniform(0.1, 2, (3, 20, 2))
    counts = np.arange(20) % 3
    each = [metric(*(np.repeat(a[:, t], counts) for a in (values, mean, std))) for t in (0, 1)]
    assert_allclose(metric(values, mean, std, sample_weight=counts), np.mean(each))
    assert metric(values[:, :1], mean[:, 0], 2) == metric(values[:, 0], mean[:, 0], [2] * 20)


def test_a_std_of_zero_gives_the_absolute_error_and_no_density():
    assert crps([1, 2], [1, 5], 0) == 1.5
    with pytest.raises(ValueError, match="no density"):
        log_predictive_density([1, 2], [1, 5], 0)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [1, 2, 3], 1), "mean has shape"),
        (([1, 2], [1, 2], np.eye(2)), "std has shape"),
        (([1, 2], [1, 2], [1, -1]), "Negative values in std"),
        (([1, np.nan], [1, 2], 1), "y_true contains NaN"),
    ],
)
def test_metrics_refuse_bad_arrays(metric, arguments, message):
    with pytest.raises(ValueError, match=message):
        metric(*arguments)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("regime", ["compact", "neighbors"])
def test_scorers_serve_cross_validation_of_a_pipeline(regime, routing):
    model, targets = make_pipeline(StandardScaler(), frozen(regime)), two_targets(X, y)
    with sklearn.config_context(enable_metadata_routing=routing):
        found = cross_validate(model, X, targets, scoring=SCORING, cv=2, error_score="raise")
    prediction = model.fit(X[30:], targets[30:]).predict(X[:30], return_std=True)
    assert_allclose(found["test_density"][0], log_predictive_density(targets[:30], *prediction))
    assert_allclose(found["test_crps"][0], -crps(targets[:30], *prediction))


@pytest.mark.parametrize("routing", [False, True])
def test_a_search_weighs_the_scores(routing):
    weight, grid = 1.0 + np.arange(60) % 4, {"power": [1.0]}
    model = frozen("exact").fit(X[30:], y[30:], weight[30:])
    expected = -crps(y[:30], *model.predict(X[:30], True), sample_weight=weight[:30])
    search = GridSearchCV(frozen("exact"), grid, scoring=SCORING, refit=False, cv=KFold(2))
    with sklearn.config_context(enable_metadata_routing=routing):
        if routing:
            search.estimator.set_fit_request(sample_weight=True)
            search.scoring = {"crps": neg_crps_scorer.set_score_request(sample_weight=True)}
        search = pickle.loads(pickle.dumps(search)).fit(X, y, sample_weight=weight)
    assert_allclose(search.cv_results_["split0_test_crps"], expected)


def test_a_log_target_is_scored_as_a_log_normal():
    model, values = logged(frozen("exact")).fit(X, np.exp(y)), np.exp(Y_NEW)
    mean, std = model.regressor_.predict(X_NEW, return_std=True)
    density = stats.lognorm(std, scale=np.exp(mean)).logpdf(values).mean()
    losses = [
        slow_crps(stats.lognorm(s, scale=np.exp(m)), v)
        for m, s, v in zip(mean[:2], std, values, strict=False)
    ]
    assert_allclose(log_density_scorer(model, X_NEW, values), density, rtol=1e-7)
    assert_allclose(neg_crps_scorer(model, X_NEW[:2], values[:2]), -np.mean(losses), rtol=1e-5)


@pytest.mark.parametrize("scorer", SCORING.values())
def test_a_decreasing_linear_transform_changes_no_score(scorer):
    flipped = TransformedTargetRegressor(
        frozen("exact"), func=lambda t: -3 * t, inverse_func=lambda t: t / -3
    )
    models = [m.fit(X, two_targets(X, y)) for m in (flipped, frozen("exact"))]
    assert_allclose(*(scorer(m, X_NEW, two_targets(X_NEW, 9 * Y_NEW)) for m in models), rtol=1e-6)
    assert_allclose(*(predict_interval(m, X_NEW) for m in models))


@pytest.mark.parametrize(
    "transformer",
    [
        PowerTransformer("box-cox"),
        QuantileTransformer(n_quantiles=20, output_distribution="normal"),
    ],
)
def test_transforms_with_a_bounded_range_give_ordered_intervals(transformer):
    skewed = 1 / (y - y.min() + 0.1)
    model = TransformedTargetRegressor(frozen("exact"), transformer=transformer).fit(X, skewed)
    low, high = predict_interval(model, np.vstack([X, [50, 50]]), 0.999999)
    assert np.all((low >= 0) & (low < high))
    assert np.isfinite([scorer(model, X, skewed) for scorer in SCORING.values()]).all()


def test_intervals_see_through_any_nesting():
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(name="x")
    inner = logged(make_pipeline("passthrough", make_pipeline(frozen("exact"))))
    search = GridSearchCV(inner, {"check_inverse": [True]}, scoring=log_density_scorer, cv=2)
    keep = make_column_transformer(("passthrough", ["a", "b"]))
    outer = TransformedTargetRegressor(
        make_pipeline(keep, search), func=lambda t: t / 10, inverse_func=lambda t: t * 10
    )
    outer.fit(frame, 10 * np.exp(y))
    mean, std = frozen("exact").fit(X, y).predict(X, return_std=True)
    expected = stats.lognorm(std, scale=10 * np.exp(mean)).interval(0.8)
    assert_allclose(predict_interval(FrozenEstimator(outer), frame, 0.8), expected)


def test_intervals_pass_arguments_on_and_suit_other_regressors():
    for model, params in ((frozen("compact"), {"include_noise": False}), (BayesianRidge(), {})):
        mean, std = model.fit(X, y).predict(X_NEW, return_std=True, **params)
        assert_allclose(
            predict_interval(model, X_NEW, **params), stats.norm(mean, std).interval(0.95)
        )


def test_intervals_say_what_they_need():
    with pytest.raises(NotFittedError):
        predict_interval(make_pipeline(frozen("exact")), X)
    with pytest.raises(TypeError, match="Ridge gives no error bars"):
        predict_interval(make_pipeline(Ridge()).fit(X, y), X)
    with pytest.raises(ValueError, match="refit=True"):
        predict_interval(GridSearchCV(Ridge(), {}, refit=False).fit(X, y), X)
    for coverage in (0, 1, 95, "0.9", np.nan):
        with pytest.raises(ValueError, match="between 0 and 1"):
            predict_interval(frozen("exact"), X, coverage)
    mixed = TransformedTargetRegressor(frozen("exact"), transformer=PCA())
    with pytest.raises(ValueError, match="mixes the targets"):
        predict_interval(mixed.fit(X, two_targets(X, y)), X)


@pytest.mark.parametrize("several", [False, True])
def test_quantiles_follow_the_order_of_their_levels(several):
    levels = np.array([0.9, 0.1, 0.5, 0.1])
    model = frozen("exact").fit(X, two_targets(X, y) if several else y)
    for include_noise in (True, False):
        normal = stats.norm(*model.predict(X_NEW, return_std=True, include_noise=include_noise))
        expected = np.stack([normal.ppf(level) for level in levels], axis=1)
        assert_allclose(predict_quantiles(model, X_NEW, levels, include_noise), expected)


def test_quantiles_say_what_they_need():
    model = BayesianRidge().fit(X, y)
    for levels in ([], [0.0, 0.5], [5, 95], [[0.5]], ["0.5"], [np.nan], None):
        with pytest.raises(ValueError, match="between 0 and 1"):
            predict_quantiles(model, X, levels)
    with pytest.raises(TypeError, match="cannot leave out its noise"):
        predict_quantiles(model, X, [0.5], include_noise=False)


def test_a_falling_transform_mirrors_a_skewed_distribution():
    model, counts = frozen("exact", likelihood="poisson"), np.round(np.exp(y))
    flipped = TransformedTargetRegressor(
        model, func=lambda t: -10 * t, inverse_func=lambda t: t / -10
    ).fit(X, counts / -10)
    model.fit(X, counts)
    expected = predict_quantiles(model, X, [0.95, 0.7, 0.5]) / -10
    assert_allclose(predict_quantiles(flipped, X, [0.05, 0.3, 0.5]), expected)
    assert_allclose(
        *(log_density_scorer(m, X, t) for m, t in [(flipped, counts / -10), (model, counts)])
    )
    assert_allclose(
        10 * neg_crps_scorer(flipped, X, counts / -10), neg_crps_scorer(model, X, counts)
    )


@pytest.mark.parametrize("scorer", SCORING.values())
def test_scorers_skip_the_gaps_among_several_targets(scorer):
    targets = np.exp(np.column_stack([y, -y]))
    model, single = logged(frozen("exact")).fit(X, targets), logged(frozen("exact"))
    first = scorer(single.fit(X, targets[:, 0]), X[20:], targets[20:, 0])
    second = scorer(single.fit(X, targets[:, 1]), X[:50], targets[:50, 1])
    targets[:20, 0] = targets[50:, 1] = np.nan
    assert_allclose(scorer(model, X, targets), (40 * first + 50 * second) / 90)
    with pytest.raises(ValueError, match="every target is NaN"):
        scorer(model, X, targets * np.nan)
    with pytest.raises(ValueError, match="y_true contains NaN"):
        scorer(single, X, targets[:, 0])
    with pytest.raises(ValueError, match="Give the 2 that are predicted"):
        scorer(model, X, np.exp(y))


def test_a_memory_map_is_read_in_slices(tmp_path, monkeypatch):
    monkeypatch.setattr("sparse_gp_sklearn._nesting.PARTITION_ROWS", 1000)
    rows, values = surface(40_000, seed=2)
    np.save(tmp_path / "X.npy", rows)
    mapped, model = np.load(tmp_path / "X.npy", mmap_mode="r"), frozen("compact").fit(X, y)
    normal = stats.norm(*model.predict(rows, return_std=True))
    assert_allclose(predict_quantiles(model, mapped, [0.3])[:, 0], normal.ppf(0.3))
    tracemalloc.start()
    score = log_density_scorer(model, mapped, values)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(score, normal.logpdf(values).mean())
    assert peak < 2 * rows.nbytes


def test_dask_gives_lazy_quantiles_and_scores_paired_rows():
    dd = pytest.importorskip("dask.dataframe")
    table = pd.DataFrame(X, columns=["a", "b"]).assign(y=np.exp(y), w=np.arange(60) % 3)
    model = SparseGPRegressor(random_state=0).fit(table[["a", "b"]], table.y)
    table["row"] = np.arange(60)
    frame = dd.from_pandas(table, npartitions=4)
    frame, table = (t[t.row >= 20] for t in (frame, table))  # the first partition is empty
    lazy = predict_quantiles(model, frame[["a", "b"]], [0.1, 0.6])
    assert_allclose(lazy.compute(), predict_quantiles(model, table[["a", "b"]], [0.1, 0.6]))
    assert_allclose(*(predict_interval(model, t[["a", "b"]]) for t in (frame, table)))
    for scorer in SCORING.values():
        scores = (scorer(model, t[["a", "b"]], t.y, t.w) for t in (frame.shuffle("b"), table))
        assert_allclose(*scores)
        assert_allclose(*(scorer(model, table[["a", "b"]], t.y) for t in (frame, table)))
