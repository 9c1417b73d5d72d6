"""Progress reports during a fit."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

from ._fitting.problem import Report


class ProgressMixin:
    """Gives an estimator's search somewhere to report to."""

    verbose: int

    @contextmanager
    def _progress(self) -> Iterator[Report]:
        start = time.perf_counter()

        def report(stage: str, iteration: int, value: float) -> None:
            if self.verbose:
                seconds = time.perf_counter() - start
                print(f"{stage:>10} {iteration:4d}  objective {value:.5f}  {seconds:.1f} s")

        yield report
