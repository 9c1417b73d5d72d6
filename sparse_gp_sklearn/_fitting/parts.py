"""Run a selector or partitioner, ours or the user's, on behalf of an estimator."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_array

from .. import partition, selection
from .._execution.backend import HostArray
from .._validation import MAX_INDUCING, check_choice, check_limit
from .data import TrainingSet, renumber
from .starts import Candidate

SELECTORS = {
    "greedy": selection.GreedyVarianceSelector,
    "kmeans": selection.KMeansSelector,
    "random": selection.RandomSelector,
}
PARTITIONERS = {
    "tree": partition.TreePartitioner,
    "kmeans": partition.KMeansPartitioner,
    "inducing": partition.InducingPartitioner,
    "random": partition.RandomPartitioner,
}
_OURS = (*SELECTORS.values(), *PARTITIONERS.values())


def check_part(name: str, part: Any, names: Collection[str], or_array: bool = False) -> None:
    """Accept a known name, an estimator instance or, for a selector, an array of points."""
    is_estimator = hasattr(part, "fit") and hasattr(part, "get_params")
    if isinstance(part, type) or not (is_estimator or (or_array and np.ndim(part) == 2)):
        expected = "an estimator instance" + " or an array of shape (M, n_features)" * or_array
        check_choice(name, part, names, expected)


def _fitted_attribute(part: Any, *names: str) -> Any:
    for name in names:
        if hasattr(part, name):
            return getattr(part, name)
    raise TypeError(
        f"{type(part).__name__} has no {' or '.join(names)} after fit, so it cannot serve here. "
        "A selector sets inducing_points_ or cluster_centers_, and a partitioner sets labels_."
    )


@dataclass(frozen=True, eq=False)
class Partition:
    """A fitted partitioner, as a rule for new rows."""

    partitioner: Any
    #: What it saw the columns divided by.
    scale: HostArray
    #: Its own label for each block.
    names: HostArray

    def locate(self, X: HostArray) -> HostArray:
        """The block of each row, or -1 where the partitioner names none that has rows."""
        part = self.partitioner
        # A clusterer's transform gives distances, and its predict gives labels.
        if rule := getattr(part, "predict", None) or getattr(part, "transform", None):
            labels = np.asarray(rule(X / self.scale))
            if labels.size == len(X):
                order = np.argsort(self.names)
                place = np.searchsorted(self.names, labels.ravel(), sorter=order)
                blocks = order[np.minimum(place, len(order) - 1)]
                return np.where(self.names[blocks] == labels.ravel(), blocks, -1)
        return np.full(len(X), -1)


class Selection(NamedTuple):
    """Pseudo-points in the units of X, and the fitted selector unless they came as an array."""

    Z: HostArray
    selector: Any = None


@dataclass(frozen=True, eq=False)
class Parts:
    """What an estimator offers to its parts."""

    data: TrainingSet
    candidate: Candidate
    seed: int

    def _fit(self, template: Any, **offered: Any) -> tuple[Any, HostArray, Any]:
        """A fitted clone, with the scale and order of the rows that it saw."""
        part = clone(template)
        own = part.get_params(deep=False)
        scale = self.candidate.covariance.metric()
        if "kernel" in own:
            scale, offered["kernel"] = np.ones_like(scale), self.candidate.kernel()
        if "inducing_points" in offered:
            offered["inducing_points"] = offered["inducing_points"] / scale
        offered["random_state"] = self.seed
        part.set_params(**{k: v for k, v in offered.items() if k in own and own[k] is None})
        # Another's part may rely on the order that the rows came in.
        order = slice(None) if type(part) in _OURS else np.argsort(self.data.arrival)
        part.fit(self.data.rows.X[order] / scale)
        return part, scale, order

    def select(self, selector: Any, n_inducing: int) -> Selection:
        """Choose pseudo-points with a name, an estimator or an array."""
        template = SELECTORS[selector]() if isinstance(selector, str) else selector
        part, scale, points = None, np.ones(1), template
        if hasattr(template, "fit"):
            part, scale, _ = self._fit(template, n_inducing=n_inducing)
            points = _fitted_attribute(part, "inducing_points_", "cluster_centers_")
        Z = check_array(points, dtype=np.float64, order="C", input_name="selector")
        if Z.shape[1] != (n_features := self.data.rows.X.shape[1]):
            raise ValueError(
                f"The selector's pseudo-points have {Z.shape[1]} columns, but X has "
                f"{n_features}. They must be points in the space of X."
            )
        check_limit("The number of pseudo-points", len(Z), MAX_INDUCING, "Select fewer.")
        return Selection(Z * scale, part)

    def partition(
        self, partitioner: Any, block_size: int, Z: HostArray
    ) -> tuple[HostArray, Partition]:
        """Label the rows, from zero with no gaps, with a name or an estimator."""
        template = PARTITIONERS[partitioner]() if isinstance(partitioner, str) else partitioner
        part, scale, order = self._fit(template, block_size=block_size, inducing_points=Z)
        found, n = np.ravel(_fitted_attribute(part, "labels_")), self.data.rows.size
        if len(found) != n:
            raise ValueError(
                f"The partitioner's labels_ has {len(found)} entries for {n} distinct rows. It "
                "must label each row that its fit is given."
            )
        labels = np.empty_like(found)
        labels[order] = found
        labels, names = renumber(labels)
        return labels, Partition(part, scale, names)
