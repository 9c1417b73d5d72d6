"""How observations arise from the latent function. Subclass ``Likelihood`` to write your own."""

from ._likelihood.base import Likelihood
from ._likelihood.counts import NegativeBinomial, Poisson
from ._likelihood.gaussian import Gaussian
from ._likelihood.probit import Probit
from ._likelihood.student import StudentT

__all__ = ["Gaussian", "Likelihood", "NegativeBinomial", "Poisson", "Probit", "StudentT"]
