"""Delimited text as people save it gives the clean file's numbers, or an error that says why."""

import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kernmend.io import ReadOptions, read_table

NAN = np.nan
HEADER = "id,height,weight,count,group\n"
BODY = "007,1.75,70.25,1200,a\nNA,1.62,,3400,b\ns3,0.801,-82.5,15,a\ns4,,1059.5,27000,Zoë\n"
CLEAN = HEADER + BODY
VALUES = [[1.75, 70.25, 1200], [1.62, NAN, 3400], [0.801, -82.5, 15], [NAN, 1059.5, 27000]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def zipped(text):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("table.csv", text)
    return stream.getvalue()


def each_line(change):
    return "".join(change(line) + "\n" for line in CLEAN.splitlines())


RESPELLED = {
    "clean": (CLEAN, "comma-separated"),
    "semicolons": (CLEAN.replace(",", ";"), "semicolon"),
    "decimal commas": (GERMAN, "decimal commas"),
    "thousands points": (GERMAN.replace("1059", "1.059").replace("1200", "1.200"), "points betw"),
    "thousands spaces": (GERMAN.replace("27000", "27\N{NO-BREAK SPACE}000"), "decimal commas"),
    "thousands commas": (CLEAN.replace("1200", '"1,200"'), "commas between thousands"),
    "tabs": (CLEAN.replace(",", "\t"), "tab-separated"),
    "tabs and decimal commas": (GERMAN.replace(";", "\t"), "decimal commas"),
    "aligned": (CLEAN.replace(",,", ",NA,").replace(",", "   "), "space-separated"),
    "markdown": (
        each_line(lambda s: f"| {s.replace(',', ' | ')} |").replace(
            "\n", "\n" + "|---" * 5 + "|\n", 1
        ),
        "line 2 skipped",
    ),
    "quoted": (each_line(lambda s: '"' + s.replace(",", '","') + '"'), ""),
    "padded": (CLEAN.replace(",", " , "), ""),
    "trailing delimiter": (each_line(lambda s: s + ","), ""),
    "trailing delimiter in the body": (HEADER + BODY.replace("\n", ",\n"), ""),
    "windows": (CLEAN.replace("\n", "\r\n") + "\x1a", ""),
    "old mac": (CLEAN.replace("\n", "\r"), ""),
    "no last line end": (CLEAN.rstrip(), ""),
    "byte order mark": (CLEAN.encode("utf-8-sig"), ""),
    "cp1252": (CLEAN.encode("cp1252"), "cp1252"),
    "utf-16": (CLEAN.replace(",", "\t").encode("utf-16"), "utf-16"),
    "utf-16 unmarked": (CLEAN.encode("utf-16-be"), "utf-16-be"),
    "title": ("Survey of 2024, final\n\n" + CLEAN, "line 1 skipped as title"),
    "padded title": ("Survey,,,,\n,,,,\n" + CLEAN, "line 1 skipped as title"),
    "export details": ("Rows:,4\nExported:,2024-01-31\n" + CLEAN, "lines 1, 2 skipped"),
    "padded details": ("Rows:,4,,,\nBy:,me,,,\n" + CLEAN, "lines 1, 2 skipped"),
    "comments": ("# a, b\n" + CLEAN.replace("s3", "# checked\ns3"), "lines 1, 5 skipped"),
    "code fence": (f"```csv\n{CLEAN}```\n", "skipped"),
    "hint for Excel": ("sep=;\n" + GERMAN, "semicolon"),
    "group names": ("Who,Body,Body,Other,Other\n" + CLEAN, "header in line 2"),
    "units": (HEADER + ",m,kg,,\n" + BODY, "line 2 skipped as units"),
    "dashes for units": (HEADER + ",-,-,-,\n" + BODY, "line 2 skipped as units"),
    "empty rows": (CLEAN.replace("s3", "\n  \n,,,,\ns3") + ",,,,\n\n", "empty rows skipped"),
    "totals": (CLEAN + "Total,4.171,1047.25,31615,\n", "line 6 skipped as totals"),
    "footnote": (CLEAN + "\nSource: our survey,,,,\n", "line 7 skipped as footer"),
    "typographic minus": (CLEAN.replace("-", "\N{MINUS SIGN}"), ""),
    "brackets": (CLEAN.replace("-82.5", "(82.5)"), ""),
    "trailing minus": (CLEAN.replace("-82.5", "82.5-"), ""),
    "exponents": (CLEAN.replace("1200", "1.2E+03").replace("0.801", "+801e-3"), ""),
    "full width": (CLEAN.replace("15", "\uff11\uff15"), ""),
    "gzip": (gzip.compress(CLEAN.encode()), ""),
    "bzip2": (bz2.compress(CLEAN.encode()), ""),
    "xz": (lzma.compress(CLEAN.encode()), ""),
    "zip": (zipped(CLEAN), ""),
    **{
        f"missing as {word}": (CLEAN.replace(",,", f",{word},"), f"{word!r} as missing")
        for word in ("NA", "N/A", "NaN", "null", "?", ".", "#N/A", "None", "-")
    },
}


@pytest.mark.parametrize(("content", "note"), RESPELLED.values(), ids=RESPELLED)
def test_respelled_file_gives_the_clean_result(saved, content, note):
    table = read_table(saved(content))
    assert_array_equal(table.values, VALUES)
    assert table.column_names == ["height", "weight", "count"]
    assert table.row_names == ["007", "NA", "s3", "s4"]
    assert table.text_columns[1].cells.tolist() == ["a", "b", "a", "Zoë"]
    assert note in "; ".join(table.notes)


LAYOUTS = {
    "no header": ("1,2,3\n4,,6\n", [[1, 2, 3], [4, NAN, 6]], None, None),
    "no header, first cell missing": (",2\n3.5,4\n5,6\n", [[NAN, 2], [3.5, 4], [5, 6]], None, None),
    "no header, all missing": ("NA,NA\n1,2\n", [[NAN, NAN], [1, 2]], None, None),
    "no header, title": ("Results\n1,2\n3,4.5\n", [[1, 2], [3, 4.5]], None, None),
    "no header, padded title": ("Results,\n1,2\n3,4\n", [[1, 2], [3, 4]], None, None),
    "no header, dated title": (
        "Table 1, 2024\n\n1,2,3\n4,5,6\n",
        [[1, 2, 3], [4, 5, 6]],
        None,
        None,
    ),
    "a year above": ("Year,2024\na,b\n1,2\n3,4\n", [[1, 2], [3, 4]], ["a", "b"], None),
    "no header, IDs": ("a,1,2\nb,3,4\n", [[1, 2], [3, 4]], None, ["a", "b"]),
    "no header, unobserved": ("a,,\nb,3,4\n", [[NAN, NAN], [3, 4]], None, ["a", "b"]),
    "no header, genotypes": ("0,1,2\n2,1,1\n", [[0, 1, 2], [2, 1, 1]], None, None),
    "no header, decimal commas": ("1,5;2,5\n3,5;4\n", [[1.5, 2.5], [3.5, 4]], None, None),
    "no header, spaces and commas": ("1,5 2,5\n3,5 4,5\n", [[1.5, 2.5], [3.5, 4.5]], None, None),
    "one column": ("x\n1.5\n2\n", [[1.5], [2]], ["x"], None),
    "one row": ("x,y\n1,2\n", [[1, 2]], ["x", "y"], None),
    "sodium": ("Na,K\n1,2\n3,4\n", [[1, 2], [3, 4]], ["Na", "K"], None),
    "savetxt": ("# x y\n1 2\n3 4\n", [[1, 2], [3, 4]], None, None),
    "savetxt, commas": ("# x,y\n1,2\n3,4\n", [[1, 2], [3, 4]], ["x", "y"], None),
    "pandas": (",0,1\n0,5,2\n1,3,4\n", [[5, 2], [3, 4]], ["0", "1"], ["0", "1"]),
    "pandas, no index": ("0,1,2\n.5,2,1\n", [[0.5, 2, 1]], ["0", "1", "2"], None),
    "R": ('"x" "y"\n"1" 5 2\n"2" 3 NA\n', [[5, 2], [3, NAN]], ["x", "y"], ["1", "2"]),
    "years": ("land,2001,2002\nFR,1,2\nDE,3,4\n", [[1, 2], [3, 4]], ["2001", "2002"], ["FR", "DE"]),
    "doses": ("id,0.5,10\na,1,2\nb,3,4\n", [[1, 2], [3, 4]], ["0.5", "10"], ["a", "b"]),
    "numeric IDs": ("x,PatientID\n1,17\n3,4\n", [[1], [3]], ["x"], ["17", "4"]),
    "lipid is no ID": ("lipid,x\n1,17\n3,4\n", [[1, 17], [3, 4]], ["lipid", "x"], None),
    "codes": ("zip,x\n01234,1\n99999,2\n", [[1], [2]], ["x"], ["01234", "99999"]),
    "NA among IDs": ("sample,x\n5,1\nNA,2\n", [[1], [2]], ["x"], ["5", "NA"]),
    "long codes": ("card,x\n90071992547409931,1\n", [[1]], ["x"], ["90071992547409931"]),
    "hash IDs": ("id,x\n#1,1\n#a,2\n", [[1], [2]], ["x"], ["#1", "#a"]),
    "serial dates": ("date,x\n45293,1\n45294,2\n", [[1], [2]], ["x"], ["45293", "45294"]),
    "unobserved last row": ("id,x,y\na,1,2\nb,,\n", [[1, 2], [NAN, NAN]], ["x", "y"], ["a", "b"]),
    "unobserved first row": ("id,x,y\na,,\nb,1,2\n", [[NAN, NAN], [1, 2]], ["x", "y"], ["a", "b"]),
    "unobserved column": ("x,y\n1,\n2,\n", [[1, NAN], [2, NAN]], ["x", "y"], None),
    "booleans": ("x,y\nTRUE,1\nfalse,2\n", [[1, 1], [0, 2]], ["x", "y"], None),
    "symbols": ("x,y\n50%,$3\n25 %,-$4.5\n", [[0.5, 3], [0.25, -4.5]], ["x", "y"], None),
    "spaces in labels": (
        "n,x\nPlot 1 a,5\nPlot 2 a,6\n",
        [[5], [6]],
        ["x"],
        ["Plot 1 a", "Plot 2 a"],
    ),
    "line break": ('id,x\n"a\nb",1\nc,2\n', [[1], [2]], ["x"], ["a\nb", "c"]),
}


@pytest.mark.parametrize(("content", "values", "columns", "rows"), LAYOUTS.values(), ids=LAYOUTS)
def test_layout(saved, content, values, columns, rows):
    table = read_table(saved(content))
    assert_array_equal(table.values, values)
    assert (table.column_names, table.row_names) == (columns, rows)


def test_a_counting_first_column_labels_the_rows_unless_stated(saved):
    path = saved("Kunde,x\n" + "".join(f"{1000 + i},{i % 3}\n" for i in range(9)))
    assert read_table(path).column_names == ["x"]
    assert read_table(path, ReadOptions(number_columns=("1",))).column_names == ["Kunde", "x"]


REFUSED = {
    "stray word": (CLEAN.replace("1.62", "abc"), r"line 3, column 2 \('height'\): 'abc'"),
    "stray word on top": (CLEAN.replace("1.75", "about 2"), "line 2, column 2"),
    "stray word, no header": ("1,x,3\n4,5,6\n7,8,9\n", "line 1, column 2: 'x'"),
    "stray word, first column": ("x,y\n1,2\nabc,3\n2,4\n", "line 3, column 1"),
    "mostly one word": ("x,y\n1,<LOD\n2,<LOD\n3,<LOD\n4,0.5\n", "line 2, column 2"),
    "spreadsheet error": (CLEAN.replace("15", "#DIV/0!"), "line 4, column 4"),
    "repeated header": (CLEAN + CLEAN, "second table starts in line 6"),
    "infinity": (CLEAN.replace("15", "-inf"), "line 4, column 4.*infinite"),
    "overflow": (CLEAN.replace("15", "1e999"), "infinite"),
    "superscript": (CLEAN.replace("15", "10²"), "not a number"),
    "hexadecimal": ("1,2\n3,0x1f\n5,6\n", "not a number"),
    "underscore": (CLEAN.replace("15", "1_5"), "not a number"),
    "some percentages": ("x,y\n5%,1\n6,2\n7,3\n", "line 2, column 1"),
    "two decimal marks": (GERMAN.replace("1,62", "1.62"), "line 3, column 2.*another decimal"),
    "doubtful point": ("x;y\n1.234;2\n3;4\n", "line 2, column 1.*--decimal"),
    "doubtful comma": ("x\ty\n1,234\t2\n3\t4\n", "line 2, column 1.*--decimal"),
    "long row": (CLEAN.replace("1200", "1,200"), "line 2 has 6 cells but the header has 5"),
    "unquoted decimal commas": ("x\n1,5\n2,5\n", "line 2 could be.*--delimiter"),
    "cut off": (CLEAN[:-12], "line 5 has 3 cells.*--pad-rows"),
    "short first row": ("1,2\n3,4,5\n6,7,8\n", "line 1 has 2 cells"),
    "open quote": (CLEAN.replace("s3", '"s3'), "line 4: a quote is not closed"),
    "two open quotes": (CLEAN.replace("\ns", '\n"s'), "line 4: a quote is not closed"),
    "sums": ("x,y\n1,2\n3,4\n5,7\n9,13\n", "line 5 holds the sums.*--skip-footer"),
    "numbered columns": ("gene,1,2,3\nTP53,1.5,0.2,3.1\n", "--header or --no-header"),
    "a row of words": ("id,a,b\nx,low,high\ny,3,4\nz,5,6\n", "line 2, column 2"),
    "wavelengths": ("1,2,4,8,9,11,15,20\n3,1,4,1,5,9,2,6\n", "--header or --no-header"),
    "empty": ("", "is empty"),
    "blank": ("\n \n", "no (data )?rows"),
    "header only": (HEADER, "no data rows"),
    "only text": ("a,b\nc,d\n", "no cell is a number"),
    "binary": (bytes(range(256)), "neither text"),
    "old workbook": (b"\xd0\xcf\x11\xe0" + bytes(20), r"\.xls.*save it as"),
    "cut-off gzip": (gzip.compress(CLEAN.encode())[:-9], "compressed file"),
    "cut-off utf-16": (CLEAN.encode("utf-16")[:-1], "--encoding"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_refusal_names_the_place_and_remedy(saved, content, message):
    with pytest.raises(ValueError, match=f"input.csv: .*{message}"):
        read_table(saved(content))


@pytest.mark.parametrize(
    ("content", "options", "values"),
    [
        ("x;y\n1.234;2\n", {"decimal": ","}, [[1234, 2]]),
        ("x;y\n1.234;2\n", {"decimal": "."}, [[1.234, 2]]),
        ("x\n1,5\n2,5\n", {"delimiter": ";"}, [[1.5], [2.5]]),
        ("x:y\n1:2\n", {"delimiter": ":"}, [[1, 2]]),
        ("1,2\n3,4\n", {"header": True}, [[3, 4]]),
        ("2001,2002\n3,4\n", {"header": False}, [[2001, 2002], [3, 4]]),
        ('9,9\n"open\nx,y\n3,4\n', {"skip_rows": 2}, [[3, 4]]),
        ("x,y\n1,2\n3,4\n", {"skip_footer": 1}, [[1, 2]]),
        ("id,y\na,2\nb,3\nTotal,4\n", {"skip_footer": 0}, [[2], [3], [4]]),
        ("x,y\n,\n1,2\n,\n", {"keep_empty_rows": True}, [[NAN, NAN], [1, 2], [NAN, NAN]]),
        ("x,y\n1,2\n3\n", {"pad_rows": True}, [[1, 2], [3, NAN]]),
        ("x,y\n-999.0,2\n3,n.d.\n", {"missing": ("-999", "N.D.")}, [[NAN, 2], [3, NAN]]),
        ("x,y\n5,2\n3,4\n", {"id_column": "x"}, [[2], [4]]),
        ("chr,y\n1,2\nX,4\n", {"text_columns": ("CHR",)}, [[2], [4]]),
        ("x,y\n007,2\n", {"number_columns": ("x",)}, [[7, 2]]),
        ("x,y\ninf,2\n", {"allow_infinite": True}, [[np.inf, 2]]),
    ],
)
def test_options_settle_what_is_in_doubt(saved, content, options, values):
    assert_array_equal(read_table(saved(content), ReadOptions(**options)).values, values)


def test_stated_encoding(saved):
    path = saved("id,x\nЮлия,1\n".encode("cp1251"))
    assert read_table(path, ReadOptions(encoding="cp1251")).row_names == ["Юлия"]
    with pytest.raises(ValueError, match="not a known text encoding"):
        read_table(path, ReadOptions(encoding="klingon"))


def test_unknown_column_lists_the_known_ones(saved):
    with pytest.raises(ValueError, match=r"no column 'z'.*'id', 'height'"):
        read_table(saved(CLEAN), ReadOptions(id_column="z"))


def test_a_long_file_is_read_exactly_and_checked_to_its_end(saved):
    values = np.random.default_rng(0).normal(size=(3000, 100)) * 10.0 ** np.arange(-150, 150, 3)
    text = "".join(",".join(map(repr, row)) + "\n" for row in values.tolist())
    assert_array_equal(read_table(saved(text)).values, values)
    with pytest.raises(ValueError, match="line 3001, column 100: 'x'"):
        read_table(saved(text + "1," * 99 + "x\n"))
