"""A fitted model, and the plain, versioned form in which it is pickled."""

from __future__ import annotations

from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from .._covariance import compile_kernel
from .._execution.backend import HostArray
from .._execution.chunks import Rows
from .._inference.objective import Approximation
from .._inference.posterior import Posterior, Sums
from .._inference.prior import Prior
from .._prediction.rules import BlockRule, NeighborRule, Rule, SharedRule
from .data import TargetScale
from .parts import Partition

#: Raise this when the stored form changes, and migrate the older ones in ``from_state``.
FORMAT = 1


def check_format(state: dict[str, Any]) -> None:
    """Refuse a pickle from a later release."""
    if state["format"] > FORMAT:
        raise ValueError(
            f"This model is stored in format {state['format']}, and this release reads up to "
            f"format {FORMAT}. Upgrade sparse_gp_sklearn."
        )


def posterior_state(posterior: Posterior) -> dict[str, Any]:
    """The arrays that, with its kernel, make up a posterior."""
    prior, to_host = posterior.prior, posterior.prior.backend.to_host
    arrays = {"Z": prior.Z, "Luu_inv": prior.Luu_inv, **posterior.sums._asdict()}
    return {"spread": prior.covariance.spread} | {k: to_host(v) for k, v in arrays.items()}


def posterior_from_state(state: dict[str, Any], kernel: Kernel, fixed_noise: float) -> Posterior:
    """Rebuild a posterior on the host."""
    covariance = compile_kernel(kernel, state["spread"], fixed_noise)
    prior = Prior(covariance, state["Z"], state["Luu_inv"])
    return Posterior.build(prior, Sums(*(state[name] for name in Sums._fields)))


def _nowhere(X: HostArray) -> HostArray:
    return np.full(len(X), -1)


@dataclass(frozen=True, eq=False)
class Model:
    """All that the regressor needs after a fit. Its arrays are on the host."""

    kernel: Kernel
    #: On the normalised scale, like the rows.
    fixed_noise: float
    target: TargetScale
    approximation: Approximation
    #: It has no pseudo-points if the model is the exact GP.
    posterior: Posterior
    prediction: str
    n_neighbors: int
    #: Empty under ``"inducing"``, like their labels.
    rows: Rows
    labels: HostArray
    partition: Partition | None
    #: The user's label for each block, if the user gave blocks. Empty under ``"inducing"``.
    block_names: HostArray | None = None
    #: After an update: the rows and the largest block when the blocks were last laid out.
    settled: tuple[int, int] | None = None
    #: The rows that the kernel's search converged on, and the objective for each.
    searched: tuple[int, float] | None = None

    @property
    def _origin(self) -> HostArray | None:
        return self.rows.X[self.rows.size // 2] if self.rows.size else None

    @cached_property
    def rule(self) -> Rule:
        """The prediction rule, which keeps its search tree or factor between calls."""
        if self.prediction == "neighbors":
            return NeighborRule(self.posterior, self.rows, self.n_neighbors, origin=self._origin)
        if not self.labels.any():
            return SharedRule(self.posterior, self.rows)
        return self._block_rule

    @cached_property
    def _block_rule(self) -> BlockRule:
        locate = self.partition.locate if self.partition else _nowhere
        return BlockRule(self.posterior, self.rows, self.labels, locate, origin=self._origin)

    def blocks_of(self, X: HostArray) -> HostArray:
        """The block of any row. A model without rows gives -1 where its partitioner names none."""
        rule = self._block_rule
        return rule.blocks_of(X) if self.rows.size else rule.locate(X)

    def to_state(self) -> dict[str, Any]:
        """Built-in types, arrays and scikit-learn objects, with none of our private classes."""
        return {
            "format": FORMAT,
            "kernel": self.kernel,
            "fixed_noise": self.fixed_noise,
            "target": self.target._asdict(),
            "approximation": astuple(self.approximation),
            "posterior": posterior_state(self.posterior),
            "prediction": self.prediction,
            "n_neighbors": self.n_neighbors,
            "rows": self.rows._asdict(),
            "labels": self.labels,
            "partition": self.partition and dict(vars(self.partition)),
            "block_names": self.block_names,
            "settled": self.settled,
            "searched": self.searched,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Model:
        """The inverse of :meth:`to_state`."""
        check_format(state)
        return cls(
            state["kernel"],
            state["fixed_noise"],
            TargetScale(**state["target"]),
            Approximation(*state["approximation"]),
            posterior_from_state(state["posterior"], state["kernel"], state["fixed_noise"]),
            state["prediction"],
            state["n_neighbors"],
            Rows(**{"repeats": state["rows"]["weight"] - 1.0} | state["rows"]),
            state["labels"],
            state["partition"] and Partition(**state["partition"]),
            state["block_names"],
            state["settled"],
            state["searched"],
        )


class WarmStart(NamedTuple):
    """Where an earlier fit with the same kernel and noise settings ended."""

    kernel: Kernel
    Z: HostArray
    model: Model | None = None
    selector: Any = None
