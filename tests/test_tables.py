"""Both estimators take a table as it is: text, categories, dates and gaps."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone, is_regressor
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.compose import make_column_transformer
from sklearn.gaussian_process.kernels import RBF
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sparse_gp_sklearn import SparseGPClassifier, SparseGPRegressor, predict_interval
from sparse_gp_sklearn.kernels import Columns

from .support import raw_table, surface

TABLE, _, y = raw_table(150)
QUERIES, TRUTH, NEW_TARGETS = raw_table(600, seed=1)
COMPACT = {"block_size": 1, "n_inducing": 24}


@pytest.fixture(scope="module", params=[SparseGPRegressor, SparseGPClassifier])
def model(request):
    """Fitted to the table."""
    return fit(request.param(tol=1e-3, random_state=0), TABLE)


def fit(model, X, targets=y, **params):
    return clone(model).set_params(**params).fit(X, targets if is_regressor(model) else targets > 0)


def moments(model, X):
    """The mean and the standard deviation: of y, or of a classifier's latent function."""
    if is_regressor(model):
        return np.array(model.predict(X, return_std=True))
    mean, variance = model.latent_mean_and_variance(X)
    return np.array([mean, np.sqrt(variance)])


def skill(model, X=QUERIES):
    return np.corrcoef(moments(model, X)[0], TRUTH)[0, 1]


FORMS = {
    "objects": lambda t: t.astype(object),
    "nullable": lambda t: t.convert_dtypes(),
    "floats": lambda t: t.astype({"size": "float32", "flag": float}),
    "numbers as text": lambda t: t.astype({"size": str}),
    "categories": lambda t: t.astype(
        {"shop": pd.CategoricalDtype([*sorted(set(t.shop))[::-1], "x"])}
    ),
    "markers": lambda t: t.assign(dose=[repr(v) if v == v else "n.a." for v in t.dose.tolist()]),
    "nanoseconds": lambda t: t.assign(when=t.when.dt.as_unit("ns")),
    "zone": lambda t: t.assign(when=t.when.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
    "arrow": lambda t: pytest.importorskip("pyarrow").table(t),
    "polars": lambda t: pytest.importorskip("polars").from_arrow(FORMS["arrow"](t)),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_another_form_of_the_table_gives_the_same_model(model, form):
    expected = moments(model, QUERIES[:30])
    assert_array_equal(moments(model, form(QUERIES[:30])), expected)
    assert_array_equal(moments(fit(model, form(TABLE)), QUERIES[:30]), expected)


def test_a_pickle_reads_the_table_as_its_model_did(model):
    assert skill(model) > 0.88
    assert_array_equal(moments(pickle.loads(pickle.dumps(model)), QUERIES), moments(model, QUERIES))


@pytest.mark.parametrize(
    ("column", "value"), [("shop", "new"), ("shop", None), ("size", np.nan), ("when", pd.NaT)]
)
def test_an_unseen_level_or_a_first_gap_gives_a_central_mean_and_more_doubt(model, column, value):
    known, unknown = moments(model, QUERIES), moments(model, QUERIES.assign(**{column: value}))
    assert abs(unknown[0].mean() - known[0].mean()) < 0.3 * known[0].std()
    assert np.corrcoef(unknown[0], known[0])[0, 1] > 0.6
    assert unknown[1].mean() > 1.1 * known[1].mean()


def test_rows_with_gaps_are_covered_as_well_as_others():
    (table, _, targets), (queries, _, new) = raw_table(800), raw_table(3000, seed=1)
    low, high = predict_interval(
        SparseGPRegressor(random_state=0).fit(table, targets), queries, coverage=0.9
    )
    covered, gaps = (low <= new) & (new <= high), queries.dose.isna()
    assert_allclose([covered[gaps].mean(), covered[~gaps].mean()], 0.9, atol=0.06)


def test_identifiers_and_empty_or_constant_columns_do_no_harm(model):
    def cluttered(table, prefix):
        names = [f"{prefix}{row}" for row in range(len(table))]
        return table.assign(id=names, empty=np.nan, blank=None, one=1, same="x")

    assert skill(fit(model, cluttered(TABLE, "a")), cluttered(QUERIES, "b")) > skill(model) - 0.02


def test_a_lone_column_of_a_thousand_levels_has_an_effect_for_each(model):
    rng = np.random.default_rng(0)
    effects, codes = rng.normal(size=1000), rng.integers(1000, size=4000)
    names = pd.DataFrame({"zip": [f"z{code}" for code in range(1000)]})
    fitted = fit(
        model,
        names.iloc[codes],
        effects[codes] + rng.normal(0, 0.5, 4000),
        n_inducing=8,
        block_size=64,
    )
    assert np.corrcoef(moments(fitted, names)[0], effects)[0, 1] > 0.75


@pytest.mark.parametrize("chosen", [["shop"], [2], [False, False, True, False, False]])
def test_categorical_features_makes_codes_what_text_is(model, chosen):
    codes = {"shop": {"east": 10, "north": 11, "south": 25, "west": 70}}
    table, queries = (t.assign(shop=t.shop.map(codes["shop"])) for t in (TABLE, QUERIES))
    fitted = fit(model, table, categorical_features=chosen)
    assert_array_equal(moments(fitted, queries), moments(model, QUERIES))


@pytest.mark.parametrize(
    ("params", "change", "message"),
    [
        ({}, {"dose": np.inf}, "infinity.*column 'dose'"),
        ({}, {"size": ["about 3", *map(str, range(149))]}, "column 'size'.*'about 3'"),
        ({"kernel": RBF()}, {}, "column 'shop' holds text"),
        ({"kernel": RBF()}, {"shop": 1}, "NaN.*column 'dose'"),
        ({"kernel": Columns(RBF(), "mass")}, {"shop": 1, "dose": 1}, "'mass'"),
        ({"categorical_features": ["store"]}, {}, "no column 'store'"),
    ],
)
def test_an_error_in_fit_names_the_column(model, params, change, message):
    with pytest.raises(ValueError, match=message):
        fit(model, TABLE.assign(**change), **params)


@pytest.mark.parametrize("change", [{"size": "big"}, {"when": 3}, {"dose": 1e160}])
def test_an_error_in_a_query_names_the_column(model, change):
    with pytest.raises(ValueError, match=f"column '{next(iter(change))}'"):
        model.predict(QUERIES.assign(**change))


@pytest.mark.parametrize(
    "params",
    [
        {},
        COMPACT,
        {"block_size": 30, "n_inducing": 9, "n_neighbors": 20},
        {"block_size": 30, "n_inducing": 9, "prediction": "block"},
    ],
)
@pytest.mark.parametrize("kernel", [None, RBF([1e-6, 1.0])])
def test_far_queries_get_finite_answers(model, params, kernel):
    X, targets = surface(80)
    fitted = fit(model, X * [1e-6, 1], targets, kernel=kernel, optimizer=None, **params)
    far = 10.0 ** np.array([12, 16, 30, 77, 100, 119])[:, None]
    assert np.isfinite(moments(fitted, np.vstack([far * [1, 0], far * [-1, 1]]))).all()


def test_pseudo_points_are_rows_in_the_users_terms_and_can_be_given_back(model):
    fitted = fit(model, TABLE, **COMPACT, optimize_inducing=False)
    points = pd.DataFrame(fitted.inducing_points_, columns=TABLE.columns)
    assert set(points.shop) == set(TABLE.shop)
    assert set(pd.to_datetime(points.when)) <= set(TABLE.when)
    for selector in (points, fitted.inducing_points_):
        again = fit(fitted, TABLE, selector=selector)
        assert_allclose(moments(again, QUERIES), moments(fitted, QUERIES), atol=1e-6)


@pytest.mark.parametrize(
    ("selector", "partitioner"),
    [
        ("greedy", "tree"),
        ("kmeans", "kmeans"),
        ("random", "inducing"),
        (KMeans(20), KMeans(4)),
        ("kmeans", AgglomerativeClustering(4)),
        ("greedy", "random"),
    ],
)
def test_every_part_takes_the_table(model, selector, partitioner):
    parts = {"selector": selector, "partitioner": partitioner, "prediction": "block"}
    assert skill(fit(model, TABLE, n_inducing=20, block_size=40, **parts)) > 0.8


def test_the_compact_regime_moves_only_what_can_move(model):
    fitted = fit(model, TABLE, **COMPACT)
    assert fitted.optimize_inducing_
    assert set(fitted.inducing_points_[:, 2]) <= set(TABLE.shop)
    assert skill(fitted) > 0.85


@pytest.mark.parametrize(
    "params", [{}, COMPACT | {"optimize_inducing": False}, {"block_size": 40, "n_inducing": 9}]
)
def test_pytorch_gives_the_same_model(model, params):
    pytest.importorskip("array_api_compat.torch")
    from .device_guard import DeviceGuard

    queries = QUERIES[:20].assign(shop=["new", "east"] * 10, size=[1, 2, 3, np.nan] * 5)
    with DeviceGuard():
        found = moments(fit(model, TABLE, device="cpu", optimizer=None, **params), queries)
    assert_allclose(found, moments(fit(model, TABLE, optimizer=None, **params), queries), atol=1e-4)


def test_columns_takes_names_when_nested_and_in_warm_starts(model):
    table, queries = (t[["when", "size", "flag"]] for t in (TABLE, QUERIES))
    named = 1.0 * Columns(
        Columns(RBF(9.0), "size") * Columns(RBF(99.0), ["when"]), ["size", "when"]
    )
    placed = 1.0 * Columns(Columns(RBF(9.0), 0) * Columns(RBF(99.0), [1]), [1, 0])
    fitted, expected = (fit(model, table, kernel=k, warm_start=True) for k in (named, placed))
    assert_array_equal(moments(fitted, queries), moments(expected, queries))
    targets = y if is_regressor(model) else y > 0
    fitted.set_params(optimizer=None).fit(table, targets)
    assert_allclose(moments(fitted, queries), moments(expected, queries), atol=1e-6)
    fitted.set_params(optimizer="fmin_l_bfgs_b").fit(table.iloc[:, ::-1], targets)
    assert skill(fitted, queries.iloc[:, ::-1]) > skill(expected, queries) - 0.02


def test_a_warm_start_takes_new_levels_and_gaps(model):
    first = (TABLE.shop != "east") & TABLE.dose.notna()
    warm = fit(model, TABLE[first], y[first], warm_start=True)
    assert skill(warm.fit(TABLE, y if is_regressor(model) else y > 0)) > 0.88
    seen, unseen = (moments(warm, QUERIES.assign(shop=name))[1] for name in ("east", "new"))
    assert seen.mean() < unseen.mean()


def test_a_pipeline_and_a_search_pass_the_table_on(model):
    scaler = make_column_transformer((StandardScaler(), ["size"]), remainder="passthrough")
    pipeline = make_pipeline(scaler, clone(model)).set_output(transform="pandas")
    grid = {f"{pipeline.steps[1][0]}__tol": [0.1, 0.01]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise")
    assert search.fit(TABLE, y if is_regressor(model) else y > 0).best_score_ > 0.7


def test_a_masked_cell_is_a_gap_and_a_masked_target_an_error(model):
    X = TABLE[["size", "dose"]].to_numpy()
    masked = np.ma.masked_values(np.nan_to_num(X, nan=-999), -999)
    assert_array_equal(moments(fit(model, masked), masked), moments(fit(model, X), X))
    with pytest.raises(ValueError, match="y contains NaN"):
        fit(model, X, np.ma.masked_greater(y, 1))


@pytest.mark.parametrize("dispatch", [False, True])
def test_tensors_on_the_cpu_are_arrays(model, dispatch, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    X, targets = surface(40)
    expected = moments(fit(model, X, targets), X)
    with config_context(array_api_dispatch=dispatch):
        rows = torch.tensor(X, requires_grad=True)
        assert_array_equal(moments(fit(model, rows, torch.tensor(targets)), rows), expected)
