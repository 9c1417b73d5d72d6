"""leave_one_out, against refits without each observation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from sparse_gp_sklearn import SparseGPRegressor
from sparse_gp_sklearn._execution.numpy_backend import NUMPY
from sparse_gp_sklearn._prediction import leave_one_out as module
from sparse_gp_sklearn.partition import RandomPartitioner

from .support import KERNELS, block_labels, surface, truth
from .tools_support import REGIMES, TABLE_REGIMES, Z, frozen, table, table_model, two_targets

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
def test_a_replicate_leaves_the_others_of_its_row(regime):
    repeated = X[np.arange(40) % 17]
    check_against_refits(frozen(regime), repeated, y, [0, 20, 39])
    per_row = {"sample_weight": np.arange(40) % 5 > 0, "sample_noise": 0.1 * (np.arange(40) % 2)}
    check_against_refits(frozen(regime), repeated, y, range(8), **per_row)


@pytest.mark.parametrize("regime", ["exact", "compact"])
def test_a_count_in_a_table_of_outcomes_loses_one(regime):
    rows, outcomes = X[np.arange(40) // 2], np.arange(40.0) % 2
    check_against_refits(
        frozen(regime), rows, outcomes, range(6), sample_weight=1 + np.arange(40) % 3
    )


def test_a_weighted_or_copied_row_leaves_whole():
    weight, kernel, model = (
        1 + np.arange(40) % 3,
        KERNELS["ard"],
        frozen("exact", normalize_y=False),
    )
    mean, std = model.fit(X, y, 0.1 * weight).leave_one_out(X, y, 0.1 * weight)
    noise = kernel.k2.noise_level * weight.mean() / weight
    inverse = np.linalg.inv(kernel.k1(X) + np.diag(noise))
    assert_allclose(mean, y - inverse @ y / np.diag(inverse), atol=1e-8)
    assert_allclose(std**2, 1 / np.diag(inverse) - noise + kernel.k2.noise_level)
    copies = X.repeat(weight, axis=0), y.repeat(weight)
    assert_allclose(model.fit(*copies).leave_one_out(*copies)[0], mean.repeat(weight), atol=1e-8)


@pytest.mark.parametrize("regime", TABLE_REGIMES)
def test_rows_of_a_table_are_predicted_like_new_ones(regime):
    model, (rows, targets), (new, theirs) = table_model(regime), table(160), table(400, seed=5)
    mean, std = model.leave_one_out(rows, targets)
    assert_allclose(np.std(targets - mean), np.std(theirs - model.predict(new)), rtol=0.3)
    assert 0.75 < np.std((targets - mean) / std) < 1.25


@pytest.mark.parametrize("params", [{}, {"block_size": 1, "n_inducing": 30, "tol": 0.01}])
def test_outliers_and_gross_errors_stand_out_and_spoil_no_other_row(params):
    rows, targets = surface(160)
    clean, bad = truth(rows), [3, 50, 90, 155]
    targets[bad] += [-9999, 6, -6, 1e6]
    model = SparseGPRegressor(random_state=0, **params).partial_fit(rows[:150], targets[:150])
    mean, std = model.partial_fit(rows[150:], targets[150:]).leave_one_out(rows, targets)
    assert np.flatnonzero(np.abs(targets - mean) > 5 * std).tolist() == bad
    assert np.std(mean - clean) < 0.12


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
