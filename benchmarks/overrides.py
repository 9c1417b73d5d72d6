"""Replace attributes of the package's modules for a while."""

from __future__ import annotations

import ast
import inspect
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from importlib.util import resolve_name
from typing import Any
from unittest.mock import patch

from harness import PACKAGE

#: Values by dotted path from the package, such as ``_search.samples.SCATTERED``.
Overrides = dict[str, Any]


@cache
def _imports(module: str) -> list[tuple[str, str, str]]:
    """The origin, the name there and the name here of whatever a module imports by name."""
    loaded = sys.modules[module]
    return [
        (
            resolve_name("." * node.level + node.module, loaded.__package__),
            a.name,
            a.asname or a.name,
        )
        for node in ast.parse(inspect.getsource(loaded)).body
        if isinstance(node, ast.ImportFrom) and node.module
        for a in node.names
    ]


def _holders(module: str, name: str) -> Iterator[tuple[Any, str]]:
    """A module's attribute, and every copy that ``from module import name`` has made."""
    yield import_module(module), name
    for other in [other for other in sys.modules if other.startswith(f"{PACKAGE}.")]:
        for origin, there, here in _imports(other):
            if (origin, there) == (module, name):
                yield from _holders(other, here)


@contextmanager
def overridden(overrides: Overrides) -> Iterator[None]:
    """The package with some attributes replaced. An unknown name is an error."""
    with ExitStack() as stack:
        for path, value in overrides.items():
            for module, name in _holders(*f"{PACKAGE}.{path}".rsplit(".", 1)):
                stack.enter_context(patch.object(module, name, value))
        yield
