"""Small data and kernels that several test modules use."""

import numpy as np
import pandas as pd
from scipy.special import gammainc, gammaln, ndtr
from sklearn.gaussian_process.kernels import (
    RBF,
    DotProduct,
    ExpSineSquared,
    Matern,
    PairwiseKernel,
    RationalQuadratic,
    WhiteKernel,
)
from sklearn.gaussian_process.kernels import ConstantKernel as C

from sparse_gp_sklearn.kernels import Columns, Periodic
from sparse_gp_sklearn.likelihoods import Likelihood


class Cauchy(RBF):
    """A user's kernel. It subclasses a built-in one, but computes something else."""

    def __call__(self, X, Y=None, eval_gradient=False):
        squares = ((X[:, None] - (X if Y is None else Y)) / self.length_scale) ** 2
        K = 1 / (1 + squares.sum(axis=-1))
        if not eval_gradient:
            return K
        if not self.anisotropic:
            squares = squares.sum(axis=-1, keepdims=True)
        return K, 2 * K[..., None] ** 2 * squares


class OwnWhite(WhiteKernel):
    """A user's kernel that holds noise."""


class Gamma(Likelihood):
    """A user's likelihood: gamma, with a log link."""

    parameters = {"shape": (1.0, 0.01, 1000.0)}  # noqa: RUF012

    def __init__(self, shape=None):
        self.shape = shape

    def log_density(self, y, f):
        z = self.shape * y * np.exp(-f)
        return self.shape * np.log(z) - z - np.log(y) - gammaln(self.shape)

    def mean(self, f):
        return np.exp(f)

    def variance(self, f):
        return np.exp(2 * f) / self.shape

    def cdf(self, y, f):
        return gammainc(self.shape, self.shape * y.clip(0) * np.exp(-f))


WHITE = WhiteKernel(0.2)
#: For two columns.
KERNELS = {
    "rbf": RBF(0.9) + WHITE,
    "ard": C(1.3) * RBF([0.8, 1.4]) + WHITE,
    **{f"matern-{nu}": C(0.7) * Matern([0.8, 1.4], nu=nu) + WHITE for nu in (0.5, 1.5, 2.5)},
    **{f"matern-{nu}": Matern(1.1, nu=nu) + WHITE for nu in (0.8, 2.0, 3.3, 3.5, np.inf)},
    "quadratic": RationalQuadratic(0.9, 1.7) * C(2.0) + WHITE,
    "dot": DotProduct(0.7) + RBF(0.6) + WHITE,
    "sum": C(0.3) + C(0.5) * RBF(0.5) + C(1.0, "fixed") * Matern([2.0, 1.0], "fixed") + WHITE,
    "product": RBF(1.5) * (C(0.4) * DotProduct(1.0)) * C(2.0) + WHITE,
    "power": (C(0.8) * Matern(1.2) + C(0.2)) ** 2 + RBF(0.7) ** 0.5 + WHITE,
    "white-inside": (RBF(0.9) + WhiteKernel(0.1)) ** 2 * (DotProduct(1.2) + WhiteKernel(0.3)),
    "periodic": Periodic([1.0, 1.5], [3.0, 4.5]) + Periodic(1.2, 2.7) + WHITE,
    "columns": Columns(ExpSineSquared(1.1, 2.3), 1) * Columns(RBF([1.0, 3.0]), [1, 0]) + WHITE,
    "pairwise": PairwiseKernel(0.6, metric="rbf") + WHITE,
    "custom": C(1.2) * Cauchy([0.8, 1.3]) + OwnWhite(0.2),
}


def surface(n, seed=0, n_features=2, noise=0.1):
    """A smooth function of the first two columns, with a variance near one."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (n, n_features))
    return X, truth(X) + noise * rng.standard_normal(n)


def truth(X):
    return np.sin(2 * X[:, 0]) + 0.6 * X[:, 0] * np.cos(1.3 * X[:, 1])


def labelled(n, seed=0, n_features=2, offset=0.0):
    """Rows, labels drawn from a probit model, and their true probabilities."""
    X = surface(n, seed, n_features)[0]
    p = ndtr(2 * truth(X) + offset)
    return X, (np.random.default_rng(seed + 100).random(n) < p).astype(int), p


def raw_table(n, seed=0, noise=0.3):
    """A frame with numbers, gaps, text, flags and dates, the true function, and noisy targets."""
    rng = np.random.default_rng(seed)
    size, dose = rng.integers(-20, 21, n), rng.uniform(-1, 1, n)
    shop, flag, day = rng.integers(4, size=n), rng.random(n) < 0.5, rng.integers(300, size=n)
    f = np.sin(size / 8) + dose + np.array([-1, 0.5, 1, -0.5])[shop] + flag + day / 150 - 1.5
    table = {
        "size": size,
        "dose": np.where(rng.random(n) < 0.15, np.nan, dose),
        "shop": np.array(["north", "east", "south", "west"])[shop],
        "flag": flag,
        "when": np.datetime64("2021-03-01", "s") + day * np.timedelta64(1, "D"),
    }
    return pd.DataFrame(table), f, f + noise * rng.standard_normal(n)


def block_labels(kind, n):
    return {
        "rows": np.arange(n),
        "pairs": np.arange(n) // 2,
        "balanced": np.arange(n) % 2,
        "ragged": np.minimum(np.sqrt(np.arange(n)).astype(int), 5),
        "one": np.zeros(n, dtype=int),
    }[kind]
