"""Our defaults and the peers, as functions that fit a table of numbers.

A library is imported only when it is used, so that a process can choose its version of ours.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from harness import Record
from scoring import coverage
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel

SVGP_INDUCING, SVGP_STEPS, SVGP_BATCH, SVGP_RATE = 256, 2000, 1024, 0.01
#: GPBoost takes minutes to learn its kernel from a large table, and seconds from this many rows.
GPBOOST_SAMPLE = 500


class Regression(NamedTuple):
    #: Gives means, and standard deviations or None.
    predict: Callable
    #: Scores the predicted distribution on X and y, in units of a scale, if it is not Gaussian.
    judge: Callable[..., Record] | None = None


def our_regressor(X, y):
    from sparse_gp_sklearn import SparseGPRegressor, metrics, predict_interval

    model = SparseGPRegressor(random_state=0).fit(X, y)

    def judge(X, y, scale):
        nlpd = -metrics.log_density_scorer(model, X, y) - np.log(scale)
        return {"nlpd": float(nlpd), "coverage": coverage(y, *predict_interval(model, X))}

    return Regression(partial(model.predict, return_std=True), judge)


def our_classifier(X, y):
    from sparse_gp_sklearn import SparseGPClassifier

    return SparseGPClassifier(random_state=0).fit(X, y).predict_proba


def tree_regressor(X, y):
    model = HistGradientBoostingRegressor(max_iter=1000, random_state=0).fit(X, y)
    return Regression(lambda X: (model.predict(X), None))


def tree_classifier(X, y):
    return HistGradientBoostingClassifier(random_state=0).fit(X, y).predict_proba


def exact_regressor(X, y):
    kernel = 1.0 * RBF(np.ones(X.shape[1])) + WhiteKernel(0.1)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = GaussianProcessRegressor(kernel).fit(X, y)
    return Regression(partial(model.predict, return_std=True))


def exact_classifier(X, y):
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return GaussianProcessClassifier(1.0 * RBF(X.shape[1] ** 0.5)).fit(X, y).predict_proba


def gpboost(X, y, sample=None):
    """Vecchia's approximation. It predicts from all rows, even if it learns from a ``sample``."""
    from gpboost import GPModel

    build = partial(GPModel, cov_function="matern_ard", cov_fct_shape=1.5, gp_approx="vecchia")
    # GPBoost refuses a constant column, so a sample also holds the ends of each.
    some = np.union1d(range(len(X))[:sample], [X.argmin(0), X.argmax(0)]) if sample else slice(None)
    model, given = build(gp_coords=X[some]).fit(y=y[some]), {}
    if sample:
        given = {"y": y, "cov_pars": model.get_cov_pars(format_pandas=False)}
        model = build(gp_coords=X)

    def predict(X):
        found = model.predict(gp_coords_pred=X, predict_var=True, predict_response=True, **given)
        return found["mu"], np.sqrt(found["var"])

    return Regression(predict)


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


class Method(NamedTuple):
    #: The module to import before the clock starts.
    module: str
    regressor: Callable[..., Regression] | None
    #: Fits, and returns the function that gives probabilities.
    classifier: Callable[..., Callable] | None
    most_rows: float = np.inf


METHODS = {
    "ours": Method("sparse_gp_sklearn", our_regressor, our_classifier),
    "trees": Method("sklearn", tree_regressor, tree_classifier),
    "sklearn": Method("sklearn", exact_regressor, exact_classifier, most_rows=2000),
    "gpboost": Method("gpboost", gpboost, None),
    "gpboost-sample": Method("gpboost", partial(gpboost, sample=GPBOOST_SAMPLE), None),
    "svgp": Method("gpytorch", None, svgp),
}
