"""What a user can state about a file instead of leaving it to detection."""

from dataclasses import dataclass, field

from kernmend.io.dataset import Dataset


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. None means "detect it, and say what was found".

    Attributes
    ----------
    delimiter : str, optional
        One character. A space stands for any run of spaces and tabs.
    decimal : {".", ","}, optional
    encoding : str, optional
    header : bool, optional
        Whether the first row of the table names the columns.
    skip_rows, skip_footer : int, optional
        Lines to skip above the table, and non-empty rows to skip below it.
    pad_rows : bool
        Take the cells that a short row lacks as missing, instead of refusing the row.
    keep_empty_rows : bool
        Take a row of bare delimiters as one with nothing observed, instead of skipping it.
    missing : tuple of str
        Further spellings of a missing cell.
    id_column : str, optional
        Name, or position from 1, of the column that labels the rows.
    text_columns, number_columns : tuple of str
        Names or positions of columns that are not data, and of columns that are.
    part : str, optional
        The sheet of a workbook or the key of an .npz file.
    usual_keys : tuple of str
        The .npz keys to prefer where there are several and `part` names none.
    allow_infinite : bool
        Accept infinite cells, as a file of bounds may have.
    columns : tuple of str
        Use only the columns with these names, or that match these patterns, in which `*` stands
        for any text and `?` for one character. The others are carried along as text.
    long : tuple of str
        The file lists one cell in each row. These columns hold its row, its column and its value;
        without a value, each listed cell is 1. A table stays sparse.
    implicit : {"missing", "zero"}, optional
        What a cell that a long table does not list is: by default missing, or zero without values.
    allow_text_only : bool
        Accept a table without a numeric column, for `Dataset.frame`.
    like : Dataset, optional
        A table that was read before. Columns of the same name are numbers, text or labels as they
        are there, which a few new rows may not show.
    date_format : str, optional
        How dates are spelled, such as "%d/%m/%Y".
    not_missing : tuple of str
        Words such as "NA" that are categories in a column of text, and no holes.
    check_input : bool
        Refuse what is almost surely a mistake, such as a matrix with its totals.
    keep_cells : bool
        Also keep every cell as it came in, which `kernmend impute` writes back.

    See Also
    --------
    read_table, read_matrix : Take these options.

    Examples
    --------
    >>> import kernmend as km
    >>> from kernmend.io import ReadOptions
    >>> ReadOptions(columns="LFQ*", missing=(0, "Filtered")).missing
    ('0', 'Filtered')
    """

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    skip_footer: int | None = None
    pad_rows: bool = False
    keep_empty_rows: bool = False
    missing: tuple[str, ...] = ()
    id_column: str | None = None
    text_columns: tuple[str, ...] = ()
    number_columns: tuple[str, ...] = ()
    part: str | None = None
    usual_keys: tuple[str, ...] = ("X", "A", "matrix", "values")
    allow_infinite: bool = False
    columns: tuple[str, ...] = ()
    long: tuple[str, ...] = ()
    implicit: str | None = None
    allow_text_only: bool = False
    like: Dataset | None = field(default=None, repr=False, compare=False)
    date_format: str | None = None
    not_missing: tuple[str, ...] = ()
    check_input: bool = True
    keep_cells: bool = False

    def __post_init__(self) -> None:
        for name in ("missing", "not_missing", "text_columns", "number_columns", "columns", "long"):
            given = getattr(self, name)
            if isinstance(given, str | int | float):  # one value, not a sequence of its letters
                given = str(given).split(",") if name == "long" else [given]
            object.__setattr__(self, name, tuple(map(str, given or ())))
