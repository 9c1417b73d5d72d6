"""Each benchmark runs, at a tiny size and on data made here. An absent peer is skipped."""

import importlib
import re
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import mean_pinball_loss

from .support import surface

pd = pytest.importorskip("pandas")

ROOT = Path(__file__).parents[1]
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    X, y = surface(100)
    numbers = pd.DataFrame(X, columns=["a", "b"])
    dates = pd.date_range("2020-01-01", periods=100, freq="13D")
    raw = numbers.assign(kind=["u", "v", None, "v"] * 25, gappy=numbers.b.mask(y > 1), day=dates)
    tables = {
        "regression/kin40k": numbers.assign(y=y),
        "regression/sales": raw.assign(y=y),
        "regression/visits": raw.assign(y=10 + dates.day_of_week + 0.1 * X[:, 0]),
        "classification/crabs": numbers.assign(y=1 * (y > 0)),
        "classification/churn": raw.assign(y=np.where(y > 0, "yes", "no")),
    }
    folder = tmp_path_factory.mktemp("data")
    for name, table in tables.items():
        (folder / name).parent.mkdir(exist_ok=True)
        table.to_csv(folder / f"{name}.csv.gz", index=False)
    return folder


def parse(text):
    """The rows of each reStructuredText table, by heading."""
    tables = []
    for block in text.split("\n\n"):
        if block.startswith("="):
            rule, *lines = block.splitlines()
            spans = [slice(*found.span()) for found in re.finditer("=+", rule)]
            head, _, *body, _ = ([line[span].strip() for span in spans] for line in lines)
            tables.append([dict(zip(head, row, strict=True)) for row in body])
    return tables


def column(table, heading):
    return [row[heading] for row in table]


@pytest.fixture
def run(load, monkeypatch, capsys):
    """Run a script in this process, children included, and parse its tables."""

    def here(job, *args, **options):
        return job(*args)

    def run(script, *arguments):
        module = load(script)
        monkeypatch.setattr(module, "isolated", here, raising=False)
        monkeypatch.setattr(module, "child", lambda **options: nullcontext(here), raising=False)
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        module.main()
        text = capsys.readouterr().out
        assert not re.search(r"\b(nan|inf)\b", text)
        return parse(text)

    return run


@needs_linux
def test_a_child_imports_the_version_that_it_is_given(load, tmp_path):
    (tmp_path / "sparse_gp_sklearn").mkdir()
    (tmp_path / "sparse_gp_sklearn/__init__.py").write_text("print('noise'); VERSION = 'old'")
    jobs = "def version():\n import sparse_gp_sklearn as s\n return {'version': s.VERSION}\n"
    jobs += "def hang():\n import time\n time.sleep(60)\n"
    (tmp_path / "jobs.py").write_text(jobs)
    exec(compile(jobs, "jobs.py", "exec"), defined := {})
    isolated = load("harness").isolated
    record = isolated(defined["version"], source=str(tmp_path))
    assert record["version"] == "old"
    assert 1 < record["peak_mb"] < 1000
    with pytest.raises(TimeoutError):
        isolated(defined["hang"], source=str(tmp_path), limit=0.05)


def test_a_version_must_be_a_source_tree(run, capsys, tmp_path):
    with pytest.raises(SystemExit):
        run("speed", "--tiny", "--versions", tmp_path)
    assert "must hold the folder sparse_gp_sklearn" in capsys.readouterr().err


@pytest.mark.parametrize(("n", "count"), [(932, 5), (2930, 2), (4999, 2), (5000, 1)])
def test_folds_go_on_until_they_have_tested_enough_rows(load, n, count):
    folds = load("datasets").folds(n)
    assert [test[0] for _, test in folds] == list(range(count))
    assert all(sorted([*train, *test]) == list(range(n)) for train, test in folds)


def test_quantile_scores(load):
    scoring, y = load("scoring"), np.arange(100.0)
    quantiles = y[:, None] + np.linspace(-1, 1, 19)
    quantiles[:5] += 2  # the lowest fifth covers 75%
    found = scoring.quantile_scores(y, y, quantiles)
    pairs = zip(quantiles.T, scoring.LEVELS, strict=True)
    losses = [mean_pinball_loss(y, each, alpha=level) for each, level in pairs]
    assert found == pytest.approx({"quantile_loss": 2 * np.mean(losses) / y.std(), "miss": 0.15})
    assert scoring.quantile_scores(y, y, np.tile(y[:, None], 19))["miss"] == 0


def test_raw_tables_and_a_forecast(run, data):
    options = ["--methods", "ours", "--folds", 1, "--forecast", "visits"]
    sales, _, churn, years = run("tables", data, "--tables", "sales", "churn", *options)
    assert float(sales[0]["RMSE"]) < 0.5
    assert float(churn[0]["Log loss"]) < 0.6
    assert column(years, "Year") == ["2022", "2023"]


@pytest.mark.parametrize(("peer", "module"), [("catboost",) * 2, ("forest", "quantile_forest")])
def test_peers_on_raw_tables(run, data, peer, module):
    pytest.importorskip(module)
    found = run("tables", data, "--tables", "sales", "churn", "--methods", peer, "--folds", 1)
    assert float(found[0][0]["RMSE"]) < 0.9


def test_ratios_are_to_the_right_peer_and_their_mean_is_geometric(load):
    def records(table, ours):
        for method, value in {"ours": ours, "catboost": 1.0, "forest": 2.0}.items():
            figures = dict.fromkeys(["rmse", "quantile_loss", "miss", "fit", "predict"], value)
            yield {"table": table, "method": method, **figures}

    *_, mean, largest = load("tables").ratios([*records("a", 1.0), *records("b", 4.0)])
    assert list(mean.values())[1:] == pytest.approx([2, 1, 2, 2.5])
    assert list(largest.values())[1:] == [4, 2, 4, 4]


@pytest.mark.parametrize(("table", "loss"), [("kin40k", "RMSE"), ("crabs", "Log loss")])
def test_numeric_tables(run, data, table, loss):
    options = ["--methods", "ours", "sklearn", "--versions", f"old={ROOT}", "--splits", 1]
    each, totals = run("numeric", data, "--tables", table, *options)
    assert column(each, "Method") == column(totals, "Method") == ["ours", "sklearn", "old"]
    assert float(each[0][loss]) < 0.4
    assert each[2]["Our error / theirs"] == "1.000"


@pytest.mark.parametrize("peer", ["trees", "gpboost", "gpboost-sample", "svgp"])
def test_peers_on_numeric_tables(run, load, monkeypatch, data, peer):
    methods = load("methods")
    pytest.importorskip(methods.METHODS[peer].module)
    monkeypatch.setattr(methods, "SVGP_STEPS", 2)
    each, _ = run("numeric", data, "--tables", "kin40k", "crabs", "--methods", peer, "--splits", 1)
    assert all(float(row.get("RMSE") or row["Log loss"]) < 0.9 for row in each)


def test_speed(run, data):
    (rows,) = run("speed", "--tiny", "--map", data, "kin40k", "a", "b")
    assert column(rows, "Job") == ["map", "query", "wide", "wide", "classes", "rows", "rows"]
    (rows,) = run("speed", "--tiny", "--jobs", "query", "--versions", f"old={ROOT}")
    assert column(rows, "Version") == ["ours", "old"]


CASES = """
from types import SimpleNamespace
X, y = [[0.0], [1.0], [2.0]], [0.0, 1.0, 2.0]
case = SimpleNamespace(X_train=X, y_train=y, X_test=X, problems=lambda mean, std: ["too wide"])
CASES = {"hopeless": lambda seed: case}
"""
GROUPS = """
from sparse_gp_sklearn._search import settings
def few_points(rng):
    assert settings.INDUCING > 2
GROUPS = {"wanted": {"few_points": few_points}, "unwanted": {"broken": None}}
"""


def test_ablation(run, data, tmp_path):
    (tmp_path / "cases.py").write_text(CASES)
    (tmp_path / "groups.py").write_text(GROUPS)
    options = ["--tables", "kin40k", "--folds", 1, "--workers", 1]
    options += ["--cases", tmp_path / "cases.py", f"{tmp_path}/groups.py:wanted"]
    variant = ["_search.settings.INDUCING=2", "_search.starts.NOISE_SHARE=0.5"]
    variants, failures = run("ablation", data, *options, "--set", *variant)
    assert column(variants, "Changed") == ["0", "1"]
    assert column(failures, "Case") == ["hopeless", "hopeless", "few_points"]


def test_every_variant_names_attributes_that_exist(load):
    ablation = load("ablation")
    for overrides in ablation.VARIANTS.values():
        with ablation.overridden(overrides):
            pass
    with pytest.raises(AttributeError), ablation.overridden({"_search.fit.ABSENT": 0}):
        pass


def test_an_override_reaches_imported_copies_and_is_undone(load):
    import sparse_gp_sklearn._regressor as user

    before = user.MAX_RESULT_SIZE
    with load("overrides").overridden({"_validation.MAX_RESULT_SIZE": 7}):
        assert user.MAX_RESULT_SIZE == 7
    assert before == user.MAX_RESULT_SIZE


def test_a_peer_that_computes_something_else_stops_the_comparison(load):
    disagreement = load("libraries").disagreement
    assert disagreement([2.0, -4.0], [2.0, -4.00004], "peer") == pytest.approx(1e-5)
    for wrong in (-4.1, np.nan):
        with pytest.raises(SystemExit, match="peer computes"):
            disagreement([2.0, -4.0], [2.0, wrong], "peer")


def test_gradient(run):
    assert column(run("gradient", "--tiny")[0], "Model") == ["vfe", "fitc", "blocks"]


def test_prediction(run):
    assert {"sklearn", "local", "compact"} < set(column(run("prediction", "--tiny")[1], "Model"))


def test_small_fits(run):
    assert float(run("small_fits", "--tiny", "--kernels", "rbf")[0][0]["Nats gained"]) > -1


@needs_linux
def test_engines(run):
    (rows,) = run("engines", "memmap", "--size", 5e-5, "--inducing", 8)
    assert float(rows[0]["RMSE"]) < 1


def test_interfaces(run, load):
    # These calls start processes.
    (rows,) = run("interfaces", "--tiny", "--calls", "^(?!import|search/n_jobs-2)")
    assert len(rows) == len(load("interfaces").table()) - 3


def test_published_table(run, load, data):
    (rows,) = run("published", "--tiny", data, "table")
    assert column(rows, "Method") == list(load("published").TABLE)


def test_power_study(run, data, tmp_path):
    path = tmp_path / "powers.png"
    options = ["--data", "kin40k", "crabs", "--plot", path]
    _, wins = run("published", "--tiny", data, "powers", *options)
    assert column(wins, "Score") == ["rmse", "nlpd", "error", "log_loss"]
    assert path.stat().st_size > 1000


def test_tied_powers_share_a_win(load):
    values = np.array([[1.0, 2.0, 3.0], [5.0, 4.0, 4.0]])
    assert load("published").wins(values).tolist() == [0.5, 0.25, 0.25]
