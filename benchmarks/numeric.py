"""Tables of numbers with no tuning: ours beside the peers and other versions of this package.

A tenth of the rows is held out. A small table's figures are means over five such splits, or over
five stratified folds for classes. The peers get standardised tables, and each method has a process
of its own. Intervals are 95%, and the time to predict includes standard deviations.

gpboost takes minutes on a large table. gpboost-sample learns its kernel from a few rows and then
predicts from all, so only its time to predict stands for GPBoost's.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial

import numpy as np
from datasets import has_classes, load, split, standardise
from harness import Record, add_versions_option, child, command_line, timed
from methods import METHODS
from report import report
from scoring import average, class_scores, scores
from sklearn.model_selection import StratifiedKFold

GROUPS = {
    "large": ["kin40k", "protein", "pol", "elevators"],
    "other": ["bike", "california_housing"],
    "small": ["boston", "concrete", "energy", "yacht", "wine"],
    "small-classes": ["australian", "breast", "crabs", "ionosphere", "pima", "sonar"],
    "large-classes": ["magic", "waveform"],
}
#: Below this many rows, one split is too noisy.
FEW_ROWS = 2000


def _splits(X: np.ndarray, y: np.ndarray, classify: bool) -> list[tuple[np.ndarray, ...]]:
    if len(y) >= FEW_ROWS:
        return [split(X, y)]
    if not classify:
        return [split(X, y, seed) for seed in range(5)]
    folds = StratifiedKFold(5, shuffle=True, random_state=0).split(X, y)
    return [(X[train], X[test], y[train], y[test]) for train, test in folds]


def _score(fit: Callable, classify: bool, raw: bool, X, X_test, y, y_test) -> Record:
    if not raw:
        X, X_test = standardise(X, X_test)
        y, y_test = (y, y_test) if classify else standardise(y, y_test)
    model, fit_seconds = timed(partial(fit, X, y))
    answer, seconds = timed(partial(model if classify else model.predict, X_test), repeats=3)
    if classify:
        found = class_scores(y_test, answer, np.unique(y))
    else:
        found = scores(y_test, *answer, y.std())
        found |= model.judge(X_test, y_test, y.std()) if model.judge else {}
    return {**found, "fit": fit_seconds, "predict": seconds}


def measure(name: str, folder: str, table: str, n_splits: int) -> Record:
    """One method on one table. The record is empty if the method is not for such a table."""
    method, (X, y), classify = METHODS[name], load(folder, table), has_classes(folder, table)
    fit = method.classifier if classify else method.regressor
    if fit is None or len(y) > method.most_rows:
        return {}
    __import__(method.module)
    splits = _splits(X, y, classify)[:n_splits]
    return average([_score(fit, classify, name == "ours", *parts) for parts in splits])


def compare(runners: dict[str, Callable[[str], Record]], tables: list[str]) -> Iterator[Record]:
    """The methods take turns on each table, so that a drift in the machine's speed hits all."""
    for table in tables:
        found = {}
        for method, run in runners.items():
            if record := run(table):
                found[method] = record
                loss = "rmse" if "rmse" in record else "log_loss"
                ratio = {}
                if method != "ours" and "ours" in found:
                    ratio = {"Our error / theirs": found["ours"][loss] / record[loss]}
                yield {"table": table, "method": method, **record, **ratio}


def totals(records: list[Record]) -> list[Record]:
    """Each method's times in all, and ours on the same tables as a share of them."""
    ours, rows = {r["table"]: r for r in records if r["method"] == "ours"}, []
    for method in dict.fromkeys(r["method"] for r in records):
        own = [r for r in records if r["method"] == method]
        row = {step: sum(r[step] for r in own) for step in ("fit", "predict")}
        if ours:
            same = [ours[r["table"]] for r in own]
            row |= {f"Our {step} / theirs": sum(r[step] for r in same) / row[step] for step in row}
        rows.append({"method": method, **row})
    return rows


def main() -> None:
    parser = command_line(__doc__, tiny=False)
    parser.add_argument("folder", help="a folder of numeric tables")
    parser.add_argument("--groups", nargs="+", default=list(GROUPS), choices=GROUPS)
    parser.add_argument("--tables", nargs="+", help="in place of the groups")
    parser.add_argument("--methods", nargs="+", default=["ours", "trees"], choices=METHODS)
    parser.add_argument("--splits", type=int, default=5, help="the most splits of a small table")
    add_versions_option(parser)
    args = parser.parse_args()
    groups = {"chosen": args.tables} if args.tables else {g: GROUPS[g] for g in args.groups}
    entrants = [(name, name, None) for name in METHODS if name in args.methods]
    entrants += [(name, "ours", source) for name, source in args.versions]

    def runner(method: str, run: Callable) -> Callable[[str], Record]:
        return lambda table: run(measure, method, args.folder, table, args.splits)

    with ExitStack() as stack:
        runners = {
            name: runner(method, stack.enter_context(child(source=source)))
            for name, method, source in entrants
        }
        for group, tables in groups.items():
            records = report(f"Tables: {group}", compare(runners, tables))
            report(f"Times in all: {group}", totals(records))


if __name__ == "__main__":
    main()
