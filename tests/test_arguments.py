"""Targets, labels, weights and blocks are read in any form, and gaps in them are refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.exceptions import DataConversionWarning

from sparse_gp_sklearn._data.arguments import block_codes, per_row, read_labels, read_targets

DATES = np.array(["2020-01-01", "2020-01-02", "2020-01-01"], dtype="M8[D]")
WITH_GAP = [
    [1, None, 2],
    [1, np.nan, 2],
    [1, pd.NA, 2],
    pd.Series([1, None, 2], dtype="Int64"),
    pd.Series([True, None, False], dtype="boolean"),
    np.ma.masked_equal([1, -999, 2], -999),
]
READERS = {
    "targets": lambda values: read_targets(values, 3, missing_ok=True),
    "labels": lambda values: read_labels(values, 3),
    "weights": lambda values: per_row("sample_weight", values, 3, 1.0),
    "blocks": lambda values: block_codes(values, 3),
}


@pytest.mark.parametrize("values", WITH_GAP)
@pytest.mark.parametrize("reader", READERS)
def test_a_gap_is_refused(reader, values):
    with pytest.raises(ValueError, match=r"(y|sample_weight) contains NaN|blocks.*none missing"):
        READERS[reader](values)


@pytest.mark.parametrize("values", [["a", np.nan, "b"], np.array([0, "NaT", 1], dtype="m8[D]")])
@pytest.mark.parametrize("reader", ["labels", "blocks"])
def test_a_gap_among_text_or_times_is_refused(reader, values):
    with pytest.raises(ValueError, match="missing"):
        READERS[reader](values)


@pytest.mark.parametrize("dtype", [int, "Int64", "category", object, "str", np.float32])
def test_targets_of_any_dtype_are_float64(dtype):
    y = pd.Series([1, 2, 3]).astype(dtype)
    for form in (y, y.to_frame(), y.tolist()):
        assert_array_equal(read_targets(form, 3), [[1.0], [2.0], [3.0]], strict=True)


def test_one_of_several_targets_may_have_gaps():
    y = pd.DataFrame({"a": [1.0, 2.0], "b": pd.array([None, 3], dtype="Int64")})
    assert_array_equal(read_targets(y, 2, missing_ok=True), [[1, np.nan], [2, 3]])
    with pytest.raises(ValueError, match="column 'b' contains NaN"):
        read_targets(y, 2)
    with pytest.raises(ValueError, match=r"column 'b'.*every row"):
        read_targets(y.assign(b=None), 2, missing_ok=True)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "requires y to be passed, but the target y is None"),
        ([1, np.inf, 2], "y contains infinity"),
        (sparse.csr_array(np.ones((3, 1))), "y.*toarray"),
        ([1, 2], "inconsistent numbers"),
        (np.ones((3, 1, 1)), "y should be a 1d array"),
        (np.ones(3) * 1j, "Complex data not supported"),
    ],
)
@pytest.mark.parametrize("reader", ["targets", "labels"])
def test_a_bad_y_is_named(reader, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        READERS[reader](y)


@pytest.mark.parametrize(("y", "message"), [(list("aba"), "text 'a'.*classifier"), (DATES, "date")])
def test_targets_must_be_numbers(y, message):
    with pytest.raises(ValueError, match=f"y must hold numbers, but holds the {message}"):
        read_targets(y, 3)


def test_labels_keep_their_type():
    for labels in (["b", "a", "b"], [True, False, True], [3, 1, 3]):
        assert_array_equal(read_labels(labels, 3), np.array(labels), strict=True)
        for dtype in (None, "category"):
            found = read_labels(pd.Series(labels, dtype=dtype), 3).tolist()
            assert repr(found) == repr(labels)
    with pytest.warns(DataConversionWarning):
        assert read_labels(pd.DataFrame({"y": list("aba")}), 3).shape == (3,)
    with pytest.raises(ValueError, match="continuous"):
        read_labels([0.5, 1.0, 2.0], 3)
    with pytest.raises(ValueError, match="one type"):
        read_labels(pd.Series(["a", 1, 2]), 3)


def test_one_number_serves_every_row():
    assert_array_equal(per_row("sample_noise", None, 2, 0.5), [0.5, 0.5])
    assert_array_equal(per_row("sample_noise", 2, 2, 0.5), [2.0, 2.0], strict=True)
    for values, message in [(-1, "Negative"), ([1], "has shape"), (DATES[:2], "hold numbers")]:
        with pytest.raises(ValueError, match=message):
            per_row("sample_noise", values, 2, 0.5)


@pytest.mark.parametrize("blocks", [list("aba"), DATES, pd.DataFrame({"b": [0.5, 2, 0.5]})])
def test_blocks_of_any_type_become_codes(blocks):
    assert_array_equal(block_codes(blocks, 3), [0, 1, 0])


@pytest.mark.parametrize("library", ["torch", "polars", "pyarrow"])
@pytest.mark.parametrize("reader", READERS)
def test_other_libraries_are_read(reader, library, monkeypatch):
    make = {"torch": "tensor", "polars": "Series", "pyarrow": "array"}[library]
    values = getattr(pytest.importorskip(library), make)([0, 1, 0])
    assert_array_equal(READERS[reader](values).ravel(), [0, 1, 0])
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    with config_context(array_api_dispatch=True):
        assert_array_equal(READERS[reader](values).ravel(), [0, 1, 0])
