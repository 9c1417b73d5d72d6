"""Raw tables with no tuning: ours beside CatBoost and a quantile forest, each on all cores.

Scores pool the test rows of the folds. Times are wall seconds a fold, and a peer's include its
encoding. A ratio is our figure over the peer's, and that of times is for fit and predict together.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from datasets import FOLDS, folds, has_classes, load_raw, names, synthetic_raw
from harness import Record, command_line, timed
from report import report
from scipy.stats import gmean
from scoring import LEVELS, average, class_scores, coverage, quantile_scores, rmse
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold
from sklearn.preprocessing import TargetEncoder

from sparse_gp_sklearn import (
    SparseGPClassifier,
    SparseGPRegressor,
    predict_interval,
    predict_quantiles,
)

#: Each score with the peer that it is judged by.
RIVALS = {"rmse": "catboost", "quantile_loss": "forest", "log_loss": "catboost", "time": "catboost"}
RATIOS = {
    "rmse": "RMSE / CatBoost's",
    "quantile_loss": "Quantile loss / the forest's",
    "log_loss": "Log loss / CatBoost's",
    "time": "Time / CatBoost's",
}


class Fitted(NamedTuple):
    #: Gives means, or the probabilities of the sorted classes.
    predict: Callable[[pd.DataFrame], np.ndarray]
    quantiles: Callable[[pd.DataFrame], np.ndarray] | None = None


def ours(X: pd.DataFrame, y: np.ndarray, classify: bool) -> Fitted:
    if classify:
        return Fitted(SparseGPClassifier(random_state=0).fit(X, y).predict_proba)
    model = SparseGPRegressor(random_state=0).fit(X, y)
    return Fitted(model.predict, partial(predict_quantiles, model, quantiles=LEVELS))


@cache
def warm_up() -> None:
    """Pay for what only a process's first fit does."""
    X, y = synthetic_raw(30)
    ours(X, y, classify=False).predict(X)


def _text(X: pd.DataFrame) -> list[str]:
    return list(X.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"]))


def _for_peers(X: pd.DataFrame) -> pd.DataFrame:
    """Dates become days, and a gap in text becomes a level."""
    X, epoch = X.copy(), pd.Timestamp(0, tz="UTC")
    for column in X.select_dtypes(["datetime", "datetimetz"]):
        X[column] = (pd.to_datetime(X[column], utc=True) - epoch) / pd.Timedelta(days=1)
    for column in _text(X):
        X[column] = X[column].fillna("missing").astype(str)
    return X


def catboost(X: pd.DataFrame, y: np.ndarray, classify: bool) -> Fitted:
    from catboost import CatBoostClassifier, CatBoostRegressor

    kind = CatBoostClassifier if classify else CatBoostRegressor
    model = kind(cat_features=_text(X), random_seed=0, verbose=False, allow_writing_files=False)
    model.fit(_for_peers(X), y)
    return Fitted(lambda X: (model.predict_proba if classify else model.predict)(_for_peers(X)))


def forest(X: pd.DataFrame, y: np.ndarray, classify: bool) -> Fitted:
    from quantile_forest import RandomForestQuantileRegressor

    levels = TargetEncoder(target_type="continuous", cv=KFold(shuffle=True, random_state=0))
    encoder = make_column_transformer(
        (levels, _text(X)), remainder=SimpleImputer(strategy="median")
    )
    model = RandomForestQuantileRegressor(
        min_samples_leaf=3, max_features=0.5, max_samples_leaf=None, n_jobs=-1, random_state=0
    ).fit(encoder.fit_transform(_for_peers(X), y), y)

    def predict(X: pd.DataFrame, quantiles: Any = "mean") -> np.ndarray:
        return model.predict(encoder.transform(_for_peers(X)), quantiles=quantiles)

    return Fitted(predict, partial(predict, quantiles=LEVELS.tolist()))


#: Each method with the module to import before the clock starts.
METHODS = {
    "ours": (ours, "sparse_gp_sklearn"),
    "catboost": (catboost, "catboost"),
    "forest": (forest, "quantile_forest"),
}


def measure(
    method: str,
    X: pd.DataFrame,
    y: np.ndarray,
    classify: bool,
    n_folds: int,
    clock: Callable[[], float] = time.perf_counter,
) -> Record:
    """The scores and times of one method on one shuffled table."""
    fit, module = METHODS[method]
    __import__(module)
    truth, means, quantiles, times = [], [], [], []
    for train, test in folds(len(y), n_folds):
        seconds = {}
        model, seconds["fit"] = timed(partial(fit, X.iloc[train], y[train], classify), 1, clock)
        for name, found in {"predict": means, "quantiles": quantiles}.items():
            if call := getattr(model, name):
                values, seconds[name] = timed(partial(call, X.iloc[test]), 1, clock)
                found.append(values)
        truth.append(y[test])
        times.append(seconds)
    truth, means = np.concatenate(truth), np.concatenate(means)
    if classify:
        return class_scores(truth, means, np.unique(y)) | average(times)
    spread = quantile_scores(truth, means, np.concatenate(quantiles)) if quantiles else {}
    return {"rmse": rmse(truth, means) / truth.std(), **spread, **average(times)}


def compare(folder: str, tables: list[str], methods: list[str], n_folds: int) -> Iterator[Record]:
    for name in tables:
        (X, y), classify = load_raw(folder, name), has_classes(folder, name)
        for method in methods:
            if not (classify and method == "forest"):
                found = measure(method, X, y.to_numpy(), classify, n_folds)
                yield {"table": name, "method": method, **found}


def ratios(records: list[Record]) -> list[Record]:
    """Our figures over the peers', for each table and in summary. A miss stays as it is."""
    found = {(r["table"], r["method"]): r | {"time": r["fit"] + r["predict"]} for r in records}
    rows = []
    for (table, method), own in found.items():
        if method == "ours":
            row = {
                RATIOS[score]: own[score] / found[table, peer][score]
                for score, peer in RIVALS.items()
                if score in own and (table, peer) in found
            }
            rows.append({"table": table, **row, **({"miss": own["miss"]} if "miss" in own else {})})
    columns = {
        key: [row[key] for row in rows] for key in (rows[0] if rows else ()) if key != "table"
    }
    means = {key: (np.mean if key == "miss" else gmean)(values) for key, values in columns.items()}
    largest = {key: max(values) for key, values in columns.items()}
    return [*rows, {"table": "mean", **means}, {"table": "largest", **largest}] if columns else []


def forecast(folder: str, name: str) -> Iterator[Record]:
    """Forecast each of the last two calendar years from the dates before it."""
    X, y = load_raw(folder, name)
    X = X.select_dtypes(["datetime", "datetimetz"]).iloc[:, :1]
    if X.empty:
        raise SystemExit(f"{name} has no column of dates to forecast from.")
    dates = X.iloc[:, 0]
    by_date = y.groupby(dates).mean()
    for year in sorted(set(dates.dt.year))[-2:]:
        past, future = dates.dt.year < year, dates.dt.year == year
        model = SparseGPRegressor(random_state=0).fit(X[past], y[past])
        truth = y[future].to_numpy()
        last_year = by_date.reindex(dates[future] - pd.Timedelta(weeks=52), method="nearest")
        error, naive = rmse(truth, model.predict(X[future])), rmse(truth, last_year.to_numpy())
        yield {
            "year": str(year),
            "rmse": error,
            "same_weekday_last_year": naive,
            "ratio": error / naive,
            "coverage": coverage(truth, *predict_interval(model, X[future], coverage=0.9)),
        }


def main() -> None:
    parser = command_line(__doc__, tiny=False)
    parser.add_argument("folder", help="a folder of shuffled raw tables")
    parser.add_argument("--tables", nargs="*", help="all by default, and none if the list is empty")
    parser.add_argument("--methods", nargs="+", default=list(METHODS), choices=METHODS)
    parser.add_argument("--folds", type=int, default=FOLDS, help="the most folds of a table")
    parser.add_argument("--forecast", metavar="TABLE", help="also forecast this from its dates")
    args = parser.parse_args()
    tables = names(args.folder) if args.tables is None else args.tables
    for task, classify in {"Regression": False, "Classification": True}.items():
        chosen = [name for name in tables if has_classes(args.folder, name) == classify]
        records = report(task, compare(args.folder, chosen, args.methods, args.folds))
        report(f"{task}: ours beside the peers. Means of ratios are geometric.", ratios(records))
    if args.forecast:
        title = f"Forecasts of {args.forecast} from the date alone, with 90% intervals"
        report(title, forecast(args.folder, args.forecast))


if __name__ == "__main__":
    main()
