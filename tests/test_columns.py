"""A table means the same in every dtype and library, and what it cannot mean is refused by name."""

import ast
import datetime as dt
from decimal import Decimal
from functools import reduce

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import config_context

from sparse_gp_sklearn._data.columns import Kind, Schema, as_table
from sparse_gp_sklearn._geometry import GAP, UNSEEN

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)
ROWS = [
    [1.5, "b", 3, True, dt.datetime(1970, 1, 2, 12), dt.timedelta(hours=6)],
    [None, None, None, None, None, None],
    [-2.0, "a", 4, False, dt.datetime(1969, 12, 31), dt.timedelta(days=-2)],
] * 4
CODES = np.array([[1.5, 1, 3, 1, 1.5, 0.25], [GAP, 2, *[GAP] * 4], [-2, 0, 4, 0, -1, -2]] * 4)
NAMES = ["size", "town", "rooms", "sold", "when", "wait"]
FRAME = pd.DataFrame(ROWS, columns=NAMES)
NUMBERS = [str(k / 4) for k in range(100)]


def column(values, dtype=None):
    return pd.DataFrame({"c": pd.Series(values, dtype=dtype)})


def read(X, **options):
    return Schema.learn(X, **options).encode(X)


def polars():
    return pytest.importorskip("polars").DataFrame(ROWS, schema=NAMES, orient="row")


def arrow():
    columns = dict(zip(NAMES, zip(*ROWS, strict=True), strict=True))
    return pytest.importorskip("pyarrow").table(columns)


def arrow_dtypes(table):
    return table.to_pandas(types_mapper=pd.ArrowDtype)


FORMS = {
    "pandas": lambda: FRAME,
    "object": lambda: FRAME.astype(object),
    "nullable": FRAME.convert_dtypes,
    "category": lambda: FRAME.astype({"town": pd.CategoricalDtype(["z", "b", "a"])}),
    "arrow dtypes": lambda: arrow_dtypes(arrow()),
    "zone": lambda: FRAME.assign(when=FRAME.when.dt.tz_localize("UTC").dt.tz_convert("Etc/GMT+5")),
    "sparse column": lambda: FRAME.astype({"size": pd.SparseDtype(float)}),
    "arrow zone": lambda: arrow_dtypes(pytest.importorskip("pyarrow").table(FORMS["zone"]())),
    "polars": polars,
    "polars enum": lambda: polars().cast({"town": pytest.importorskip("polars").Enum(list("zba"))}),
    "pyarrow": arrow,
    "dictionary": lambda: arrow().set_column(1, "town", arrow()["town"].dictionary_encode()),
    "array": FRAME.to_numpy,
    "lists": lambda: ROWS,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_the_same_schema_and_codes(form):
    X = FORMS[form]()
    schema = Schema.learn(X)
    assert schema.kinds == ("number", "category", "number", "number", "date", "duration")
    assert schema.levels == ((), ("a", "b", None), (), (), (), ())
    assert schema.names == (None if form in ("array", "lists") else tuple(NAMES))
    for rows in (slice(None), slice(0, 1), slice(1, 2)):
        encoded = Schema.learn(FRAME).encode(X[rows])
        assert encoded.flags.c_contiguous
        assert_array_equal(encoded, CODES[rows], strict=True)


def test_arrow_dates_and_dictionaries_of_numbers():
    pa = pytest.importorskip("pyarrow")
    table = pa.table({"d": [dt.date(1970, 1, 2), None] * 6, "c": [1e-7, 2.0] * 6})
    table = table.set_column(1, "c", table["c"].dictionary_encode())
    for X in (table, arrow_dtypes(table)):
        assert Schema.learn(X).levels == ((), (1e-7, 2))
        assert_array_equal(read(X), [[1, 0], [GAP, 1]] * 6)


def test_a_lazy_frame_is_refused():
    with pytest.raises(TypeError, match="collect"):
        as_table(polars().lazy())


def test_a_string_array_reads_as_the_table_it_was_made_from():
    rows = [[1.5, "b", True, 1], [np.nan, np.nan, False, 2.0]]
    options = {"categorical_features": [3]}
    assert Schema.learn(np.array(rows), **options) == Schema.learn(rows, **options)
    assert_array_equal(read(np.array(rows), **options), [[1.5, 0, 1, 0], [GAP, 1, 0, 1]])


@pytest.mark.parametrize("dtype", [object, float, "str", "category", "Int64", "M8[s]", "m8[ns]"])
@pytest.mark.parametrize("n", [1, 20])
def test_a_column_of_gaps_has_no_kind(dtype, n):
    gaps = pd.DataFrame({name: pd.Series([None] * n, dtype=dtype) for name in NAMES})
    assert_array_equal(Schema.learn(FRAME).encode(gaps), [CODES[1]] * n)
    assert Schema.learn(gaps) == Schema.learn(gaps.astype(object))
    assert_array_equal(Schema.learn(gaps).encode(FRAME)[0], [1.5, GAP, 3, 1, GAP, GAP])


@pytest.mark.parametrize("chosen", [["b"], [1], [False, True], np.array([1]), pd.Index(["b"])])
def test_categorical_features_lists_columns(chosen):
    X = pd.DataFrame({"a": pd.Categorical([5, 7, 5]), "b": [10, 2, 2**60 + 1]})
    schema = Schema.learn(X, chosen)
    assert schema.levels == ((), (2, 10, 2**60 + 1))
    assert_array_equal(schema.encode(X), [[5, 1], [7, 0], [5, 2]])
    assert_array_equal(schema.encode([[0, 10.0], [0, 3], [0, np.nan]])[:, 1], [1, UNSEEN, UNSEEN])
    assert Schema.learn(X).levels == ((5, 7), ())
    assert Schema.learn(X, None).levels == ((), ())


@pytest.mark.parametrize("chosen", ["town", ["city"], [6], [-1], [True], [0.5], 1])
def test_bad_categorical_features_are_refused(chosen):
    with pytest.raises(ValueError, match="categorical_features"):
        Schema.learn(FRAME, chosen)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", " 2 ", "1e3", "n.a.", ""], [1.5, 2, 1000, GAP, GAP]),
        (["1970-01-03", "1970-01-01T13:00+01:00", "1970-02", "?"], [2, 0.5, 31, GAP]),
        (["6:00", "18:00:00"], [0.25, 0.75]),
        ([Decimal("0.5"), None, Decimal("NaN"), pd.NA, np.float32(2)], [0.5, GAP, GAP, GAP, 2]),
        ([dt.date(1970, 1, 2), pd.Timestamp("1970-01-01 07:00+01:00"), pd.NaT], [1, 0.25, GAP]),
        ([dt.date(9999, 1, 1), pd.Timestamp(0).as_unit("ns")], [2932532, 0]),
        ([dt.time(6), None], [0.25, GAP]),
        ([pd.Period("1970-02"), None], [31, GAP]),
        (["1", "2", "3", "4", "5+"], [0, 1, 2, 3, 4]),
        (["None", "NA", "Some"], [1, 0, 2]),
        (pd.cut([1, 9, 1], [0, 5, 10]), [0, 1, 0]),
    ],
)
def test_cells_are_read_as_what_they_spell(cells, expected):
    assert_array_equal(read(column(cells))[:, 0], expected)
    assert_array_equal(read(column(cells, object))[:, 0], expected)


@pytest.mark.parametrize("stray", ["refused", "1,234", "$5", "12%", "<0.1", "3 kg"])
def test_a_stray_among_numbers_is_named(stray):
    with pytest.raises(ValueError, match=r"column 'c'.*to_numeric.*categorical_features") as error:
        Schema.learn(column([*NUMBERS, stray]))
    assert repr(stray) in str(error.value)
    assert len(Schema.learn(column([*NUMBERS, stray]), ["c"]).levels[0]) == 101


@pytest.mark.parametrize(
    "form", ["%m/%d/%Y", "%d.%m.%y %H:%M", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y", "%d-%b-%y", "$%j"]
)
def test_formatted_dates_and_amounts_are_named(form):
    with pytest.raises(ValueError, match=r"column 'c'.*to_datetime"):
        Schema.learn(column(pd.date_range("2020-01-01", periods=50).strftime(form)))


@pytest.mark.parametrize("form", ["A{}", "{}B", "10.0.0.{}", "555-01{:02}", "user {}", "{:x}"])
def test_identifiers_stay_categories(form):
    assert len(Schema.learn(column([form.format(k) for k in range(200)])).levels[0]) == 200


def test_codes_that_a_query_file_turns_into_numbers_keep_their_level():
    schema = Schema.learn(column(["07", "12", "A3"]))
    assert_array_equal(schema.encode(column([7, 12, 5])), schema.encode([["07"], ["12"], ["B"]]))


@quick
@given(st.lists(st.integers(-(9 * 10**12), 9 * 10**12), min_size=1), st.sampled_from("Mm"))
def test_days_are_the_same_to_the_last_bit_in_every_resolution(milliseconds, kind):
    times = np.array(milliseconds, dtype=f"{kind}8[ms]")[:, None]
    expected = read(times)
    np.testing.assert_allclose(expected[:, 0], np.divide(milliseconds, 864e5), rtol=1e-15)
    for X in (times.astype(f"{kind}8[ns]"), pd.DataFrame(times), times.astype(object)):
        assert_array_equal(read(X), expected)
    assert list(Schema.learn(times).decode(expected)[:, 0]) == list(times[:, 0])


@pytest.mark.parametrize("rows", [1, 12])
@pytest.mark.parametrize(
    ("name", "other"),
    [("when", "size"), ("size", "when"), ("wait", "when"), ("size", "town"), ("town", "size")],
)
def test_a_column_of_another_kind_is_named(name, other, rows):
    with pytest.raises(ValueError, match=f"column '{name}' held"):
        Schema.learn(FRAME).encode(FRAME.assign(**{name: FRAME[other]})[:rows])


@pytest.mark.parametrize("value", [np.inf, -np.inf, 1e160, "inf"])
def test_a_huge_number_is_named(value):
    with pytest.raises(ValueError, match=r"infinity.*column 1"):
        read([[0.0, np.nan], [1.0, value]])


def test_the_plain_model_takes_numbers_and_times_only():
    X = FRAME.dropna().astype({"rooms": "category"})
    assert_array_equal(read(X.drop(columns="town"), plain=True)[0], [1.5, 3, 1, 1.5, 0.25])
    with pytest.raises(ValueError, match=r"column 'town'.*kernel=None"):
        read(X, plain=True)
    for name in ("size", "when"):
        with pytest.raises(ValueError, match=f"NaN.*column '{name}'.*kernel=None"):
            read(FRAME[[name]], plain=True)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (sparse.eye_array(3), "[Ss]parse"),
        (np.ones((2, 2)) * 1j, "Complex data not supported"),
        (column([1j, 2]), "Complex data not supported"),
        (np.ones((0, 2)), "0 sample"),
        (FRAME[[]], "0 feature"),
        (np.ones(3), "Reshape your data"),
        (FRAME.town, "Reshape your data"),
        (np.ones((2, 2, 2)), "dim 3"),
        (column([{"a": 1}, 2.0]), "argument must be .* string.* number"),
        (column([dt.date(2020, 1, 1), 2.0]), "column 'c'"),
    ],
)
def test_what_is_no_table_is_refused(X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read(X)


@pytest.mark.parametrize("dtype", [float, int, "M8[D]"])
def test_a_masked_cell_is_a_gap_and_the_input_stays(dtype):
    X = np.ma.array(np.array([[1], [9]], dtype=dtype), mask=[[False], [True]])
    assert_array_equal(read(X), [[1], [GAP]])
    assert_array_equal(read(list(X)), [[1], [GAP]])
    assert_array_equal(X.data.astype(int), [[1], [9]])


def test_clean_arrays_and_memory_maps_are_not_copied(tmp_path):
    X = np.memmap(tmp_path / "X", float, "w+", shape=(5, 2))
    assert as_table(X) is X
    assert as_table(FRAME) is FRAME
    assert np.shares_memory(read(X), X)
    assert read(np.asfortranarray(X)).flags.c_contiguous


@pytest.mark.parametrize("dispatch", [False, True])
def test_cpu_tensors_are_arrays(dispatch, monkeypatch):
    X = pytest.importorskip("torch").ones((3, 2), requires_grad=True)
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    with config_context(array_api_dispatch=dispatch):
        assert_array_equal(read(X), np.ones((3, 2)), strict=True)


def test_new_levels_follow_the_old():
    schema = Schema.learn(column(["m", None])).extended(column(["z", "a", "m"]))
    assert schema.levels == (("m", None, "a", "z"),)
    assert_array_equal(schema.encode(column(["m", None, "z", "q"]))[:, 0], [0, 1, 3, UNSEEN])


@quick
@given(
    st.lists(
        st.lists(st.sampled_from([None, "1", "2.5", 3, "5+", "n.a.", "2020-01-01"]), min_size=1),
        min_size=2,
        max_size=4,
    ),
    st.sampled_from(["from_dtype", ["c"]]),
)
def test_partitions_give_the_schema_of_the_whole_in_any_order(parts, chosen):
    schemas = [Schema.learn(column(part, object), chosen) for part in parts]
    whole = Schema.learn(column([cell for part in parts for cell in part], object), chosen)
    assert reduce(Schema.union, schemas) == whole
    assert reduce(Schema.union, schemas[::-1]) == whole


def test_partitions_with_gaps_or_strays():
    dates, gaps = Schema.learn(FRAME), Schema.learn(FRAME[1:2])
    assert gaps.union(Schema.learn(FRAME.dropna())) == dates
    for numbers in (NUMBERS, list(map(str, range(2000)))):
        with pytest.raises(ValueError, match=r"column 'c'.*'refused'"):
            Schema.learn(column(numbers)).union(Schema.learn(column(["refused"])))


def test_decoded_rows_encode_again():
    schema = Schema.learn(FRAME)
    decoded = schema.decode(CODES)
    assert list(decoded[0]) == ROWS[0]
    assert_array_equal(schema.encode(decoded), CODES)
    assert_array_equal(Schema.learn([[1]]).decode(np.array([[GAP]])), [[np.nan]], strict=True)


def test_columns_have_labels_and_positions():
    schema = Schema.learn(FRAME)
    assert (schema.label(1), Schema.learn(ROWS).label(1)) == ("column 'town'", "column 1")
    assert schema.position("town") == schema.position(1) == 1
    with pytest.raises(ValueError, match="no column 'city'"):
        schema.position("city")


def test_the_state_is_built_in_types():
    schema = Schema.learn(FRAME.assign(none=None), NAMES[:-1])
    restored = Schema.from_state(ast.literal_eval(repr(schema.to_state())))
    assert restored == schema
    assert restored.kinds[-2] is Kind.DURATION


def test_a_released_model_reads_ticks_as_it_did_and_says_so():
    schema = Schema.of_release(1, np.array(["c"], dtype=object))
    with pytest.warns(UserWarning, match="column 'c' as ticks"):
        assert_array_equal(schema.encode(column(["1970-01-02"], "M8[s]")), [[86400]])
    assert_array_equal(schema.encode(column([2])), [[2]])
