"""Labels as classes, their weights, and problems of one class against the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from .._execution.backend import HostArray
from .._validation import check_choice
from .arguments import check_weight, per_row, read_labels
from .cells import as_array
from .rows import Observations
from .shards import Given

#: Sorted labels, and the total weight of each.
type Totals = tuple[HostArray, HostArray]


def _totals(labels: HostArray, weight: HostArray) -> Totals:
    distinct, codes = np.unique(labels, return_inverse=True)
    return distinct, np.bincount(codes, weight)


def class_totals(given: Given) -> Totals:
    """Those of the arguments of ``fit``, or of a piece of them."""
    n = given["X"].shape[0]
    weight = per_row("sample_weight", given["sample_weight"], n, 1.0)
    return _totals(read_labels(given["y"], n), weight)


def joined_totals(left: Totals, right: Totals) -> Totals:
    """Those of two pieces."""
    return _totals(*map(np.concatenate, zip(left, right, strict=True)))


def class_factors(class_weight: Any, labels: HostArray, totals: HostArray) -> HostArray:
    """The factor on each label's probability. A label that is no class has zero."""
    if not isinstance(class_weight, Mapping):
        check_choice("class_weight", class_weight, ["balanced", None], "a dict")
    check_weight(totals)
    if class_weight == "balanced":
        factors = totals.max() / np.where(totals > 0, totals, 1.0)
    else:
        chosen = class_weight and dict(class_weight)
        factors = compute_class_weight(chosen, classes=labels, y=labels)
    factors = per_row("class_weight", factors, len(labels), 1.0) * (totals > 0)
    if np.count_nonzero(factors) < 2:
        only = labels.tolist()[factors.argmax()]
        raise ValueError(
            f"y has only one class with a weight above zero, {only!r}. A classifier needs rows of "
            "at least two classes."
        )
    return np.asarray(factors)


def read_codes(classes: HostArray, y: Any, n: int) -> HostArray:
    """A column of positions among the classes, with -1 for any other label."""
    labels = as_array(y).ravel()
    codes = np.searchsorted(classes, labels).clip(max=len(classes) - 1)
    return np.where(classes[codes] == labels, codes, -1.0)[:, None]


def against_rest(code: int | Sequence[int], data: Observations) -> Observations | None:
    """The merged observations of the classes, with y at 1 for one class and 0 for the rest."""
    weight = data.weight * (data.y[:, 0] >= 0)
    return replace(data, y=1.0 * np.isin(data.y, code), weight=weight).merged() or None
