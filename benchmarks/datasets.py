"""Tables from a folder, their splits, and made-up rows.

A folder holds ``regression/<name>.csv.gz`` and ``classification/<name>.csv.gz``, each with a header
row and the target last. pandas is imported only when it is used, since a peer may lack it.
"""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np

FOLDS = 5
#: A small table is scored on more of its folds, until it has this many test rows.
TEST_ROWS = 1000


def locate(folder: str | Path, name: str) -> Path:
    paths = sorted(Path(folder).glob(f"*/{name}.csv.gz"))
    if not paths:
        raise SystemExit(f"No {name}.csv.gz in the subfolders of {folder}.")
    return paths[0]


def names(folder: str | Path) -> list[str]:
    """Every table of a folder."""
    paths = sorted(Path(folder).glob("*/*.csv.gz"))
    if not paths:
        raise SystemExit(f"No .csv.gz files in the subfolders of {folder}.")
    return [path.name.removesuffix(".csv.gz") for path in paths]


def has_classes(folder: str | Path, name: str) -> bool:
    return locate(folder, name).parent.name == "classification"


def load_raw(folder: str | Path, name: str) -> tuple[Any, Any]:
    """X and y as pandas reads them, with text and gaps. ISO dates are parsed."""
    import pandas as pd

    table = pd.read_csv(locate(folder, name))
    for column in table.select_dtypes(exclude=["number", "bool"]):
        if table[column].dropna().astype(str).str.match(r"\d{4}-\d\d-\d\d").all():
            table[column] = pd.to_datetime(table[column])
    return table.iloc[:, :-1], table.iloc[:, -1]


def load(folder: str | Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """X and y of a table of numbers."""
    table = np.loadtxt(locate(folder, name), delimiter=",", skiprows=1)
    return table[:, :-1], table[:, -1]


def folds(n: int, most: int = FOLDS) -> list[tuple[np.ndarray, np.ndarray]]:
    """The training and test rows of a shuffled table. Fold k tests every fifth row from row k."""
    count = min(most, FOLDS, math.ceil(TEST_ROWS * FOLDS / n))
    tests = (np.arange(k, n, FOLDS) for k in range(count))
    return [(np.delete(np.arange(n), test), test) for test in tests]


def split(X: np.ndarray, y: np.ndarray, seed: int = 0) -> tuple[np.ndarray, ...]:
    """Shuffle and hold out a tenth: ``X_train, X_test, y_train, y_test``."""
    test, train = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) // 10])
    return X[train], X[test], y[train], y[test]


def standardise(train: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scale both arrays by the mean and standard deviation of the first."""
    scale = np.where(np.ptp(train, axis=0) > 0, train.std(axis=0), 1.0)
    return (train - train.mean(axis=0)) / scale, (test - train.mean(axis=0)) / scale


def synthetic(n: int, d: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """A smooth function of all ``d`` Gaussian columns, with noise of 0.1."""
    directions = np.random.default_rng(d).standard_normal((d, 3)) / np.sqrt(d)
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    t = X @ directions
    return X, np.sin(2 * t[:, 0]) + t[:, 1] * np.cos(t[:, 2]) + 0.1 * rng.standard_normal(n)


def synthetic_raw(n: int, seed: int = 0) -> tuple[Any, np.ndarray]:
    """Five columns of numbers, text with 5 and with 200 levels, and a date. Two have gaps."""
    import pandas as pd

    X, y = synthetic(n, 5, seed)
    table, rng = pd.DataFrame(X, columns=list("abcde")), np.random.default_rng([seed, 1])
    for name, count in {"kind": 5, "town": 200}.items():
        codes = rng.integers(count, size=n)
        table[name] = np.array([f"{name} {i}" for i in range(count)], dtype=object)[codes]
        y += 0.3 * np.random.default_rng(count).standard_normal(count)[codes]
    days = rng.integers(1000, size=n)
    table["date"] = np.datetime64("2020-01-01") + days.astype("timedelta64[D]")
    for name in ("a", "kind"):
        table[name] = table[name].mask(rng.random(n) < 0.1)
    return table, y + 0.3 * np.sin(2 * np.pi * days / 365.25)
