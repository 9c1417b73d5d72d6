"""One sparse GP, built in each library at the same parameters and with its best settings.

A library is imported only when it is used, since some need an environment of their own.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from datasets import synthetic

VARIANCE, NOISE, BLOCK_SIZE = 1.0, 0.1, 256
#: Ours, for the peers that let it be set.
JITTER = 1e-10


class Case(NamedTuple):
    """An ARD RBF model with Gaussian noise."""

    X: np.ndarray
    y: np.ndarray
    Z: np.ndarray
    length_scale: np.ndarray

    @classmethod
    def of_size(cls, n: int, m: int, d: int) -> Case:
        length_scale = np.sqrt(d) * np.linspace(0.5, 0.8, d)
        return cls(*synthetic(n, d), synthetic(m, d, seed=1)[0], length_scale)


class Calls(NamedTuple):
    """The ways in which a library can do each job. The fastest one counts."""

    #: Each gives minus the objective and its gradient in Z, having computed the whole gradient.
    gradient: list[Callable[[], tuple[Any, Any]]]
    #: Each gives the mean and variance of new observations.
    predict: list[Callable[[np.ndarray], tuple[Any, Any]]]


def _whole_or_batched(predict: Callable[[np.ndarray], tuple[Any, Any]]) -> list[Callable]:
    def batched(X: np.ndarray, size: int) -> tuple[np.ndarray, ...]:
        parts = [predict(X[start : start + size]) for start in range(0, len(X), size)]
        return tuple(np.concatenate(column) for column in zip(*parts, strict=True))

    return [predict, partial(batched, size=1000), partial(batched, size=5000)]


def fit_ours(case: Case, model: str, **settings: Any) -> Any:
    """Our regressor, left at the case's parameters unless the settings name an optimizer."""
    from sklearn.gaussian_process.kernels import RBF, WhiteKernel

    from sparse_gp_sklearn import SparseGPRegressor

    return SparseGPRegressor(
        VARIANCE * RBF(case.length_scale) + WhiteKernel(NOISE),
        selector=case.Z,
        power={"vfe": 0.0, "pep": 0.5, "fitc": 1.0, "blocks": 1.0}[model],
        block_size=BLOCK_SIZE if model == "blocks" else 1,
        prediction="inducing",
        normalize_y=False,
        **{"optimizer": None, **settings},
    ).fit(case.X, case.y)


def gpflow(case: Case, model: str) -> Calls:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import gpflow
    import tensorflow as tf

    gpflow.config.set_default_jitter(JITTER)
    gp = {"vfe": gpflow.models.SGPR, "fitc": gpflow.models.GPRFITC}[model](
        (case.X, case.y[:, None]),
        gpflow.kernels.RBF(VARIANCE, case.length_scale),
        case.Z,
        noise_variance=NOISE,
    )

    def gradient():
        with tf.GradientTape() as tape:
            loss = gp.training_loss()
        Z = gp.inducing_variable.Z.unconstrained_variable
        return loss, *tape.gradient(loss, (Z, gp.trainable_variables))

    # Only SGPR can cache its posterior.
    posterior = gp.posterior() if model == "vfe" else gp

    def predict(X):
        mean, variance = posterior.predict_f(X)
        return mean, variance + NOISE

    calls = Calls([], [])
    for xla in (False, True):
        compiled = tf.function(gradient, jit_compile=xla)
        calls.gradient.append(lambda f=compiled: tuple(part.numpy() for part in f()[:2]))
        calls.predict.extend(_whole_or_batched(tf.function(predict, jit_compile=xla)))
    return calls


def gpytorch(case: Case, model: str) -> Calls:
    import gpytorch as gt
    import torch

    torch.set_default_dtype(torch.float64)
    X, y, Z, length_scale = map(torch.tensor, case)
    likelihood = gt.likelihoods.GaussianLikelihood()
    kernel = gt.kernels.ScaleKernel(gt.kernels.RBFKernel(ard_num_dims=len(length_scale)))
    likelihood.noise, kernel.outputscale = NOISE, VARIANCE
    kernel.base_kernel.lengthscale = length_scale

    class SGPR(gt.models.ExactGP):
        def forward(self, X):
            return gt.distributions.MultivariateNormal(torch.zeros(len(X)), self.covar_module(X))

    gp = SGPR(X, y, likelihood)
    gp.covar_module = gt.kernels.InducingPointKernel(kernel, Z, likelihood)
    objective = gt.mlls.ExactMarginalLogLikelihood(likelihood, gp)

    def gradient():
        gp.train().zero_grad()
        loss = -len(y) * objective(gp(X), y)
        loss.backward()
        return loss.item(), gp.covar_module.inducing_points.grad.cpu().numpy()

    def predict(X):
        if gp.training:
            gp.eval()
        with torch.no_grad():
            found = likelihood(gp(torch.from_numpy(X)))
            return found.mean.numpy(), found.variance.numpy()

    return Calls([gradient], _whole_or_batched(predict))


def gpy(case: Case, model: str) -> Calls:
    import GPy

    methods = GPy.inference.latent_function_inference
    method = {"vfe": methods.VarDTC(), "fitc": methods.FITC(), "pep": methods.PEP(0.5)}[model]
    method.const_jitter = JITTER
    gp = GPy.core.SparseGP(
        case.X,
        case.y[:, None],
        case.Z,
        GPy.kern.RBF(case.X.shape[1], VARIANCE, case.length_scale, ARD=True),
        GPy.likelihoods.Gaussian(variance=NOISE),
        inference_method=method,
    )

    def gradient():
        return gp._objective_grads(gp.optimizer_array.copy())[0], -gp.Z.gradient

    return Calls([gradient], _whole_or_batched(gp.predict))


class Peer(NamedTuple):
    build: Callable[[Case, str], Calls]
    models: list[str]
    #: The model whose predictions its VFE makes.
    predicts_as: str = "vfe"


PEERS = {
    "gpflow": Peer(gpflow, ["vfe", "fitc"]),
    "gpytorch": Peer(gpytorch, ["vfe"], predicts_as="fitc"),
    "gpy": Peer(gpy, ["vfe", "fitc", "pep"]),
}


def add_peers_option(parser: argparse.ArgumentParser) -> None:
    """``--peers`` gives a list of (name, Python or None)."""

    def peer(text: str) -> tuple[str, str | None]:
        name, _, python = text.partition("=")
        if name not in PEERS:
            raise argparse.ArgumentTypeError(f"choose from {', '.join(PEERS)}")
        return name, python or None

    text = f"any of {', '.join(PEERS)}, each with the Python that has it if this one doesn't"
    parser.add_argument(
        "--peers", nargs="+", default=[], type=peer, metavar="NAME[=PYTHON]", help=text
    )


def disagreement(ours: list[float], theirs: list[float], peer: str) -> float:
    """The largest relative difference. Times of different models are not to be compared."""
    error = float(np.max(np.abs(np.subtract(ours, theirs)) / np.abs(ours)))
    if not error < 1e-4:
        raise SystemExit(f"{peer} computes {theirs}, but we compute {ours}.")
    return error
