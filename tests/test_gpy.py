"""VFE, Power EP and FITC agree with GPy, whose values reference/make_gpy.py stored."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

from sparse_gp_sklearn import SparseGPRegressor

GIVEN, *CASES = json.loads((Path(__file__).parent / "reference" / "gpy.json").read_text())

pytestmark = pytest.mark.parametrize("case", CASES, ids=lambda c: f"{c['power']}-{c['nu']}")


def fit(case, optimizer=None):
    signal = GIVEN["variance"] * Matern(GIVEN["length_scale"], nu=float(case["nu"]))
    return SparseGPRegressor(
        signal + WhiteKernel(GIVEN["noise"]),
        selector=np.array(GIVEN["Z"]),
        block_size=1,
        power=case["power"],
        normalize_y=False,
        optimizer=optimizer,
    ).fit(GIVEN["X"], GIVEN["y"])


def test_objective(case):
    assert_allclose(fit(case).log_marginal_likelihood_value_, case["objective"], rtol=1e-9)


def test_predictions(case):
    model, queries = fit(case), GIVEN["queries"]
    mean, covariance = model.predict(queries, return_cov=True, include_noise=False)
    assert_allclose(mean, case["mean"], atol=1e-8)
    assert_allclose(covariance, case["latent_covariance"], atol=1e-8)
    std = model.predict(queries, return_std=True)[1]
    assert_allclose(std**2, case["noisy_variance"], atol=1e-8)


def test_gradient(case):
    gradients = []

    def optimizer(f, x0, bounds):
        loss, gradient = f(x0)
        gradients.append(-gradient)
        return x0, loss

    fit(case, optimizer)
    expected = np.append(case["log_parameter_gradient"], case["Z_gradient"])
    assert_allclose(gradients, [expected], rtol=1e-7, atol=1e-7)
