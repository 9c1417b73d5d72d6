"""Bring an estimator that was pickled in format 1 to format 2.

Its weights are counts, its neighbours don't fade, and it keeps no observations.
"""

from typing import Any

import numpy as np

from .._data.columns import Schema
from .._execution.chunks import Rows
from .._likelihood.gaussian import Gaussian
from .._likelihood.probit import Probit

type State = dict[str, Any]


def _regressor(old: State) -> State:
    model = dict(old["_model"])
    target, rows, partition = model.pop("target"), model["rows"], model["partition"]
    del model["format"], model["searched"]
    likelihood = Gaussian(shift=target["mean"], scale=target["scale"])
    model |= {
        "history": {"settled": model.pop("settled")},
        "reading": (likelihood, ()),
        "selection": (old["inducing_points_"], old["selector_"]),
        "rows": rows | {"repeats": rows["weight"] - 1.0},
        "origin": rows["X"][len(rows["X"]) // 2] if len(rows["X"]) else None,
        "block_size": old["block_size_"],
        "noise_variance": np.ravel(old["noise_variance_"]),
    }
    if partition:
        model["partition"] = {name: partition[name] for name in ("partitioner", "names")}
        model["partition"]["space"] = {"scale": partition["scale"]}
    kernel, *own, n_features = old["_started_from"]
    return {
        "_models": [model],
        "_targets": [np.arange(len(target["scale"]))],
        "_started_from": (kernel, n_features, *own, repr("auto")),
        "likelihood_": likelihood,
    }


def _classifier(old: State) -> State:
    several = len(old["_latents"]) > 1
    selectors = old["selector_"] if several else [old["selector_"]]
    no_rows = Rows(np.zeros((0, old["n_features_in_"])), np.zeros((0, 1)), *np.zeros((4, 0)))
    common = {
        "history": {},
        "fixed_noise": 0.0,
        "reading": (Probit(), ()),
        "approximation": (old["power_"],),
        "prediction": "inducing",
        "n_neighbors": 0,
        "rows": no_rows._asdict(),
        "labels": np.zeros(0, dtype=int),
        "partition": None,
        "block_size": 1,
        "noise_variance": np.zeros(1),
    }
    models = [
        common
        | {name: each[name] for name in ("kernel", "posterior")}
        | {"selection": (each["posterior"]["Z"], selector)}
        for each, selector in zip(old["_latents"], selectors, strict=True)
    ]
    kernel, *own, n_features = old["_started_from"]
    sizes = {"block_size_": 1, "n_neighbors_": 0, "partitioner_": None}
    return {name: [value] * len(models) if several else value for name, value in sizes.items()} | {
        "_models": models,
        "_class_factors": np.ones(len(old["classes_"])),
        "_started_from": (kernel, n_features, *own),
        "prediction_": "inducing",
    }


def migrated(old: State) -> State:
    """The attributes in format 2, or as they are unless they are a fitted model's in format 1."""
    if not old.keys() & {"_model", "_latents"}:
        return old
    new = {name: value for name, value in old.items() if name not in ("_model", "_latents")}
    new |= _regressor(old) if "_model" in old else _classifier(old)
    for model in new["_models"]:
        model |= {"moves": old["optimize_inducing_"], "fades": False, "n_iter": old["n_iter_"]}
    schema = Schema.of_release(old["n_features_in_"], old.get("feature_names_in_"))
    return new | {"_format": 2, "_schema": schema.to_state(), "_importances": []}
