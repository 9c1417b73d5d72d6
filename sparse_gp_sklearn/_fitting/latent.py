"""A fitted latent function, and the plain, versioned form in which it is pickled."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from .._execution.chunks import Rows
from .._inference.posterior import Posterior
from .._prediction.rules import Rule, SharedRule
from .model import FORMAT, check_format, posterior_from_state, posterior_state


@dataclass(frozen=True, eq=False)
class Latent:
    """All that the classifier needs of one class after a fit. Its arrays are on the host."""

    kernel: Kernel
    posterior: Posterior

    @classmethod
    def on_host(cls, kernel: Kernel, posterior: Posterior) -> Latent:
        """From a posterior on any backend."""
        return cls.from_state(cls(kernel, posterior).to_state())

    @cached_property
    def rule(self) -> Rule:
        """Prediction from the pseudo-points alone."""
        no_rows = Rows(self.posterior.prior.Z[:0], np.zeros((0, 1)), *np.zeros((4, 0)))
        return SharedRule(self.posterior, no_rows)

    def to_state(self) -> dict[str, Any]:
        """Built-in types, arrays and scikit-learn objects, with none of our private classes."""
        posterior = posterior_state(self.posterior)
        return {"format": FORMAT, "kernel": self.kernel, "posterior": posterior}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Latent:
        """The inverse of :meth:`to_state`."""
        check_format(state)
        return cls(state["kernel"], posterior_from_state(state["posterior"], state["kernel"], 0.0))
