"""The classification benchmark runs, at a tiny size and on data made here."""

import pytest

from . import test_benchmarks

data, load, run = test_benchmarks.data, test_benchmarks.load, test_benchmarks.run


@pytest.mark.parametrize(("table", "peer"), [("small", "sklearn"), ("large", "trees")])
def test_comparison(run, data, table, peer):
    options = ["--data", "crabs", "--methods", "ours", peer]
    records = run("classification", "--tiny", table, data, *options)
    assert [record["method"] for record in records[:2]] == ["ours", peer]
    assert float(records[0]["log_loss"]) < 0.3


def test_scaling(run):
    assert float(run("classification", "--tiny", "scaling")[0]["accuracy"]) > 0.6
