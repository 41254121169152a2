import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from kernmend._tables.table import as_table

CLEAN = np.array([[1.0, np.nan, 0.0], [0.0, 1.0, np.nan]])
WITH_NONE = [[1, None, 0], [0, 1, None]]
SPELLINGS = {
    "masked": np.ma.array([[1, 9, 0], [0, 1, 9]], mask=np.isnan(CLEAN)),
    "masked rows": list(np.ma.array([[1, 9, 0], [0, 1, 9]], mask=np.isnan(CLEAN))),
    "none": WITH_NONE,
    "pd.NA": np.array([[1, pd.NA, 0], [0, True, pd.NA]], dtype=object),
    "nullable": pd.DataFrame(WITH_NONE, dtype="Int64"),
    "boolean": pd.DataFrame(WITH_NONE).astype("boolean"),
    "object frame": pd.DataFrame(WITH_NONE, dtype=object),
    "polars": pl.DataFrame({"a": [1, 0], "b": [None, True], "c": [0.0, None]}),
    "fortran": np.asfortranarray(CLEAN),
    "strided": np.repeat(CLEAN, 2, axis=1)[:, ::2],
    "big-endian": CLEAN.astype(">f8"),
    "float16": CLEAN.astype(np.float16),
    "sparse": sparse.coo_matrix(CLEAN),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_values(spelling):
    values = as_table(SPELLINGS[spelling]).values
    np.testing.assert_array_equal(values, CLEAN, strict=True)
    assert values.flags.c_contiguous and not values.flags.writeable


def test_float32_is_kept_and_the_input_stays_writeable():
    X = CLEAN.astype(np.float32)
    for spelled in (X, X.astype(">f4"), pd.DataFrame(X), pl.DataFrame(X)):
        assert as_table(spelled).values.dtype == np.float32
    assert X.flags.writeable


def test_absent_cells_can_mean_missing():
    X = sparse.csr_array(([0.0, 2.0], ([0, 1], [0, 1])))
    np.testing.assert_array_equal(
        as_table(X, implicit="missing").values, [[0, np.nan], [np.nan, 2]]
    )
    assert as_table(X, keep_sparse=True).values.nnz == 2


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[1, 2], [3, np.inf]], "infinite.*row 1, column 1"),
        (sparse.csr_array([[0, 0], [-np.inf, 0]]), "infinite.*row 1, column 0"),
        ([[1, "2"], [3, 4]], "row 0, column 1 is '2'"),
        (np.array([[1, 2], [3j, 4]]), "row 1, column 0 is 3j"),
        (pd.DataFrame({"a": [1], "b": ["x"]}, index=["r"]), "row 'r', column 'b' is 'x'"),
        (pl.DataFrame({"a": [1], "b": ["x"]}), "row 0, column 'b' is 'x'"),
        ([1, 2], "2-D"),
        (np.zeros((2, 2, 2)), "2-D"),
        (np.zeros((0, 2)), "no rows"),
        ([[1, 2], [3]], "equally long"),
    ],
)
def test_bad_input_names_its_cause(X, message):
    with pytest.raises(ValueError, match=message):
        as_table(X)


def test_labels_come_back_and_names_follow_the_users_axes():
    frame = pd.DataFrame(CLEAN, index=["p", "q"], columns=["a", "b", "c"])
    table = as_table(frame)
    pd.testing.assert_frame_equal(table.wrap(CLEAN), frame)
    assert table.transposed().name_cell(2, 0) == "row 'p', column 'c'"
