"""Tests and docstring examples draw off screen, and leave no figure open."""

import os
import sys

import pytest

os.environ["MPLBACKEND"] = "agg"
# Idle BLAS threads would otherwise spin, on the cores that other test processes need.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
