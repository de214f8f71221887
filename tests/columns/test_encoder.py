import datetime as dt
import io
import subprocess
import sys
import tracemalloc
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from skautkc._columns import Encoder
from skautkc._state.archive import read_archive, write_archive
from tests.columns.encoding import assert_same, encode, fit


def test_each_kind_is_found(tickets):
    encoder, table = fit(tickets)
    kinds = ["ignored", "number", "category", "date", "text", "ignored", "number"]
    assert encoder.kinds == dict(zip(tickets, kinds, strict=True))
    assert encoder.unread_columns == ["row", "shop"]
    assert (table.numbers.shape, table.category_counts) == ((60, 8), (5,))
    assert not table.numbers[:, 0].any()
    assert np.isnan(table.numbers[3, 1:7]).all()
    lengths = sparse.linalg.norm(table.sparse, axis=1)
    np.testing.assert_allclose(lengths, tickets.body.notna(), atol=1e-6)
    assert table.sparse.dtype == np.float32


def through_csv(read):
    return lambda frame: read(io.BytesIO(frame.to_csv(index=False).encode()))


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        pd.DataFrame.convert_dtypes,
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype(object),
        lambda frame: frame.astype({"queue": "category"}),
        lambda frame: pl.from_pandas(frame.astype({"queue": "category"})),
        lambda frame: pa.Table.from_pandas(frame.astype({"queue": "category"})),
        through_csv(pd.read_csv),
        through_csv(pl.read_csv),
    ],
)
def test_the_container_and_the_number_of_rows_do_not_matter(tickets, convert):
    encoder, table = fit(tickets)
    other, other_table = fit(convert(tickets))
    assert other.kinds == encoder.kinds
    assert_same(other_table, table)
    for rows in (slice(0, 60), slice(2, 5), slice(3, 4)):
        assert_same(
            encode(encoder, convert(tickets[rows].reset_index(drop=True))), table.take(rows)
        )


@pytest.mark.parametrize("convert", [pd.DataFrame.to_numpy, lambda f: f.to_numpy().tolist()])
@pytest.mark.filterwarnings("ignore:.*looks like an identifier")
def test_object_arrays_and_lists_of_rows_are_read_like_frames(tickets, convert):
    encoder, table = fit(convert(tickets))
    assert_same(table, fit(tickets)[1])
    assert encoder.feature_names is None
    assert encoder.kinds[4] == "text"


RNG = np.random.default_rng(0)
HOURS = pd.date_range("2024-03-30", periods=40, freq="7h")


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([str(uuid.UUID(bytes=RNG.bytes(16))) for _ in range(40)], "ignored"),
        ([f"T-{i}" for i in range(40)], "ignored"),
        ([f"{i:05}" for i in range(40)], "ignored"),
        (RNG.permutation(40) + 1000, "ignored"),
        (RNG.integers(10**6, size=40), "number"),
        (np.arange(40.0), "number"),
        ([None] * 40, "ignored"),
        ([7] * 40, "ignored"),
        ([7, None] * 20, "number"),
        (["yes", None] * 20, "category"),
        (["1.5", "2"] * 20, "number"),
        (["01234", "98765"] * 20, "category"),
        (["1", "2", "2-10", "11-100"] * 10, "category"),
        ([2**60, 2**60 + 1, None, 2**60] * 10, "category"),
        (pd.Categorical([1, 2] * 20), "category"),
        (["New York", "Rio de Janeiro"] * 20, "category"),
        (["北京", "上海"] * 20, "category"),
        ([f"我的卡{chr(0x4E00 + i)}丢了" for i in range(40)], "text"),
        (["I have lost my card again", "where is the refund for it"] * 20, "text"),
        ([chr(97 + i % 26) * (3 + i // 9) for i in range(40)], "text"),
        ([Decimal("1.5"), Decimal(2), None, Decimal("NaN")] * 10, "number"),
        ([True, None, False, True] * 10, "number"),
        (HOURS - HOURS[0], "number"),
        (HOURS.time, "number"),
        (HOURS.date, "date"),
        (HOURS.tz_localize("UTC"), "date"),
        (HOURS.strftime("%Y-%m-%dT%H:%M:%S+02:00"), "date"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*looks like an identifier")
def test_the_kind_of_a_column(values, kind):
    dtype = object if isinstance(values, list) else None
    frame = pd.DataFrame({"x": pd.Series(values, dtype=dtype), "other": np.arange(40) % 3})
    encoder, table = fit(frame)
    assert encoder.kinds["x"] == kind
    assert_same(encode(encoder, frame[:3]), table.take(slice(3)))


def test_an_identifier_is_known_by_its_name_but_a_lone_column_is_kept():
    frame = pd.DataFrame({"order_id": RNG.permutation(40) * 10**4, "paid": np.arange(40) * 10**4})
    assert fit(frame)[0].kinds == {"order_id": "ignored", "paid": "number"}
    assert fit(frame[["order_id"]])[0].kinds == {"order_id": "number"}


@pytest.mark.parametrize("values", [np.arange(40), HOURS.strftime("%m/%d/%Y/%H")])
def test_a_column_that_only_looks_like_an_identifier_is_not_ignored_silently(values):
    with pytest.warns(UserWarning, match="'day' is ignored.*convert it"):
        fit(pd.DataFrame({"day": values, "other": np.arange(40) % 3}))


@pytest.mark.parametrize(
    "training", [[True, False] * 2, [True, False, None] * 2, ["TRUE", "false"] * 2]
)
@pytest.mark.parametrize("later", [[True, False], [True, False, None]])
def test_a_gap_does_not_change_what_booleans_mean(training, later):
    encoder, table = fit(pd.DataFrame({"flag": training}), categorical_features=["flag"])
    found = encode(encoder, pd.DataFrame({"flag": later})).categories
    assert found[:2].tolist() == table.categories[:2].tolist() != [[0], [0]]


def test_without_categories_and_text_no_number_is_an_identifier():
    frame = pd.DataFrame({"id": np.arange(40), "other": np.arange(40) % 3})
    assert fit(frame, categorical_features=(), text_features=())[0].kinds["id"] == "number"


def test_a_frame_of_numbers_keeps_its_columns():
    frame = pd.DataFrame({"id": np.arange(30), "day": 20241231, "x": np.arange(30) % 4, "n": None})
    encoder, table = fit(frame)
    assert table.numbers[1].tolist() == [0, 20241231, 1, 0]
    later = encode(encoder, frame.assign(id="new", day=20250101, n="word"))
    assert later.numbers[1].tolist() == [0, 20250101, 1, 0]


def test_dates_become_the_time_and_the_parts_that_vary():
    days = pd.DataFrame({"day": ["2024-01-01", "2024-02-03", None]})
    encoder, table = fit(days)
    np.testing.assert_array_equal(table.numbers[1] - table.numbers[0], [33, 33, 2, 5])
    assert np.isnan(table.numbers[2]).all()
    zoned = pd.DataFrame({"at": HOURS.tz_localize("UTC")})
    encoder, table = fit(zoned)
    tokyo = zoned.assign(at=zoned["at"].dt.tz_convert("Asia/Tokyo"))
    for same in (tokyo, pl.from_pandas(tokyo), pa.Table.from_pandas(tokyo), tokyo.astype(str)):
        assert_same(encode(encoder, same), table)
        assert_same(encode(encoder, same[:2]), table.take(slice(2)))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("repeats", [1, 10])
def test_durations_are_seconds_and_decimals_numbers(convert, repeats):
    columns = {"wait": [dt.timedelta(minutes=2), None], "fee": [None, Decimal("1.25")]}
    table = fit(convert({name: cells * repeats for name, cells in columns.items()}))[1]
    np.testing.assert_array_equal(table.numbers[:2], [[120, np.nan], [np.nan, 1.25]])


def test_codes_for_rare_unseen_and_missing_categories():
    encoder, table = fit(pd.DataFrame({"c": ["b", "a", "b", "once", None, "a", ""]}))
    assert table.categories.ravel().tolist() == [3, 2, 3, 0, 1, 2, 1]
    np.testing.assert_array_equal(table.one_hot().toarray(), np.eye(4)[table.categories[:, 0], 1:])
    assert encode(encoder, pd.DataFrame({"c": ["new", "a"]})).categories.tolist() == [[0], [2]]
    assert encode(encoder, pd.DataFrame({"c": [np.nan]})).categories.tolist() == [[1]]


@pytest.mark.parametrize("training", [[7, 12], [7.0, 12.0], ["7", "12"], ["007", "012"]])
def test_a_category_is_the_same_whatever_type_it_arrives_in(training):
    encoder, table = fit(pd.DataFrame({"c": training * 2}), categorical_features=["c"])
    for later in ([7, 12], [7.0, 12.0, np.nan], pd.array([7, 12, None] * 9, dtype="Int64")):
        codes = encode(encoder, pd.DataFrame({"c": later})).categories
        assert codes[:2].tolist() == table.categories[:2].tolist()
        assert codes[:2].all()


@pytest.mark.parametrize("chosen", [["price"], [1], [-6], np.arange(7) == 1, pd.Index(["price"])])
def test_named_columns_overrule_and_the_rest_are_detected(tickets, chosen):
    kinds = fit(tickets, categorical_features=chosen, text_features=["shop"])[0].kinds
    assert kinds == fit(tickets)[0].kinds | {"price": "category", "shop": "text"}


def test_an_empty_list_turns_a_kind_off(tickets):
    assert fit(tickets, text_features=())[0].kinds["body"] == "category"
    assert fit(tickets, categorical_features=[])[0].kinds["queue"] == "text"
    codes = pd.DataFrame({"a": pd.Categorical([1, 2]), "b": ["01", "02"]})
    assert fit(codes, categorical_features=())[1].numbers.tolist() == [[1, 1], [2, 2]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text_features": "body"}, r"write \['body'\]"),
        ({"text_features": ["bdy"]}, "'bdy', which is not a column: .*'body'"),
        ({"categorical_features": [7]}, "X has 7 columns"),
        ({"categorical_features": [True]}, "mask of 1"),
        ({"categorical_features": ["body"], "text_features": [4]}, "'body' is in both"),
        ({"categorical_features": (), "text_features": ()}, "'queue' holds strings"),
        ({"text_encoder": 3}, "text_encoder must be"),
    ],
)
def test_bad_options(tickets, options, message):
    with pytest.raises(ValueError, match=message):
        fit(tickets, **options)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: f.drop(columns="queue"), "now missing:\n- queue"),
        (lambda f: f.rename(columns={"queue": "desk"}), "unseen at fit time:\n- desk"),
        (lambda f: f.iloc[:, ::-1], "feature names"),
        (lambda f: f.assign(price="cheap"), "'cheap', first in row 0, column 'price'"),
        (lambda f: f.assign(price=f.opened), "column 'price'"),
        (lambda f: f.assign(opened="soon"), "'soon', first in row 0, column 'opened'"),
        (lambda f: f.assign(opened=5), "column 'opened'"),
        (lambda f: f.assign(price=1 / (f.row - 17)), "infinity, first in row 17, column 'price'"),
        (lambda f: pl.from_pandas(f).lazy(), "collect"),
    ],
)
def test_bad_rows_at_prediction(tickets, spoil, message):
    with pytest.raises(ValueError, match=message):
        encode(fit(tickets)[0], spoil(tickets))


def test_scikit_learns_messages_about_columns(tickets):
    with pytest.warns(UserWarning, match="but AUTKCClassifier was fitted with feature names"):
        encode(fit(tickets)[0], tickets.to_numpy())
    with pytest.raises(ValueError, match="X has 2 features, but AUTKCClassifier is expecting 3"):
        encode(fit(np.eye(3))[0], np.eye(2))


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        ([1.0, 2.0], ValueError, "Reshape your data"),
        (pd.Series([1, 2]), ValueError, "Reshape your data"),
        ("one text", ValueError, "Expected 2D array|not compatible|could not convert"),
        (np.ones((2, 2, 2)), ValueError, "dim 3"),
        (pd.DataFrame({"x": []}), ValueError, "0 sample"),
        (np.ones((3, 0)), ValueError, "0 feature"),
        (np.ones((2, 2), complex), ValueError, "Complex data"),
        (pd.DataFrame({"z": [1j] * 9}), ValueError, "Complex data"),
        ([[1, {"a": 1}]], TypeError, "a dict, first in row 0, column 1.*string.* number"),
        ([[1.0, 2.0], [3.0, np.inf]], ValueError, "infinity, first in row 1, column 1"),
        (sparse.csr_array([[0, 1], [np.nan, 0]]), ValueError, "NaN, first in row 1, column 0"),
    ],
)
def test_bad_containers(X, error, message):
    with pytest.raises(error, match=message):
        fit(X)


def test_only_the_given_rows_are_learnt_from(tickets):
    tickets.loc[40:, ["queue", "body"]] = ["fraud", "zebra quokka"]
    _, table = fit(tickets, np.arange(40))
    assert_same(table, encode(fit(tickets[:40])[0], tickets))
    assert not table.categories[40:].any()


@pytest.mark.parametrize("container", [list, tuple, np.array, pd.Series, pl.Series, pa.array])
def test_one_dimensional_strings_are_text(container):
    texts = ["yes", "no", "yes", "12"]
    encoder, table = fit(container(texts))
    assert encoder.kinds == {0: "text"}
    assert_same(table, encode(encoder, texts))
    for gaps in (["", None], [np.nan], pd.Series([None]), ["zzz"]):
        assert encode(encoder, gaps).sparse.nnz == 0


def test_the_state_goes_through_an_archive(tickets, tmp_path):
    encoder, table = fit(tickets)
    write_archive(tmp_path / "file", "test", encoder.to_state())
    loaded = Encoder.from_state(read_archive(tmp_path / "file", "test"))
    assert loaded.kinds == encoder.kinds
    assert_same(encode(loaded, tickets), table)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_a_numeric_array_is_passed_through(dtype):
    X = np.array([[1, 5], [2, 5], [3, 6]], dtype)
    encoder, table = fit(X, np.arange(2))
    assert table.numbers is X
    assert encode(encoder, X).numbers is X
    assert encoder.kinds == {0: "number", 1: "ignored"}


def test_masked_cells_are_gaps():
    assert np.isnan(fit(np.ma.masked_equal([[1, -9], [2, 3]], -9))[1].numbers[0, 1])


def test_repeated_sparse_entries_are_summed_in_a_copy():
    X = sparse.csr_array((np.full(8, 100, np.int8), [0, 0, 0, 0, 1, 1, 1, 1], [0, 4, 8]))
    assert fit(X)[1].sparse.data.tolist() == [400, 400]
    assert X.nnz == 8


def test_later_rows_take_the_storage_of_training():
    X = np.eye(3)
    assert_same(encode(fit(X)[0], sparse.coo_array(X)), fit(X)[1])
    encoder, table = fit(sparse.csc_matrix(X))
    assert_same(encode(encoder, X), table)
    assert_same(fit(pd.DataFrame(X).astype(pd.SparseDtype(float, 0)))[1], table)


def test_many_categories_take_memory_in_proportion():
    frame = pd.DataFrame({"c": np.arange(10_000) // 2})
    tracemalloc.start()
    shape = fit(frame, categorical_features=["c"])[1].one_hot().shape
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert shape == (10_000, 5000)
    assert peak < 5e6


def test_text_needs_no_torch():
    script = (
        "import sys; from skautkc._columns import *; X = check_rows(['a b']);"
        "Encoder.fit_transform(X, ColumnChoices.resolve(X, 'auto', 'auto', None));"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
