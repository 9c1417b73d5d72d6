"""The uncertainty tools: times when small and large, agreement of draws, and warm starts."""

from __future__ import annotations

from copy import copy

import numpy as np
from harness import command_line, show, synthetic, timed
from sklearn.base import clone
from sklearn.gaussian_process.kernels import RBF

from sparse_gp_sklearn import SparseGPRegressor, metrics, plotting, predict_interval
from sparse_gp_sklearn.kernels import Columns, Periodic

COLUMNS = 5
#: Draws for the agreement. Their own error is 1/√DRAWS in a mean and 1/√(2 DRAWS) in a std.
DRAWS = 2000


def calls(model, X, y, n_queries):
    """Each tool as a call. Ten new rows go to a copy, which leaves the model as it is."""
    queries, targets = synthetic(n_queries, COLUMNS, seed=1)
    # A compact model needs all its rows back.
    some = slice(None if model.prediction_ == "inducing" else n_queries)
    functions, scratch = model.sample_functions(10, 0), copy(model)
    return {
        "predict_std": lambda: model.predict(queries, return_std=True),
        "predict_interval": lambda: predict_interval(model, queries),
        "log_density_scorer": lambda: metrics.log_density_scorer(model, queries, targets),
        "neg_crps_scorer": lambda: metrics.neg_crps_scorer(model, queries, targets),
        "predict_gradient": lambda: model.predict_gradient(queries),
        "predict_gradient_std": lambda: model.predict_gradient(queries, return_std=True),
        "leave_one_out": lambda: model.leave_one_out(X[some], y[some]),
        "partial_fit_10": lambda: scratch.partial_fit(queries[:10], targets[:10]),
        "draw_10_functions": lambda: model.sample_functions(10, 0),
        "evaluate_10_functions": lambda: functions(queries),
        "slice_display": lambda: plotting.SliceDisplay.from_estimator(model, X, y).figure_.clear(),
    }


def agreement(model, n_queries, n_draws):
    """The worst errors of the draws' mean and std, as shares of predict's latent std."""
    queries = synthetic(n_queries, COLUMNS, seed=2)[0]
    mean, std = model.predict(queries, return_std=True, include_noise=False)
    draws = model.sample_functions(n_draws, 0)(queries)
    ratio = draws.std(axis=1) / std
    return {
        "worst_mean_error": float(np.max(np.abs(draws.mean(axis=1) - mean) / std)),
        "median_std_ratio": float(np.median(ratio)),
        "worst_std_error": float(np.abs(ratio - 1).max()),
    }


def measure(n, params, n_queries, n_draws):
    """Fit one model, and print its lines."""
    X, y = synthetic(n + 10, COLUMNS)
    model = SparseGPRegressor(random_state=0, warm_start=True, **params)
    cold = timed(lambda: model.fit(X[:n], y[:n]))[1]
    warm = timed(lambda: model.fit(X, y))[1]
    case = {"rows": n, "prediction": model.prediction_}
    show(case | {"cold_fit": cold, "warm_fit": warm, "warm_ratio": warm / cold})
    model.predict(X[:1])
    for name, call in calls(model, X, y, n_queries).items():
        show(case | {"tool": name, "seconds": timed(call)[1]})
    show(case | agreement(model, n_queries // 10, n_draws))
    if not params:
        kernel = Columns(RBF(), [0, 1, 2]) * Columns(Periodic(periodicity=9.0), [3, 4])
        held = clone(model).set_params(kernel=kernel, optimizer=None)
        seconds = timed(lambda: held.fit(X, y))[1]
        show(case | {"tool": "condition_columns_periodic", "seconds": seconds})


def main() -> None:
    tiny = command_line(__doc__).parse_args().tiny
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    plt.subplots()  # loads the fonts before the clock starts
    small, large, n_queries, n_draws = (40, 80, 20, 50) if tiny else (500, 30_000, 1000, DRAWS)
    compact = {"block_size": 1, "n_inducing": 4 if tiny else 64}
    for params in ({}, compact):
        for n in (small, large):
            measure(n, params, n_queries, n_draws)
    for n in (small, 30 * large):
        arrays = np.random.default_rng(0).uniform(0.1, 1.0, (3, n))
        for metric in (metrics.log_predictive_density, metrics.crps, metrics.interval_coverage):
            seconds = timed(lambda metric=metric, arrays=arrays: metric(*arrays), repeats=3)[1]
            show({"rows": n, "tool": metric.__name__, "seconds": seconds})
    plt.close("all")


if __name__ == "__main__":
    main()
