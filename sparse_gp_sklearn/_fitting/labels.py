"""Turn labels and weights into distinct rows, and those into problems of two classes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.class_weight import compute_class_weight

from .._execution.backend import HostArray
from .._validation import check_choice
from .data import TrainingSet, merge_rows, per_row


def merge_labelled(
    X: HostArray, y: HostArray, sample_weight: ArrayLike | None, class_weight: Any
) -> tuple[HostArray, TrainingSet]:
    """The classes that have weight, and the distinct (row, label) pairs.

    The rows' y holds positions in the classes.
    """
    if not isinstance(class_weight, Mapping):
        check_choice("class_weight", class_weight, ["balanced", None], "a dict")
    classes, codes = np.unique(y, return_inverse=True)
    weight = per_row("sample_weight", sample_weight, len(X), 1.0)
    if class_weight == "balanced":
        totals = np.bincount(codes, weight)
        factors = totals.sum() / np.where(totals > 0, totals * np.count_nonzero(totals), 1.0)
    else:
        factors = compute_class_weight(class_weight and dict(class_weight), classes=classes, y=y)
    factors = per_row("class_weight", factors, len(classes), 1.0)
    data = merge_rows(X, codes, weight * factors[codes], blocks=codes)
    present, codes = np.unique(codes[data.arrival], return_inverse=True)
    if len(present) < 2:
        raise ValueError(
            f"y has only one class with a weight above zero, {classes[present].tolist()[0]!r}. "
            "A classifier needs rows of at least two classes."
        )
    rows = data.rows._replace(y=codes[:, None], scatter=data.rows.scatter[:, 0])
    return classes[present], TrainingSet(rows, None, data.arrival)


def against_rest(data: TrainingSet, code: int) -> TrainingSet:
    """The same rows, with y at 1 for one class and at −1 for the others."""
    return replace(data, rows=data.rows._replace(y=np.where(data.rows.y == code, 1.0, -1.0)))


def draw(data: TrainingSet, most: int, rng: np.random.RandomState) -> TrainingSet:
    """At most ``most`` rows of a two-class problem, of which the rarer class gets up to half.

    Sampling by label does little but shift the latent function, so its kernel can be learned
    from the sample, however rare one class is.
    """
    if data.rows.size <= most:
        return data
    rare, common = sorted((np.flatnonzero(data.rows.y == sign) for sign in (1, -1)), key=len)
    rare = rng.permutation(rare)[: most // 2]
    index = np.sort(np.append(rare, rng.permutation(common)[: most - len(rare)]))
    return TrainingSet(data.rows.take(index), None, data.arrival[index])
