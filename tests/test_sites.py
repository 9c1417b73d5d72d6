"""Cavities, sweeps, the energy and its gradient, against dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sparse_gp_sklearn._covariance import compile_kernel
from sparse_gp_sklearn._execution.chunks import Engine, Rows
from sparse_gp_sklearn._execution.numpy_backend import NUMPY
from sparse_gp_sklearn._execution.threads import Workers
from sparse_gp_sklearn._inference.cavities import cavities
from sparse_gp_sklearn._inference.objective import EXACT, condition
from sparse_gp_sklearn._inference.prior import Prior

from .oracle import Dense
from .support import KERNELS, block_labels, surface

X, LATENT = surface(30, noise=0.6)
Z = surface(6, seed=1)[0]


def prior_of(kernel, Z=Z, backend=NUMPY):
    return Prior.build(compile_kernel(kernel, np.ones(2)), backend.asarray(Z), moves=len(Z) > 0)


def chunked(y, blocks, weight=1.0, X=X, backend=NUMPY):
    n = len(X)
    rows = Rows(X, np.reshape(y, (n, -1)), weight * np.ones(n), *np.zeros((3, n)))
    return Engine(backend, Workers()).chunks(rows, block_labels(blocks, n), len(Z), held=3)


@pytest.mark.parametrize("blocks", ["rows", "ragged", "one"])
@pytest.mark.parametrize("points", [0, len(Z)])
def test_gaussian_cavities_are_leave_one_out_predictions(points, blocks):
    kernel, y, labels = KERNELS["ard"], np.c_[LATENT, X[:, 0]], block_labels(blocks, len(X))
    data = chunked(y, blocks)
    mean, variance = cavities(condition(prior_of(kernel, Z[:points]), EXACT, data), EXACT, data)
    C = Dense(kernel, X, y, Z, labels, 1.0).C
    inverse = np.linalg.inv(C if points else kernel(X) * np.equal.outer(labels, labels))
    assert_allclose(mean, y - inverse @ y / np.diag(inverse)[:, None], atol=1e-9)
    assert_allclose(variance + 0.2, 1 / np.diag(inverse))
