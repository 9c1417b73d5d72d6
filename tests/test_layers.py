"""Imports point one way, and each optional library is known in one place."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import sparse_gp_sklearn

ROOT = Path(sparse_gp_sklearn.__file__).parent
#: From the bottom, as on the contributing page.
LAYERS = [
    ["_execution", "_validation", "_progress"],
    ["_geometry", "_tree", "_neighbors", "_kmeans"],
    ["_covariance"],
    ["_likelihood", "_greedy"],
    ["_inference", "_data", "selection", "partition"],
    ["_prediction"],
    ["_model"],
    ["_search"],
    ["_updates", "_inputs", "_calls"],
    ["_fitter", "_sources"],
    ["_base", "_targets"],
    ["_stream"],
    ["_posterior_tools"],
    ["_regressor", "_classifier", "_forecast"],
    ["_nesting", "_crps"],
    ["_quantiles", "_scoring"],
    ["metrics"],
    ["_displays"],
    ["__init__", "kernels", "likelihoods", "plotting"],
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}


def imports(path):
    """Full names, such as ``numpy`` and ``top._execution.chunks.Rows``."""
    package = ".".join(["top", *path.relative_to(ROOT).parts[:-1]])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


IMPORTS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): list(imports(path))
    for path in ROOT.rglob("*.py")
}


def users(library):
    return {m for m, names in IMPORTS.items() if any(n.split(".")[0] == library for n in names)}


def test_modules_import_only_from_lower_layers():
    upwards = [
        (module, name)
        for module, names in IMPORTS.items()
        for name in names
        if name.startswith("top.") and (used := name.split(".")[1]) != (own := module.split(".")[0])
        if HEIGHT[used] >= HEIGHT[own]
    ]
    assert not upwards


def test_imports_have_no_cycle():
    graph = {
        module: {other for other in IMPORTS for name in names if name.startswith(f"top.{other}.")}
        for module, names in IMPORTS.items()
    }
    assert set(TopologicalSorter(graph).static_order()) == set(IMPORTS)


def test_the_maths_knows_nothing_of_scikit_learn():
    assert not [m for m in users("sklearn") if m.startswith(("_inference", "_execution"))]


@pytest.mark.parametrize(
    ("library", "module"),
    [("torch", "torch_backend"), ("dask", "dask_partitions"), ("threadpoolctl", "blas_limit")],
)
def test_one_module_knows_each_engine(library, module):
    assert users(library) == {f"_execution.{module}"}
