import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from skautkc._state.archive import read_archive, write_archive

DTYPES = st.sampled_from(["?", "u1", "i4", "u8", "f2", "f4", "f8", "U3", "S2", "M8[D]"])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text()
ARRAYS = npst.arrays(DTYPES, npst.array_shapes(min_dims=0, min_side=0, max_side=3))
STATES = st.recursive(
    SCALARS | ARRAYS | ARRAYS.map(np.transpose),
    lambda inner: (
        st.lists(inner) | st.tuples(inner) | st.dictionaries(st.integers() | st.text(), inner)
    ),
    max_leaves=6,
)


@given(STATES)
@settings(max_examples=20)
def test_plain_state_comes_back_with_its_types(tmp_path_factory, state):
    path = tmp_path_factory.mktemp("archive") / "file"
    write_archive(path, "model", {"state": state})
    with np.printoptions(floatmode="unique"):
        assert repr(read_archive(path, "model")["state"]) == repr(state)


def test_one_kind_of_file_is_not_taken_for_another(tmp_path):
    write_archive(tmp_path / "file", "checkpoint", {})
    with pytest.raises(ValueError, match="not a skautkc model"):
        read_archive(tmp_path / "file", "model")


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    path = tmp_path / "model"
    path.touch(0o600)
    write_archive(path, "model", {})
    assert path.stat().st_mode & 0o777 == 0o600
