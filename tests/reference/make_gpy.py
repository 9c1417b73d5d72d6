"""Write gpy.json: GPy's objective, gradient and predictions at fixed parameters.

Run it with a Python that has GPy. It uses nothing from this package.
"""

import json
from pathlib import Path

import numpy as np

VARIANCE, LENGTH_SCALE, NOISE = 1.3, [0.8, 1.4], 0.15
#: GPy's inference class for each power.
METHODS = {0.0: "VarDTC", 0.25: "PEP", 0.5: "PEP", 1.0: "FITC"}
#: GPy's kernel for each smoothness.
KERNELS = {1.5: "Matern32", 2.5: "Matern52", np.inf: "RBF"}


def compute(GPy, data, power, nu):
    kind = getattr(GPy.inference.latent_function_inference, METHODS[power])
    method = kind(power) if METHODS[power] == "PEP" else kind()
    # Its own jitter, up to 1e-6, would limit the agreement.
    method.const_jitter = 1e-10 * VARIANCE
    kernel = getattr(GPy.kern, KERNELS[nu])(2, VARIANCE, LENGTH_SCALE, ARD=True)
    likelihood = GPy.likelihoods.Gaussian(variance=NOISE)
    model = GPy.core.SparseGP(
        data["X"], data["y"][:, None], data["Z"], kernel, likelihood, inference_method=method
    )
    mean, covariance = model.predict_noiseless(data["queries"], full_cov=True)
    parameters = (kernel.variance, kernel.lengthscale, likelihood.variance)
    return {
        "power": power,
        "nu": str(nu),
        "objective": np.ravel(model.log_likelihood()).item(),
        "log_parameter_gradient": np.concatenate([p.values * p.gradient for p in parameters]),
        "Z_gradient": model.Z.gradient,
        "mean": mean.ravel(),
        "latent_covariance": covariance,
        "noisy_variance": model.predict(data["queries"])[1].ravel(),
    }


def main():
    import GPy

    rng = np.random.default_rng(0)
    X, Z, queries = (rng.uniform(-2, 2, (n, 2)).round(3) for n in (40, 7, 3))
    y = (np.sin(2 * X[:, 0]) + X[:, 1] / 2 + 0.3 * rng.standard_normal(len(X))).round(3)
    data = {"X": X, "y": y, "Z": Z, "queries": queries}
    head = {"variance": VARIANCE, "length_scale": LENGTH_SCALE, "noise": NOISE, **data}
    cases = [compute(GPy, data, power, nu) for power in METHODS for nu in KERNELS]
    records = [{"GPy": GPy.__version__, **head}, *cases]
    lines = ",\n".join(json.dumps(record, default=np.ndarray.tolist) for record in records)
    Path(__file__).with_name("gpy.json").write_text(f"[\n{lines}\n]\n")


if __name__ == "__main__":
    main()
