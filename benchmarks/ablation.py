"""Score the defaults, and then each variant of the package's constants beside them.

A score is the mean over tables of log(variant / defaults), in per cent, so below zero is better.
"Changed" counts the tables whose scores moved. If it is zero, the override may have had no effect:
it can't reach a value that was copied at import, nor a case that starts a process.

A file of cases has either CASES, whose values take a seed and give X_train, y_train, X_test and
problems(mean, std), or GROUPS, whose values are dicts of functions that take a generator and raise.
"""

from __future__ import annotations

import argparse
import ast
import runpy
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from datasets import FOLDS, has_classes, load_raw, names
from harness import Record, command_line
from joblib import Parallel, delayed, parallel_config
from overrides import Overrides, overridden
from report import progress, report
from tables import measure, warm_up

from sparse_gp_sklearn import SparseGPRegressor

#: Each variant's values for attributes of the package's modules.
VARIANTS: dict[str, Overrides] = {
    "no scattered blocks": {"_search.samples.SCATTERED": 0},
    "no aim at errors": {"_search.aim.FEWEST_ROWS": 10**9},
    "no float32": {"_search.fit.ROUNDING": 0.0},
    "every step checked": {"_search.optimisers._NEXT_GAINS": 0.0},
    "no pieces": {"_search.design.PIECED_COLUMNS": 0},
    "no ranks": {"_search.design.UNEVEN": 0.0},
    "no means of levels": {"_search.design.ROWS_A_MEAN": 10**9},
    "no cycles": {"_search.design.CYCLES": ()},
    "no warp": {"_search.adapt.POWERS": (1.0,)},
    "no effects of single values": {"_likelihood.effects.FEWEST_VALUES": 10**9},
}
SCORES = {
    "rmse": "RMSE (%)",
    "quantile_loss": "Quantile loss (%)",
    "log_loss": "Log loss (%)",
}


def score_table(overrides: Overrides, folder: str, name: str, n_rows: int, n_folds: int) -> Record:
    X, y = load_raw(folder, name)
    rows = np.random.default_rng(0).permutation(len(y))[:n_rows]  # a file may be sorted
    table = X.iloc[rows], y.to_numpy()[rows], has_classes(folder, name)
    warm_up()
    with overridden(overrides):
        return measure("ours", *table, n_folds, time.process_time)


def _check_prediction(make: Callable, seed: int) -> None:
    case = make(seed)
    model = SparseGPRegressor(random_state=0).fit(case.X_train, case.y_train)
    if problems := case.problems(*model.predict(case.X_test, return_std=True)):
        raise AssertionError("; ".join(problems))


def _check_behaviour(check: Callable, seed: int) -> None:
    check(np.random.default_rng(seed))


def read_cases(spec: str) -> dict[str, Callable[[int], None]]:
    """The checks that ``FILE[:NAME,...]`` names, each of which takes a seed."""
    path, _, wanted = spec.partition(":")
    file = runpy.run_path(path)
    groups, run = (
        (file["GROUPS"], _check_behaviour)
        if "GROUPS" in file
        else ({"": file["CASES"]}, _check_prediction)
    )
    checks = {
        name: partial(run, case)
        for group, cases in groups.items()
        for name, case in cases.items()
        if not wanted or {group, name} & set(wanted.split(","))
    }
    if not checks:
        raise SystemExit(f"{path} has no group or case named {wanted}.")
    return checks


def run_case(overrides: Overrides, spec: str, name: str, seed: int) -> Record | None:
    """How a case fails, if it does."""
    check = read_cases(spec)[name]
    with overridden(overrides):
        try:
            check(seed)
        except Exception as error:
            reason = " ".join(f"{type(error).__name__}: {error}".split())[:100]
            return {"case": name, "seed": seed, "reason": reason}
    return None


def summary(found: list[Record], defaults: list[Record]) -> Record:
    """One variant's scores on some tables, beside the defaults' on the same."""
    if not found:
        return {}
    pairs, row = list(zip(found, defaults, strict=True)), {}
    for score, heading in SCORES.items():
        if logs := [np.log(new[score] / old[score]) for new, old in pairs if score in new]:
            row[heading] = f"{100 * np.mean(logs):+.2f}"
    if misses := [new["miss"] for new in found if "miss" in new]:
        row |= {"miss": np.mean(misses), "largest_miss": max(misses)}
    seconds = np.array([[each["fit"] + each["predict"] for each in pair] for pair in pairs])
    row["Time (%)"] = f"{100 * np.log(seconds[:, 0] / seconds[:, 1]).mean():+.0f}"
    row["Processor (s)"] = seconds[:, 0].sum()
    changed = sum(any(new.get(score) != old.get(score) for score in SCORES) for new, old in pairs)
    return row | {"changed": changed}


def _assignment(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name, ast.literal_eval(value)
    except (SyntaxError, ValueError):
        raise argparse.ArgumentTypeError(f"{text} is not NAME=VALUE with a literal value") from None


def _arguments() -> argparse.Namespace:
    parser = command_line(__doc__, tiny=False)
    add = parser.add_argument
    add("folders", nargs="*", help="folders of raw or numeric tables")
    add("--tables", nargs="+", help="all by default")
    add("--rows", type=int, default=5_000, help="the most rows of a table")
    add("--folds", type=int, default=FOLDS, help="the most folds of a table")
    add("--cases", nargs="+", default=[], metavar="FILE[:NAME,...]", help="of groups or cases")
    add("--seeds", nargs="+", type=int, default=[0], help="of the cases")
    add("--variants", nargs="*", choices=VARIANTS, help="all by default, or none with --set")
    each = {"nargs": "+", "action": "append", "default": [], "type": _assignment}
    add("--set", **each, metavar="NAME=VALUE", help="each use is one more variant")
    add("--each", action="store_true", help="also show each table's scores")
    add("--workers", type=int, default=2, help="processes, of one thread each")
    return parser.parse_args()


def main() -> None:
    args = _arguments()
    chosen = args.variants if args.variants is not None else [] if args.set else VARIANTS
    variants = {"defaults": {}} | {name: VARIANTS[name] for name in chosen}
    variants |= {" ".join(f"{k}={v}" for k, v in pairs): dict(pairs) for pairs in args.set}
    for overrides in variants.values():
        with overridden(overrides):  # finds a wrong name before any time is spent
            pass
    tables = [(folder, name) for folder in args.folders for name in names(folder)]
    if args.tables:
        if unknown := set(args.tables) - {name for _, name in tables}:
            raise SystemExit(f"No folder has {', '.join(sorted(unknown))}.")
        tables = [table for table in tables if table[1] in args.tables]
    cases = [(s, name, seed) for s in args.cases for name in read_cases(s) for seed in args.seeds]

    rows, details, failures, defaults = [], [], [], None
    with parallel_config("loky", inner_max_num_threads=1), Parallel(args.workers) as parallel:
        for variant, overrides in variants.items():
            jobs = [delayed(score_table)(overrides, *t, args.rows, args.folds) for t in tables]
            results = parallel(jobs + [delayed(run_case)(overrides, *case) for case in cases])
            found, failed = results[: len(tables)], list(filter(None, results[len(tables) :]))
            defaults, label = defaults or found, {"variant": variant}
            count = {"failed_cases": len(failed)} if cases else {}
            rows.append(progress(label | summary(found, defaults) | count))
            details += [{"table": t[1]} | label | r for t, r in zip(tables, found, strict=True)]
            failures += [progress(label | failure) for failure in failed]
    if args.each:
        report("Each table", sorted(details, key=lambda row: row["table"]))
    report("Variants beside the defaults", rows)
    report("Cases that fail", failures)


if __name__ == "__main__":
    main()
