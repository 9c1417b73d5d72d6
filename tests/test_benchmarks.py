"""Each benchmark runs, at a tiny size, with no peers and on data made here."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pytest

from .support import surface

FOLDER = Path(__file__).parents[1] / "benchmarks"


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return importlib.import_module


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    (folder / "all").mkdir()
    X, y = surface(150)
    for name, target in {"kin40k": y, "yacht": y, "crabs": y > 0}.items():
        table = np.column_stack([X, target])
        np.savetxt(folder / "all" / f"{name}.csv.gz", table, delimiter=",", header="a,b,y")
    return folder


@pytest.fixture
def run(load, monkeypatch, capsys):
    """Run a script in this process, children included, and parse the lines that it prints."""

    def run(script, *arguments):
        module = load(script)
        monkeypatch.setattr(module, "isolated", lambda job, *args: job(*args), raising=False)
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        module.main()
        lines = capsys.readouterr().out.splitlines()
        assert lines
        assert not any("=nan" in line or "=inf" in line for line in lines)
        return [dict(cell.split("=") for cell in line.split()) for line in lines]

    return run


needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")


@needs_linux
def test_a_child_process_reports_its_result_and_memory(load):
    record = load("harness").isolated(load("gradient").gemm_rate, 50)
    assert record["gflops"] > 0
    assert 5 < record["peak_mb"] < 1000


def test_a_peer_that_computes_something_else_stops_the_comparison(load):
    disagreement = load("libraries").disagreement
    assert disagreement([2.0, -4.0], [2.0, -4.00004], "peer") == pytest.approx(1e-5)
    for wrong in (-4.1, np.nan):
        with pytest.raises(SystemExit, match="peer computes"):
            disagreement([2.0, -4.0], [2.0, wrong], "peer")


def test_gradient(run):
    assert [r["model"] for r in run("gradient", "--tiny")[1:]] == ["vfe", "fitc", "blocks"]


def test_prediction(run):
    assert {"sklearn", "local", "compact"} < {r.get("model") for r in run("prediction", "--tiny")}


@needs_linux
def test_scaling(run):
    assert float(run("scaling", "--tiny")[-1]["scratch_mb"]) < 300


def test_end_to_end(run, data):
    records = run("end_to_end", data, "--data", "yacht", "--methods", "ours")
    assert float(records[0]["rmse"]) < 0.3


def test_small_fits(run):
    assert float(run("small_fits", "--tiny", "--kernels", "rbf")[0]["nats_gained"]) > -1


def test_small_sets(run, data):
    records = run("small_sets", data, "--tiny", "--data", "yacht")
    assert [r["method"] for r in records] == ["sklearn", "ours"]
    assert all(float(r["rmse"]) < 0.5 for r in records)


def test_interfaces(run, load):
    # These rows start processes.
    records = run("interfaces", "--tiny", "--rows", "^(?!import|search/n_jobs-2)")
    assert len(records) == len(load("interfaces").table()) - 3


def test_published_table(run, load, data):
    records = run("published", "--tiny", data, "table")
    assert [r["method"] for r in records] == list(load("published").TABLE)


def test_power_study(run, data, tmp_path):
    path = tmp_path / "powers.png"
    records = run("published", "--tiny", data, "powers", "--data", "yacht", "crabs", "--plot", path)
    assert [r["wins"] for r in records if "wins" in r] == ["rmse", "nlpd", "error", "log_loss"]
    assert path.stat().st_size > 1000


def test_tied_powers_share_a_win(load):
    values = np.array([[1.0, 2.0, 3.0], [5.0, 4.0, 4.0]])
    assert load("published").wins(values).tolist() == [0.5, 0.25, 0.25]
