"""What every benchmark shares: data, scores, timing, child processes and tables."""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Record = dict[str, Any]


def load(folder: str | Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Read ``<folder>/*/<name>.csv.gz``: a header row, then rows with the target last."""
    paths = sorted(Path(folder).glob(f"*/{name}.csv.gz"))
    if not paths:
        raise SystemExit(f"No {name}.csv.gz in the subfolders of {folder}.")
    table = np.loadtxt(paths[0], delimiter=",", skiprows=1)
    return table[:, :-1], table[:, -1]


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


def scores(y: np.ndarray, mean: np.ndarray, std: np.ndarray | None, scale: float) -> Record:
    """RMSE, negative log predictive density and 95% coverage, in units of ``scale``."""
    found = {"rmse": float(np.sqrt(np.mean((y - mean) ** 2)) / scale)}
    if std is not None:
        z = (y - mean) / std
        found["nlpd"] = float(np.mean(0.5 * z**2 + np.log(np.sqrt(2 * np.pi) * std / scale)))
        found["coverage"] = float(np.mean(np.abs(z) <= 1.959964))
    return found


def timed(call: Callable[[], Any], repeats: int = 1) -> tuple[Any, float]:
    """The result of ``call`` and its median time in seconds."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    return result, statistics.median(seconds)


def warm(call: Callable[[], Any], seconds: float = 1.0) -> tuple[Any, float]:
    """As :func:`timed`, after two calls to warm up: three or more calls that fill ``seconds``."""
    call()
    return timed(call, max(3, int(seconds / timed(call)[1])))


def command_line(description: str | None) -> argparse.ArgumentParser:
    """A parser with the option that the tests use."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--tiny", action="store_true", help="a smoke run, too small to measure")
    return parser


def isolated(job: Callable[..., Record], *args: Any, python: str | None = None) -> Record:
    """Run ``job(*args)`` in a new process, and add that process's peak memory to its record."""
    module = Path(job.__code__.co_filename).stem
    command = [python or sys.executable, __file__, module, job.__name__, json.dumps(args)]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(output.splitlines()[-1])


def peak_megabytes(reset: bool = False) -> float:
    """The most resident memory that this process has held, since the last reset. Needs Linux."""
    if reset:
        Path("/proc/self/clear_refs").write_text("5")
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def show(record: Record) -> None:
    """Print one result as a line of ``name=value`` pairs."""
    cells = (f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in record.items())
    print("  ".join(cells), flush=True)


if __name__ == "__main__":
    function = getattr(__import__(sys.argv[1]), sys.argv[2])
    print(json.dumps({**function(*json.loads(sys.argv[3])), "peak_mb": peak_megabytes()}))
