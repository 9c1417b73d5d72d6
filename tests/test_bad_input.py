"""Bad input gets a clear error, and a failed or interrupted fit leaves everything as it was."""

import _thread
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.gaussian_process import kernels as sk
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_info

from sparse_gp_sklearn import SparseGPRegressor

from .support import Cauchy, surface

X, y = surface(60)
ONES = np.ones(60)


def spoilt(array, value):
    array = array.astype(type(value))
    array.flat[7] = value
    return array


class Indefinite(Cauchy):
    def __call__(self, X, Y=None, eval_gradient=False):
        result = super().__call__(X, Y, eval_gradient)
        return (-1e6 * result[0], -1e6 * result[1]) if eval_gradient else -1e6 * result

    def diag(self, X):
        return np.full(len(X), -1e6)


@pytest.mark.parametrize(
    ("params", "arguments", "message"),
    [
        ({"kernel": sk.RBF()}, {"X": spoilt(X, np.nan)}, "X contains NaN"),
        ({}, {"X": spoilt(X, np.inf)}, "X contains infinity"),
        ({}, {"y": spoilt(y, np.nan)}, "y contains NaN"),
        ({"likelihood": "laplace"}, {}, "likelihood must be"),
        ({"likelihood": "poisson"}, {}, "Poisson likelihood needs"),
        ({"likelihood": "student_t", "noise_variance": 1}, {}, "need Gaussian noise"),
        ({"categorical_features": ["age"]}, {}, "no column 'age'"),
        ({}, {"y": spoilt(y, np.inf)}, "y contains infinity"),
        ({}, {"y": y[:-1]}, "inconsistent numbers"),
        ({}, {"y": 1e200 * y}, "overflows"),
        ({}, {"sample_weight": spoilt(ONES, -1.0)}, "Negative values in sample_weight"),
        ({}, {"sample_weight": spoilt(ONES, np.nan)}, "sample_weight contains NaN"),
        ({}, {"sample_weight": 0 * ONES}, "weight is zero"),
        ({}, {"sample_noise": -0.1}, "Negative values in sample_noise"),
        ({}, {"sample_noise": ONES[:5]}, "sample_noise has shape"),
        ({}, {"blocks": ONES[:5]}, "blocks has shape"),
        ({}, {"blocks": spoilt(ONES, np.nan)}, "none missing"),
        ({}, {"blocks": ["a"] * 59 + [None]}, "none missing"),
        ({"power": 1.5}, {}, "power must be a number from 0 to 1"),
        ({"objective": "vfe"}, {}, "objective must be 'pep'"),
        ({"objective": "tight", "power": 0.5}, {}, "needs power=0"),
        ({"prediction": "nearest"}, {}, "prediction must be"),
        ({"selector": "best"}, {}, "selector must be"),
        ({"selector": np.zeros((3, 5))}, {}, "have 5 columns"),
        ({"selector": spoilt(X[:5], np.nan), "kernel": sk.RBF()}, {}, "selector.*NaN"),
        ({"selector": StandardScaler()}, {}, "no inducing_points_"),
        ({"partitioner": StandardScaler()}, {}, "no labels_"),
        ({"partitioner": ONES}, {}, "partitioner must be"),
        ({"n_inducing": 0}, {}, "n_inducing must be"),
        ({"block_size": 2.5}, {}, "block_size must be"),
        ({"n_neighbors": -1}, {}, "n_neighbors must be"),
        ({"noise_variance": -1}, {}, "noise_variance must be"),
        ({"noise_variance": 1, "kernel": sk.RBF() + sk.WhiteKernel()}, {}, "Remove the WhiteK"),
        ({"normalize_y": "yes"}, {}, "normalize_y must be"),
        ({"optimizer": "adam"}, {}, "optimizer must be"),
        ({"optimizer": lambda f, x0, bounds: x0}, {}, "optimizer must return"),
        ({"max_iter": 0}, {}, "max_iter must be"),
        ({"n_jobs": 0}, {}, "n_jobs must be"),
        ({"kernel": "rbf"}, {}, "kernel must be an instance"),
        ({"kernel": sk.RBF}, {}, "kernel must be an instance"),
        ({"kernel": sk.RBF([1, 2, 3])}, {}, "has 3 entries"),
        ({"kernel": sk.RBF(-1)}, {}, "must be positive"),
        ({"kernel": sk.RBF(1, (5, 2))}, {}, "lower one first"),
        ({"kernel": sk.RBF() ** -1}, {}, "exponent"),
        ({"kernel": sk.ExpSineSquared()}, {}, "ExpSineSquared is not positive definite"),
        ({"kernel": sk.CompoundKernel([sk.RBF()])}, {}, "CompoundKernel"),
        ({"kernel": Indefinite()}, {}, "not positive semi-definite"),
    ],
)
def test_a_bad_fit_names_its_cause_and_keeps_the_model(params, arguments, message):
    frame = pd.DataFrame(X[:, :1], columns=["a"])
    model = SparseGPRegressor(optimizer=None).fit(frame, y)
    before, settings = model.predict(frame), model.get_params()
    with pytest.raises((ValueError, TypeError), match=message):
        model.set_params(optimizer="fmin_l_bfgs_b").set_params(**params).fit(
            **{"X": X, "y": y} | arguments
        )
    assert_array_equal(model.set_params(**settings).predict(frame), before)


def test_std_and_covariance_cannot_both_be_asked_for():
    with pytest.raises(ValueError, match="At most one"):
        SparseGPRegressor(optimizer=None).fit(X, y).predict(X, return_std=True, return_cov=True)


BIG = surface(30_000)


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.set_params(block_size=20_000).fit(*BIG),
        lambda model: model.set_params(n_inducing=20_000).fit(*BIG),
        lambda model: model.set_params(selector=BIG[0]).fit(X, y),
        lambda model: model.set_params(n_neighbors=20_000).fit(*BIG),
        lambda model: model.fit(*BIG, blocks=np.arange(30_000) % 2),
        lambda model: model.predict(BIG[0], return_cov=True),
        lambda model: model.sample_y(BIG[0]),
        lambda model: model.sample_y(X, 10**8),
    ],
)
def test_sizes_that_cannot_work_are_refused_before_memory_is_taken(call):
    model = SparseGPRegressor(random_state=0).fit(X[:10], y[:10])
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="over the limit of"):
            call(model)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_ctrl_c_leaves_no_threads_no_blas_limit_and_the_old_model():
    calls = []

    class Interrupting(Cauchy):
        def __call__(self, X, Y=None, eval_gradient=False):
            if threading.current_thread() is not threading.main_thread():
                calls.append(1)
                if len(calls) == 3:
                    _thread.interrupt_main()
            return super().__call__(X, Y, eval_gradient)

    model = SparseGPRegressor(optimizer=None, n_jobs=2).fit(X, y)
    before, threads, limits = model.predict(X), set(threading.enumerate()), threadpool_info()
    with pytest.raises(KeyboardInterrupt):
        model.set_params(kernel=Interrupting(), selector=X).fit(*BIG)
    assert len(calls) < 300
    assert set(threading.enumerate()) <= threads
    assert threadpool_info() == limits
    assert_array_equal(model.predict(X), before)


def test_overlapping_fits_restore_the_blas_limit():
    limits, barrier = threadpool_info(), threading.Barrier(2, timeout=60)

    def optimizer(f, x0, bounds):
        barrier.wait()
        return x0, 0.0

    fits = [SparseGPRegressor(optimizer=optimizer).fit for _ in range(2)]
    threads = [threading.Thread(target=fit, args=(X, y)) for fit in fits]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert threadpool_info() == limits
