"""Every way of writing a number gives that number, or is known to have two readings."""

import numpy as np
import pyarrow as pa
import pytest

from kernmend.io import read_table
from kernmend.io.numbers import Kind, parse_cells, read_as

FORMATS = [f"{grouping}.{places}f" for grouping in ("", ",") for places in range(5)]
FORMATS += [f".{places}E" for places in range(5)]
MARKS = [(".", ","), (",", "."), *((decimal, gap) for decimal in ".," for gap in " '\u202f")]


@pytest.mark.parametrize(("decimal", "thousands"), MARKS)
def test_no_spelling_is_misread(decimal, thousands):
    numbers = [sign * 5.558724 * 10.0**power for sign in (1, -1) for power in range(-2, 8)]
    written = [format(number, style) for number in numbers for style in FORMATS]
    expected = np.array([float(text.replace(",", "")) for text in written])
    marks = str.maketrans({".": decimal, ",": thousands})
    cells = pa.array([text.translate(marks) for text in written])
    kinds, values = parse_cells(cells)
    doubtful = kinds == Kind.EITHER
    values[doubtful] = read_as(cells.filter(doubtful), decimal)
    np.testing.assert_array_equal(values, expected)
    assert (Kind.COMMA if decimal == "." else Kind.POINT) not in kinds


def test_three_decimals_after_a_comma_are_no_group_of_thousands(saved):
    table = read_table(saved("x;y\n5 558,724;1,234E+05\n4 153,666;2,000E-01\n"))
    np.testing.assert_array_equal(table.values, [[5558.724, 123400], [4153.666, 0.2]])
