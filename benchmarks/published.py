"""Repeat two published studies of the compact models.

``table`` is Table 1 of Bui & Titsias (2025), on 5,000 rows of kin40k. ``powers`` asks, as Bui,
Yan & Turner (2017) did, which power predicts best.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from itertools import product

import numpy as np
from datasets import load, split, standardise
from harness import Record, command_line
from joblib import Parallel, delayed
from report import report
from scoring import scores
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import RBF

from sparse_gp_sklearn import SparseGPClassifier, SparseGPRegressor

#: Each method's settings, its number of blocks, and the published RMSE and log density at M = 256.
TABLE = {
    "vfe": ({"power": 0.0}, None, 0.26, -0.14),
    "pep-0.5": ({"power": 0.5}, None, 0.23, -0.02),
    "tight": ({"objective": "tight"}, None, 0.22, -0.06),
    "tight-10-blocks": ({"objective": "tight"}, 10, 0.20, -0.03),
}
REGRESSION = ["boston", "concrete", "energy", "kin8nm", "naval", "power", "wine", "yacht"]
CLASSIFICATION = ["australian", "breast", "crabs", "ionosphere", "pima", "sonar"]
POWERS = [0.0, 0.5, 1.0]
TITLES = {
    "rmse": "Regression: RMSE",
    "nlpd": "Regression: log density",
    "error": "Classification: error rate",
    "log_loss": "Classification: log loss",
}


def evaluate(folder: str, name: str, most_rows: int, seed: int, **settings) -> Record:
    """Fit an ARD RBF model from k-means pseudo-points, and score it on rows held out."""
    X, X_test, y, y_test = split(*load(folder, name), seed)
    (X, X_test), y = standardise(X[:most_rows], X_test), y[:most_rows]
    kernel = 1.0 * RBF(np.ones(X.shape[1]))
    settings |= {"selector": "kmeans", "optimize_inducing": True, "random_state": seed}
    # Like the papers, these studies give every search the same budget of iterations.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        if name in CLASSIFICATION:
            model = SparseGPClassifier(kernel, **settings).fit(X, y)
            truth = model.predict_proba(X_test)[y_test[:, None] == model.classes_]
            return {"error": float(np.mean(truth < 0.5)), "log_loss": -float(np.log(truth).mean())}
        model = SparseGPRegressor(kernel, prediction="inducing", **settings)
        return scores(y_test, *model.fit(X, y).predict(X_test, return_std=True), y.std())


def table(args) -> Iterator[Record]:
    """Each method's scores beside the published ones."""
    n, m = (100, 5) if args.tiny else (5_000, 256)
    for method in args.methods:
        settings, n_blocks, rmse, log_density = TABLE[method]
        if n_blocks:
            settings = settings | {"partitioner": "random", "block_size": n // n_blocks}
        budget = {"n_inducing": m, "max_iter": 3 if args.tiny else args.max_iter, "tol": 1e-5}
        found = evaluate(args.folder, "kin40k", n, 0, **settings, **budget)
        ours = {"rmse": found["rmse"], "log_density": -found["nlpd"]}
        yield {"method": method, **ours, "Published RMSE": rmse, "published_density": log_density}


def wins(values: np.ndarray) -> np.ndarray:
    """Each power's share of the lowest values, over splits. The last two axes are those two."""
    best = values == values.min(axis=-1, keepdims=True)
    return (best / best.sum(axis=-1, keepdims=True)).mean(axis=-2)


def plot(shares: dict[str, np.ndarray], sizes: list[int], path: str) -> None:
    """A panel for each score, with a stacked bar for each number of pseudo-points."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(2.5 * len(shares) + 0.5, 3.2), layout="constrained")
    axes = figure.subplots(1, len(shares), sharey=True)
    for ax, (score, share) in zip(axes, shares.items(), strict=True):
        below = np.cumsum(share, axis=1) - share
        for i, power in enumerate(POWERS):
            style = {"label": f"power {power:g}", "alpha": 0.6}
            bars = ax.bar(list(map(str, sizes)), share[:, i], bottom=below[:, i], **style)
            ax.bar_label(bars, fmt=lambda v: f"{v:.0%}" * bool(v > 0.06), label_type="center")
        ax.set(title=TITLES[score], xlabel="pseudo-points", ylim=(0, 1))
    axes[0].set_ylabel("share of splits won")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=130)


def power_scores(args, sizes: list[int], results: dict[str, list]) -> Iterator[Record]:
    """Fit every power on every split. ``results`` gains each score by size, split and power."""
    n_splits, n, max_iter = (1, 40, 2) if args.tiny else (args.splits, args.rows, args.max_iter)
    with Parallel(n_jobs=1 if args.tiny else -1) as parallel:
        for name in args.data:
            records = parallel(
                delayed(evaluate)(
                    args.folder, name, n, seed, n_inducing=m, power=power, max_iter=max_iter
                )
                for m, seed, power in product(sizes, range(n_splits), POWERS)
            )
            for score in [score for score in TITLES if score in records[0]]:
                values = np.reshape([r[score] for r in records], (len(sizes), n_splits, -1))
                results.setdefault(score, []).append(values)
                for m, means in zip(sizes, values.mean(axis=1), strict=True):
                    yield {"data": name, "score": score, "M": m, **_by_power(means)}


def powers(args) -> None:
    """Count which power does best."""
    sizes, results, shares, rows = [3] if args.tiny else args.inducing, {}, {}, []
    report("Mean scores", power_scores(args, sizes, results))
    for score, each in results.items():
        values = np.concatenate(each, axis=1)
        shares[score] = wins(values)
        # The middle power can beat each of the others more often than not, yet seldom both.
        duels = {f"0.5_beats_{POWERS[i]:g}": wins(values[..., [1, i]])[:, 0].mean() for i in (0, 2)}
        rows.append({"score": score, **_by_power(shares[score].mean(axis=0)), **duels})
    report("Shares of the splits won", rows)
    plot(shares, sizes, args.plot)


def _by_power(values: np.ndarray) -> Record:
    return {f"power_{power:g}": value for power, value in zip(POWERS, values, strict=True)}


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("folder", help="the data folder")
    studies = parser.add_subparsers(required=True)
    study = studies.add_parser("table")
    study.set_defaults(run=lambda args: report("Beside the published table", table(args)))
    study.add_argument("--methods", nargs="+", default=list(TABLE), choices=TABLE)
    study.add_argument("--max-iter", type=int, default=500)
    study = studies.add_parser("powers")
    study.set_defaults(run=powers)
    study.add_argument("--data", nargs="+", default=REGRESSION + CLASSIFICATION)
    study.add_argument("--inducing", nargs="+", type=int, default=[10, 50, 100])
    study.add_argument("--splits", type=int, default=10)
    study.add_argument("--rows", type=int, default=2_000, help="the most training rows")
    study.add_argument("--max-iter", type=int, default=200)
    study.add_argument("--plot", default="powers.png", help="where to save the figure")
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
