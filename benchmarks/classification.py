"""The default classifier on raw tables, beside the peers on standardised ones, and its scaling."""

from __future__ import annotations

import warnings

import numpy as np
from harness import (
    Record,
    command_line,
    isolated,
    load,
    show,
    split,
    standardise,
    synthetic,
    timed,
)
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold

from sparse_gp_sklearn import SparseGPClassifier

SMALL = ["australian", "breast", "crabs", "ionosphere", "pima", "sonar"]
LARGE = ["magic", "waveform"]
SVGP_INDUCING, SVGP_STEPS, SVGP_BATCH, SVGP_RATE = 256, 2000, 1024, 0.01


def ours(X, y):
    return SparseGPClassifier(random_state=0).fit(X, y).predict_proba


def sklearn(X, y):
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return GaussianProcessClassifier(1.0 * RBF(X.shape[1] ** 0.5)).fit(X, y).predict_proba


def trees(X, y):
    return HistGradientBoostingClassifier(random_state=0).fit(X, y).predict_proba


def svgp(X, y):
    """GPyTorch's variational classifier in float64, with several classes one against the rest."""
    import gpytorch as gt
    import torch

    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    classes = np.unique(y)
    targets = torch.tensor(y == classes[len(classes) == 2 :, None]).double().squeeze(0)
    X, batch = torch.tensor(X), targets.shape[:-1]

    class SVGP(gt.models.ApproximateGP):
        def __init__(self, Z):
            q = gt.variational.CholeskyVariationalDistribution(len(Z), batch)
            super().__init__(gt.variational.VariationalStrategy(self, Z.repeat(*batch, 1, 1), q))
            self.mean = gt.means.ConstantMean(batch_shape=batch)
            rbf = gt.kernels.RBFKernel(ard_num_dims=Z.shape[1], batch_shape=batch)
            rbf.lengthscale = Z.shape[1] ** 0.5
            self.kernel = gt.kernels.ScaleKernel(rbf, batch_shape=batch)

        def forward(self, X):
            return gt.distributions.MultivariateNormal(self.mean(X), self.kernel(X))

    model = SVGP(X[torch.randperm(len(X))[:SVGP_INDUCING]])
    likelihood = gt.likelihoods.BernoulliLikelihood()
    bound = gt.mlls.VariationalELBO(likelihood, model, len(X))
    adam = torch.optim.Adam(model.parameters(), SVGP_RATE)
    for rows in torch.randint(len(X), (SVGP_STEPS, SVGP_BATCH)):
        adam.zero_grad()
        (-bound(model(X[rows]), targets[..., rows]).sum()).backward()
        adam.step()

    def predict(X):
        with torch.no_grad():
            p = likelihood(model.eval()(torch.tensor(X))).probs.numpy()
        return (p / p.sum(axis=0)).T if batch else np.column_stack([1 - p, p])

    return predict


METHODS = {"ours": ours, "sklearn": sklearn, "trees": trees, "svgp": svgp}


def score(method: str, X, X_test, y, y_test) -> Record:
    if method != "ours":
        X, X_test = standardise(X, X_test)
    predict, fit_seconds = timed(lambda: METHODS[method](X, y))
    p, predict_seconds = timed(lambda: predict(X_test))
    classes = np.unique(y)
    return {
        "accuracy": float(np.mean(classes[p.argmax(axis=1)] == y_test)),
        "log_loss": float(log_loss(y_test, p, labels=classes)),
        "fit": fit_seconds,
        "predict": predict_seconds,
    }


def average(records: list[Record]) -> Record:
    return {key: float(np.mean([record[key] for record in records])) for key in records[0]}


def small(args) -> None:
    """Means over five folds."""
    found: dict[str, list[Record]] = {method: [] for method in args.methods}
    for name in args.data:
        X, y = load(args.folder, name)
        folds = list(StratifiedKFold(5, shuffle=True, random_state=args.seed).split(X, y))
        for method, means in found.items():
            parts = [(X[a], X[b], y[a], y[b]) for a, b in folds[: 1 if args.tiny else None]]
            means.append(average([score(method, *each) for each in parts]))
            show({"data": name, "method": method, **means[-1]})
    for method, means in found.items():
        show({"data": "mean", "method": method, **average(means)})


def measure_large(method: str, folder: str, name: str, seed: int) -> Record:
    if method == "svgp":
        __import__("gpytorch")  # before the clock starts
    return score(method, *split(*load(folder, name), seed))


def large(args) -> None:
    """One split, with each method in a process of its own. The ratio is to the first's time."""
    for name in args.data:
        first = None
        for method in args.methods:
            record = isolated(measure_large, method, args.folder, name, args.seed)
            first = first or record
            show({"data": name, "method": method, **record, "ratio": record["fit"] / first["fit"]})


def measure_scaling(n: int) -> Record:
    (X, y), (X_test, y_test) = synthetic(n, 6), synthetic(10_000, 6, seed=1)
    return score("ours", X, X_test, y > 0, y_test > 0)


def scaling(args) -> None:
    for n in [100] if args.tiny else args.rows:
        show({"N": n, **isolated(measure_scaling, n)})


def main() -> None:
    parser = command_line(__doc__)
    commands = parser.add_subparsers(required=True)
    for run, data, peers in [(small, SMALL, ["sklearn"]), (large, LARGE, ["trees", "svgp"])]:
        command = commands.add_parser(run.__name__, help=run.__doc__)
        command.add_argument("folder", help="the data folder")
        command.add_argument("--data", nargs="+", default=data)
        command.add_argument("--methods", nargs="+", default=["ours", *peers], choices=METHODS)
        command.add_argument("--seed", type=int, default=0, help="seed of the split")
        command.set_defaults(run=run)
    command = commands.add_parser("scaling", help="Time and memory against the rows.")
    command.add_argument("--rows", nargs="+", type=int, default=[20_000, 100_000, 500_000])
    command.set_defaults(run=scaling)
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
