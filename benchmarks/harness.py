"""Clocks, child processes and the options that several benchmarks share."""

from __future__ import annotations

import argparse
import json
import os
import select
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

Record = dict[str, Any]
PACKAGE = "sparse_gp_sklearn"


def timed(
    call: Callable[[], Any], repeats: int = 1, clock: Callable[[], float] = time.perf_counter
) -> tuple[Any, float]:
    """The result of ``call`` and its median time in seconds."""
    seconds = []
    for _ in range(repeats):
        start = clock()
        result = call()
        seconds.append(clock() - start)
    return result, statistics.median(seconds)


def warm(call: Callable[[], Any], seconds: float = 1.0) -> tuple[Any, float]:
    """As :func:`timed`, after two calls to warm up: three or more calls that fill ``seconds``."""
    call()
    return timed(call, max(3, int(seconds / timed(call)[1])))


def command_line(description: str | None, tiny: bool = True) -> argparse.ArgumentParser:
    """A parser. A script that makes its own rows has ``--tiny``, which the tests use."""
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=description, formatter_class=formatter)
    if tiny:
        parser.add_argument("--tiny", action="store_true", help="too small to measure anything")
    return parser


def add_versions_option(parser: argparse.ArgumentParser) -> None:
    """``--versions`` gives a list of (name, folder)."""

    def version(text: str) -> tuple[str, str]:
        name, _, folder = text.rpartition("=")
        path = Path(folder).resolve()
        if not (path / PACKAGE / "__init__.py").exists():
            raise argparse.ArgumentTypeError(f"{folder} must hold the folder {PACKAGE}")
        return name or path.name, str(path)

    text = "other versions of this package, each as the root of its source"
    parser.add_argument(
        "--versions", nargs="+", default=[], type=version, metavar="[NAME=]FOLDER", help=text
    )


@contextmanager
def child(
    python: str | None = None, source: str | None = None, limit: float | None = None
) -> Iterator[Callable[..., Record]]:
    """A new process, as a function ``(job, *args)`` that runs jobs there, one after another.

    It imports the package from ``source``. A job raises TimeoutError after ``limit`` seconds.
    """
    command = [python or sys.executable, __file__, *filter(None, [source])]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def run(job: Callable[..., Record], *args: Any) -> Record:
        module = Path(job.__code__.co_filename).stem
        print(json.dumps([module, job.__name__, args]), file=process.stdin, flush=True)
        if not select.select([process.stdout], [], [], limit)[0]:
            raise TimeoutError(f"{job.__name__} took more than {limit} s.")
        if not (answer := process.stdout.readline()):
            raise SystemExit(f"{job.__name__}{args} ended its process.")
        return json.loads(answer)

    with process:
        try:
            yield run
        finally:
            process.kill()


def isolated(job: Callable[..., Record], *args: Any, **options: Any) -> Record:
    """Run ``job(*args)`` in a :func:`child` of its own, and add that process's peak memory."""
    with child(**options) as run:
        return run(job, *args) | run(peak_memory)


def peak_memory() -> Record:
    """The most resident memory that this process has held. Needs Linux."""
    kilobytes = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return {"peak_mb": int(kilobytes) / 1024}


def _serve() -> None:
    sys.path[1:1] = sys.argv[1:]
    # Whatever a library prints must not be taken for an answer.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        module, name, args = json.loads(line)
        print(json.dumps(getattr(__import__(module), name)(*args)), file=answers, flush=True)


if __name__ == "__main__":
    _serve()
