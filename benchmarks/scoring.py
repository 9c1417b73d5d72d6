"""Scores of predictions, in standard deviations of the target."""

from __future__ import annotations

import numpy as np
from harness import Record

#: Twice the mean pinball loss at these levels is the quantile loss, which is near the CRPS.
LEVELS = np.linspace(0.05, 0.95, 19)


def rmse(y: np.ndarray, mean: np.ndarray) -> float:
    return float(np.sqrt(np.mean((y - mean) ** 2)))


def coverage(y: np.ndarray, low: np.ndarray, high: np.ndarray) -> float:
    return float(np.mean((low <= y) & (y <= high)))


def scores(y: np.ndarray, mean: np.ndarray, std: np.ndarray | None, scale: float) -> Record:
    """RMSE, and a Gaussian's negative log predictive density and 95% coverage."""
    found = {"rmse": rmse(y, mean) / scale}
    if std is not None:
        z = (y - mean) / std
        found["nlpd"] = float(np.mean(0.5 * z**2 + np.log(np.sqrt(2 * np.pi) * std / scale)))
        found["coverage"] = coverage(z, -1.959964, 1.959964)
    return found


def quantile_scores(y: np.ndarray, mean: np.ndarray, quantiles: np.ndarray) -> Record:
    """The quantile loss at LEVELS, and the worst-fifth miss.

    The miss is how far the 90% intervals' coverage strays, in the worst fifth of the rows by
    predicted mean. A target on an interval's end, as counts often are, may count either way.
    """
    above = y[:, None] - quantiles
    pinball = above * (LEVELS - (above < 0))
    inside = np.minimum(above[:, 0], -above[:, -1])[np.argsort(mean, kind="stable")]
    miss = max(
        abs(np.clip(0.9, np.mean(fifth > 0), np.mean(fifth >= 0)) - 0.9)
        for fifth in np.array_split(inside, 5)
    )
    return {"quantile_loss": float(2 * pinball.mean() / y.std()), "miss": float(miss)}


def class_scores(y: np.ndarray, probabilities: np.ndarray, classes: np.ndarray) -> Record:
    """Log loss and accuracy. ``classes`` is sorted."""
    from sklearn.metrics import log_loss

    return {
        "log_loss": float(log_loss(y, probabilities, labels=classes)),
        "accuracy": float(np.mean(classes[probabilities.argmax(axis=1)] == y)),
    }


def average(records: list[Record]) -> Record:
    return {key: float(np.mean([record[key] for record in records])) for key in records[0]}
