"""Square matrices: labels on both axes, and triangles."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from kernmend.io import ReadOptions, read_matrix

MATRIX = [[1, 0.9, 0.2], [0.9, 1, -0.4], [0.2, -0.4, 1]]
ABC = ["a", "b", "c"]
SPELLINGS = {
    "bare": ("1,.9,.2\n.9,1,-.4\n.2,-.4,1\n", None),
    "labelled": (",a,b,c\na,1,.9,.2\nb,.9,1,-.4\nc,.2,-.4,1\n", ABC),
    "header only": ("a,b,c\n1,.9,.2\n.9,1,-.4\n.2,-.4,1\n", ABC),
    "row labels only": ("a,1,.9,.2\nb,.9,1,-.4\nc,.2,-.4,1\n", ABC),
    "R": ("a b c\na 1 .9 .2\nb .9 1 -.4\nc .2 -.4 1\n", ABC),
    "other order": (",c,a,b\na,.2,1,.9\nb,-.4,.9,1\nc,1,.2,-.4\n", ABC),
    "other case": (",A,B,C\na,1,.9,.2\nb,.9,1,-.4\nc,.2,-.4,1\n", ABC),
    "numbered columns": ("Variable,1,2,3\na,1,,\nb,.9,1,\nc,.2,-.4,1\n", ABC),
    "numbered rows": (",a,b,c\n0,1,.9,.2\n1,.9,1,-.4\n2,.2,-.4,1\n", ABC),
    "pandas": (",0,1,2\n0,1,.9,.2\n1,.9,1,-.4\n2,.2,-.4,1\n", ["0", "1", "2"]),
    "pandas, no index": ("0,1,2\n1,.9,.2\n.9,1,-.4\n.2,-.4,1\n", ["0", "1", "2"]),
    "IDs": ("id,007,NA,12\n007,1,.9,.2\nNA,.9,1,-.4\n12,.2,-.4,1\n", ["007", "NA", "12"]),
    "IDs, no corner": (",007,NA,b\n007,1,.9,.2\nNA,.9,1,-.4\nb,.2,-.4,1\n", ["007", "NA", "b"]),
    "mostly numbers": (",1,2,X\n1,1,.9,.2\n2,.9,1,-.4\nX,.2,-.4,1\n", ["1", "2", "X"]),
    "accents apart": (",e\u0301,b,c\né,1,.9,.2\nb,.9,1,-.4\nc,.2,-.4,1\n", ["é", "b", "c"]),
    "a variable named Total": (
        ",id,b,Total\nid,1,.9,.2\nb,.9,1,-.4\nTotal,.2,-.4,1\n",
        ["id", "b", "Total"],
    ),
    "lower": (",a,b,c\na,1,,\nb,.9,1,\nc,.2,-.4,1\n", ABC),
    "upper": (",a,b,c\na,1,.9,.2\nb,,1,-.4\nc,,,1\n", ABC),
    "bare lower": ("1,,\n.9,1,\n.2,-.4,1\n", None),
    "bare upper": ("1,.9,.2\n,1,-.4\n,,1\n", None),
    "ragged lower": ("1\n.9 1\n.2 -.4 1\n", None),
    "ragged upper": ("1 .9 .2\n  1 -.4\n     1\n", None),
    "ragged lower, labelled": (",a,b,c\na,1\nb,.9,1\nc,.2,-.4,1\n", ABC),
    "ragged upper, labelled": (",a,b,c\na,1,.9,.2\nb,1,-.4\nc,1\n", ABC),
    "ragged lower, header only": ("a,b,c\n1\n.9,1\n.2,-.4,1\n", ABC),
    "German, title": ("Korrelationen;;;\n;a;b;c\na;1;;\nb;0,9;1;\nc;0,2;-0,4;1\n", ABC),
    "a text column": (",sector,a,b,c\na,x,1,.9,.2\nb,x,.9,1,-.4\nc,y,.2,-.4,1\n", ABC),
}


@pytest.mark.parametrize(("content", "labels"), SPELLINGS.values(), ids=SPELLINGS)
def test_spellings_of_one_matrix(saved, content, labels):
    matrix = read_matrix(saved(content))
    assert_array_equal(matrix.values, MATRIX)
    assert matrix.row_names == matrix.column_names == labels


def test_fractional_labels_on_request(saved):
    matrix = read_matrix(saved(",0.5,2\n0.5,1,.9\n2,.9,1\n"), ReadOptions(header=True))
    assert matrix.row_names == ["0.5", "2"]


def test_single_unknown_entries_are_not_a_triangle(saved):
    matrix = read_matrix(saved("1,,.2\n.9,1,-.4\n.2,-.4,1\n"))
    assert np.isnan(matrix.values[0, 1])


@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize("constant", ["a", "b", "c"])
def test_a_variable_without_correlations_keeps_its_row(saved, header, constant):
    data = pd.DataFrame(MATRIX, columns=ABC).assign(**{constant: 1.0})
    matrix = read_matrix(saved(data.corr().to_csv(index=False, header=header)))
    assert_array_equal(matrix.values, data.corr())


def test_a_missing_diagonal_is_not_a_header(saved):
    assert read_matrix(saved(",1,2\n1,,3\n2,3,\n")).values.shape == (3, 3)


def test_triangle_in_an_array_file(tmp_path):
    np.save(tmp_path / "a.npy", np.where(np.tri(3), MATRIX, np.nan))
    matrix = read_matrix(tmp_path / "a.npy")
    assert_array_equal(matrix.values, MATRIX)
    assert matrix.notes == ["lower triangle mirrored"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (",a,b\na,1,.5\nz,.5,1\n", "row 'z' has no column and column 'b' has no row"),
        ("a,b\n1,2\n3,4\n5,6\n", "3 rows and 2 columns"),
        (",a,b\na,1,.5**\nb,.5,1\n", r"line 2, column 3 \('b'\): '.5\*\*'"),
        (",.9,.2\n.9,1,.4\n.2,.4,1\n", "--header or --no-header"),
        ("x,.9,.2\n.9,1,.4\n.2,.4,1\n", "line 1, column 1: 'x'"),
        ("1,.5,x\n.5,1,y\n.5,.5,1\n", "line 1, column 3"),
    ],
)
def test_refusals(saved, content, message):
    with pytest.raises(ValueError, match=message):
        read_matrix(saved(content))
