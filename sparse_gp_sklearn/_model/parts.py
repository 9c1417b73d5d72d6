"""Run a selector or partitioner, ours or the user's, on behalf of an estimator."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils import check_array

from .. import partition, selection
from .._covariance import Covariance, compile_kernel
from .._data.rows import renumber
from .._execution.backend import HostArray
from .._neighbors import NeighborIndex
from .._validation import MAX_INDUCING, check_choice, check_limit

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
#: Rows for each pseudo-point among which its nearest is sought.
_ROWS_A_POINT = 256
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
class Space:
    """How a part sees rows: divided by a scale, or else as a table kernel's coordinates."""

    scale: HostArray
    kernel: Kernel | None = None

    @cached_property
    def _covariance(self) -> Covariance:
        return compile_kernel(self.kernel, self.scale)

    def __call__(self, X: HostArray) -> HostArray:
        """The points of some rows."""
        return np.asarray(X / self.scale) if self.kernel is None else self._covariance.embed(X)


@dataclass(frozen=True, eq=False)
class Partition:
    """A fitted partitioner, as a rule for new rows."""

    partitioner: Any
    space: Space
    #: Its own label for each block.
    names: HostArray

    def locate(self, X: HostArray) -> HostArray:
        """The block of each row, or -1 where the partitioner names none that has rows."""
        part = self.partitioner
        # A clusterer's transform gives distances, and its predict gives labels.
        if rule := getattr(part, "predict", None) or getattr(part, "transform", None):
            labels = np.asarray(rule(self.space(X)))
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

    #: The distinct rows, and where each first stood in the user's arrays.
    X: HostArray
    arrival: HostArray
    kernel: Kernel
    covariance: Covariance
    seed: int

    def _space(self, part: Any) -> Space:
        if "kernel" in part.get_params(deep=False):
            return Space(np.ones(self.X.shape[1]))
        table = self.covariance.table
        if table and (type(part) in PARTITIONERS.values() or not table.basis.is_numeric):
            return Space(self.covariance.spread, self.kernel)
        return Space(self.covariance.metric())

    def _fit(self, template: Any, **offered: Any) -> tuple[Any, Space, HostArray, Any]:
        """A fitted clone, with the space, the points and the order that it saw."""
        part, space = clone(template), self._space(template)
        own = part.get_params(deep=False)
        if "inducing_points" in offered.keys() & own:
            offered["inducing_points"] = space(offered["inducing_points"])
        offered |= {"random_state": self.seed, "kernel": self.kernel}
        part.set_params(**{k: v for k, v in offered.items() if k in own and own[k] is None})
        # Another's part may rely on the order that the rows came in.
        order = slice(None) if type(part) in _OURS else np.argsort(self.arrival)
        points = space(self.X)
        part.fit(points[order])
        return part, space, points, order

    def select(self, selector: Any, n_inducing: int) -> Selection:
        """Choose pseudo-points with a name, an estimator or an array."""
        template = SELECTORS[selector]() if isinstance(selector, str) else selector
        part, space, seen, points = None, Space(np.ones(1)), self.X, template
        if hasattr(template, "fit"):
            part, space, seen, _ = self._fit(template, n_inducing=n_inducing)
            points = _fitted_attribute(part, "inducing_points_", "cluster_centers_")
        Z = check_array(points, dtype=np.float64, order="C", input_name="selector")
        if Z.shape[1] != seen.shape[1]:
            raise ValueError(
                f"The selector's pseudo-points have {Z.shape[1]} columns, but X has "
                f"{seen.shape[1]}. They must be points in the space of X."
            )
        check_limit("The number of pseudo-points", len(Z), MAX_INDUCING, "Select fewer.")
        if space.kernel is None:
            return Selection(Z * space.scale, part)
        # There is no point between two levels, so the nearest rows stand in.
        step = -(-len(seen) // (_ROWS_A_POINT * len(Z)))
        return Selection(self.X[step * np.unique(NeighborIndex(seen[::step]).nearest(Z, 1))], part)

    def partition(
        self, partitioner: Any, block_size: int, Z: HostArray
    ) -> tuple[HostArray, Partition]:
        """Label the rows, from zero with no gaps, with a name or an estimator."""
        template = PARTITIONERS[partitioner]() if isinstance(partitioner, str) else partitioner
        part, space, _, order = self._fit(template, block_size=block_size, inducing_points=Z)
        found, n = np.ravel(_fitted_attribute(part, "labels_")), len(self.X)
        if len(found) != n:
            raise ValueError(
                f"The partitioner's labels_ has {len(found)} entries for {n} distinct rows. It "
                "must label each row that its fit is given."
            )
        labels = np.empty_like(found)
        labels[order] = found
        labels, names = renumber(labels)
        return labels, Partition(part, space, names)
