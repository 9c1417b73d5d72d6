"""The plain, versioned form in which models are pickled. It names none of our private classes."""

from __future__ import annotations

from dataclasses import astuple, fields
from typing import Any

import numpy as np

from .._covariance import compile_kernel
from .._data.columns import Schema
from .._data.counting import Counting
from .._data.rows import Observations
from .._data.training import Reading
from .._execution.chunks import Rows
from .._inference.objective import Approximation
from .._inference.posterior import Posterior, Sums
from .._inference.prior import Prior
from .._likelihood.gaussian import Gaussian
from .._likelihood.probit import Probit
from .model import History, Model
from .parts import Partition, Selection, Space

#: Raise this when the stored form changes, and add a migration from the last one.
FORMAT = 2


def _plain(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value)}


def _to_state(model: Model) -> dict[str, Any]:
    prior, partition, history = model.posterior.prior, model.partition, model.history
    arrays = {"spread": prior.covariance.spread, "Z": prior.Z, "Luu_inv": prior.Luu_inv}
    observations = {
        name: (data := getattr(history, name)) and _plain(data) for name in ("data", "judged")
    }
    return _plain(model) | {
        "reading": (model.reading.likelihood, tuple(model.reading.counting)),
        "approximation": astuple(model.approximation),
        "posterior": arrays | model.posterior.sums._asdict(),
        "selection": tuple(model.selection),
        "rows": model.rows._asdict(),
        "partition": partition and _plain(partition) | {"space": _plain(partition.space)},
        "history": history._asdict() | observations,
    }


def _from_state(state: dict[str, Any]) -> Model:
    arrays, partition, history = state["posterior"], state["partition"], state["history"]
    covariance = compile_kernel(state["kernel"], arrays["spread"], state["fixed_noise"])
    prior = Prior(covariance, arrays["Z"], arrays["Luu_inv"])
    observations = {k: history[k] and Observations(**history[k]) for k in ("data", "judged")}
    restored = {
        "reading": Reading(state["reading"][0], Counting(*state["reading"][1])),
        "approximation": Approximation(*state["approximation"]),
        "posterior": Posterior.build(prior, Sums(*(arrays[name] for name in Sums._fields))),
        "selection": Selection(*state["selection"]),
        "rows": Rows(**state["rows"]),
        "partition": partition and Partition(**partition | {"space": Space(**partition["space"])}),
        "history": History(**history | observations),
    }
    return Model(**state | restored)


def store(attributes: dict[str, Any]) -> dict[str, Any]:
    """An estimator's attributes, in the stored form."""
    if "_models" not in attributes:
        return attributes
    models, schema = list(map(_to_state, attributes["_models"])), attributes["_schema"].to_state()
    return attributes | {"_format": FORMAT, "_models": models, "_schema": schema}


def restore(stored: dict[str, Any]) -> dict[str, Any]:
    """The inverse of :func:`store`, for this format and all earlier ones."""
    stored = _from_format_1(stored) if stored.keys() & {"_model", "_latents"} else dict(stored)
    if "_models" not in stored:
        return stored
    if (number := stored.pop("_format")) > FORMAT:
        raise ValueError(
            f"This model is stored in format {number}, and this release reads up to format "
            f"{FORMAT}. Upgrade sparse_gp_sklearn."
        )
    models = list(map(_from_state, stored["_models"]))
    return stored | {"_models": models, "_schema": Schema.from_state(stored["_schema"])}


def _from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    """Its weights are counts, its neighbours don't fade, and it keeps no observations."""
    new = {name: value for name, value in old.items() if name not in ("_model", "_latents")}
    common = {"moves": old["optimize_inducing_"], "fades": False, "n_iter": old["n_iter_"]}
    common["history"] = History()._asdict()
    if "_model" in old:
        model = dict(old["_model"])
        target, rows, partition = model.pop("target"), model["rows"], model["partition"]
        del model["format"], model["searched"]
        history = History(settled=model.pop("settled"))
        likelihood = Gaussian(shift=target["mean"], scale=target["scale"])
        model |= common | {
            "reading": (likelihood, ()),
            "selection": (old["inducing_points_"], old["selector_"]),
            "rows": rows | {"repeats": rows["weight"] - 1.0},
            "origin": rows["X"][len(rows["X"]) // 2] if len(rows["X"]) else None,
            "block_size": old["block_size_"],
            "noise_variance": np.ravel(old["noise_variance_"]),
            "history": history._asdict(),
        }
        if partition:
            space = {"scale": partition["scale"]}
            model["partition"] = {
                "partitioner": partition["partitioner"],
                "space": space,
                "names": partition["names"],
            }
        new |= {
            "_models": [model],
            "_targets": [np.arange(len(target["scale"]))],
            "likelihood_": likelihood,
        }
    else:
        several = len(old["_latents"]) > 1
        selectors = old["selector_"] if several else [old["selector_"]]
        no_rows = Rows(np.zeros((0, old["n_features_in_"])), np.zeros((0, 1)), *np.zeros((4, 0)))
        common |= {"fixed_noise": 0.0, "reading": (Probit(), ()), "approximation": (old["power_"],)}
        common |= {"prediction": "inducing", "n_neighbors": 0, "rows": no_rows._asdict()}
        common |= {
            "labels": np.zeros(0, int),
            "partition": None,
            "block_size": 1,
            "noise_variance": np.zeros(1),
        }
        new["_models"] = [
            common
            | {
                "kernel": each["kernel"],
                "posterior": each["posterior"],
                "selection": (each["posterior"]["Z"], selector),
            }
            for each, selector in zip(old["_latents"], selectors, strict=True)
        ]
        new |= {"_class_factors": np.ones(len(old["classes_"])), "prediction_": "inducing"}
        new |= {
            name: [value] * len(selectors) if several else value
            for name, value in [("block_size_", 1), ("n_neighbors_", 0), ("partitioner_", None)]
        }
    schema = Schema.of_release(old["n_features_in_"], old.get("feature_names_in_"))
    return new | {"_format": FORMAT, "_schema": schema.to_state(), "_importances": []}
