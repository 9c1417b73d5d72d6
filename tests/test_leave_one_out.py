"""leave_one_out, against refits without each observation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from sparse_gp_sklearn._execution.numpy_backend import NUMPY
from sparse_gp_sklearn._prediction import leave_one_out as module
from sparse_gp_sklearn.partition import RandomPartitioner

from .support import KERNELS, block_labels, surface
from .tools_support import REGIMES, Z, frozen, two_targets

X, y = surface(40)


def check_against_refits(model, X, y, rows, **per_row):
    model.set_params(normalize_y=False)
    mean, std = model.fit(X, y, **per_row).leave_one_out(X, y, **per_row)
    for i in rows:
        weight = np.array(per_row.get("sample_weight", np.ones(len(X))), dtype=float)
        weight[i] = max(weight[i] - 1, 0)
        refit = clone(model).fit(X, y, **per_row | {"sample_weight": weight})
        expected_mean, expected_std = refit.predict(X[i : i + 1], return_std=True)
        known = per_row["sample_noise"][i] if "sample_noise" in per_row else 0
        assert_allclose(mean[i], expected_mean[0], atol=1e-8)
        assert_allclose(std[i] ** 2, expected_std[0] ** 2 + known, atol=1e-8)


@pytest.mark.parametrize("power", [0, 0.5, 1])
def test_the_compact_regime_equals_refits(power):
    check_against_refits(frozen("compact", power=power), X, two_targets(X, y) / 50, range(0, 40, 7))


@pytest.mark.parametrize("power", [0, 0.6, 1])
@pytest.mark.parametrize("regime", ["compact-blocks", "block", "neighbors"])
def test_blocks_and_neighbours_equal_refits(regime, power, monkeypatch):
    monkeypatch.setattr(NUMPY, "chunk_elements", 300)
    monkeypatch.setattr(module, "_GROUP_CHUNKS", 2)
    # The blocks lie apart, so a row's nearest neighbour is in its block.
    labels = block_labels("ragged", 40).clip(2, 4)
    apart = X + 4.0 * (labels[:, None] - 3) * (regime == "block")
    check_against_refits(frozen(regime, power=power), apart, y, [0, 11, 39], blocks=labels)


def test_a_row_outside_its_own_set_equals_a_refit():
    same, values = np.vstack([X, X[:1]]), np.append(y, 2.0)
    labels = np.append(X[:, 0] > X[0, 0] + 0.5, True)
    model = frozen("block", normalize_y=False).fit(same, values, blocks=labels)
    found = np.array(model.leave_one_out(same, values, blocks=labels))[:, -1:]
    assert_allclose(found, model.fit(X, y, blocks=labels[:-1]).predict(X[:1], True), atol=1e-8)


def test_the_exact_gp_equals_refits_of_scikit_learn_in_the_units_of_y():
    targets, kernel = two_targets(X, y), KERNELS["white-inside"]
    mean, std = frozen("exact", kernel).fit(X, targets).leave_one_out(X, targets)
    shift, scale = targets.mean(axis=0), targets.std(axis=0)
    for i in range(0, 40, 5):
        others = np.arange(40) != i
        exact = GaussianProcessRegressor(kernel, optimizer=None)
        exact.fit(X[others], (targets[others] - shift) / scale)
        found = [(mean[i] - shift) / scale, std[i] / scale]
        assert_allclose(found, np.array(exact.predict(X[i : i + 1], True))[:, 0], atol=1e-8)


@pytest.mark.parametrize("regime", ["exact", "compact"])
def test_a_repeated_or_weighted_row_loses_one_count(regime):
    repeated, values = X[np.arange(40) % 17], y
    weight = np.resize([1, 0, 3, 0.4, 1.5], 40)
    noise = 0.1 * (np.arange(40) % 2)
    check_against_refits(frozen(regime), repeated, values, [0, 20, 39])
    per_row = {"sample_weight": weight, "sample_noise": noise}
    check_against_refits(frozen(regime), repeated, values, range(8), **per_row)


def test_no_noise_costs_no_precision():
    model = frozen("exact", RBF(0.3), noise_variance=0.0)
    check_against_refits(model, X, y, range(4))


@pytest.mark.parametrize("regime", REGIMES)
def test_rows_may_come_in_any_order_and_after_an_update(regime):
    order = np.random.default_rng(0).permutation(40)
    model = frozen(regime).fit(X[:36], y[:36]).partial_fit(X[36:], y[36:])
    found = np.array(model.leave_one_out(X, y))
    assert_allclose(model.leave_one_out(X[order], y[order]), found[:, order], atol=1e-10)
    if model.prediction_ != "inducing":
        assert_allclose(model.leave_one_out(X[:3], y[:3]), found[:, :3], atol=1e-10)


def test_random_blocks_of_a_compact_model_are_found_again():
    model = frozen("compact-blocks", partitioner=RandomPartitioner(8), power=1).fit(X, y)
    labels = model.partitioner_.transform(X / [0.8, 1.4])
    given = frozen("compact-blocks", power=1, selector=Z).fit(X, y, blocks=labels)
    assert_allclose(model.leave_one_out(X, y), given.leave_one_out(X, y, blocks=labels))
    with pytest.raises(ValueError, match="fitted with blocks"):
        given.leave_one_out(X, y)


@pytest.mark.parametrize("regime", ["exact", "compact", "neighbors"])
def test_other_rows_are_refused(regime):
    model = frozen(regime).fit(X, y)
    for arguments in ((X + 0.1, y), (X, y[::-1]), (X, y, None, 0.5)):
        with pytest.raises(ValueError, match="not the rows that the model was fitted on"):
            model.leave_one_out(*arguments)
    with pytest.raises(ValueError, match="1 target"):
        model.leave_one_out(X, two_targets(X, y))
