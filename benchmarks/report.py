"""Results as reStructuredText tables, ready for the manual. Progress goes to standard error."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from harness import Record

#: The headings that are more than a key with a capital.
HEADINGS = {
    "rmse": "RMSE",
    "nlpd": "NLPD",
    "fit": "Fit (s)",
    "predict": "Predict (s)",
    "quantiles": "Quantiles (s)",
    "seconds": "Time (s)",
    "peak_mb": "Peak (MB)",
    "beyond_files_mb": "Beyond the files (MB)",
    "miss": "Worst-fifth miss",
    "vfe": "VFE",
    "gemm_share": "Share of the product's rate",
    "rows_mb": "Rows (MB)",
    "between_workers_mb": "Between workers (MB)",
    "all_traffic_mb": "All traffic (MB)",
}
PERCENTAGES = {"coverage", "accuracy", "gemm_share"}


def _heading(key: str) -> str:
    return HEADINGS.get(key, key[0].upper() + key[1:].replace("_", " "))


def _cell(key: str, value: Any) -> str:
    if isinstance(value, str):
        return value
    if key in PERCENTAGES:
        return f"{value:.1%}"
    if isinstance(value, int) or abs(value) >= 100:
        return f"{value:,.0f}"
    # A ratio near one needs its third decimal.
    return f"{value:.3f}" if 0.1 <= abs(value) < 2 else f"{value:.3g}"


def progress(record: Record) -> Record:
    """Show a result as it arrives, so that an interrupted run loses nothing."""
    print("  ".join(f"{k}={_cell(k, v)}" for k, v in record.items()), file=sys.stderr, flush=True)
    return record


def report(title: str, records: Iterable[Record]) -> list[Record]:
    """Print a table with a column for each key. A generator's rows also show as progress."""
    rows = records if isinstance(records, list) else list(map(progress, records))
    if not rows:
        return rows
    keys = list(dict.fromkeys(key for row in rows for key in row))
    head = list(map(_heading, keys))
    body = [[_cell(key, row.get(key, "")) for key in keys] for row in rows]
    widths = [max(map(len, column)) for column in zip(head, *body, strict=True)]
    rule = ["=" * width for width in widths]
    lines = (" ".join(map(str.ljust, row, widths)) for row in [rule, head, rule, *body, rule])
    print(title, "", *map(str.rstrip, lines), "", sep="\n", flush=True)
    return rows
