"""Decide which columns are data, which are text, and which one labels the rows."""

import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kernmend._core.wording import listing, quote
from kernmend._tables.mistakes import is_id_name
from kernmend.io.dataset import TextColumn, find_column
from kernmend.io.numbers import Kind, matches
from kernmend.io.options import ReadOptions
from kernmend.io.typed import Hints

_DATE_NAME = re.compile(r"(.*[\W_])?(date|datum|datetime|timestamp)", re.IGNORECASE)
NUMBER_LIST = r"^[-+\d.,eE]*\d( ?[;|] ?([-+\d.,eE]*|NaN))+$|^[-+\d.eE]+(, ?[-+\d.eE]+){2,}$"
_NEVER_CATEGORIES = ("n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "null", "\\n", "?", ".")
_FEWEST_CODES = 3  # One or two are slips.
_LONG_COUNT = 8  # A first column that counts up this far numbers the rows.
_LABEL_NAME = re.compile(
    r"|unnamed: 0|#|n[or]\.?|index|key|code|name|row(names?)?|"
    r"(sample|subject|patient|case|record|item|participant|respondent)([\W_]?(id|n[or]|number))?",
    re.IGNORECASE,
)


def is_label_name(name: str) -> bool:
    """Whether a column of this name may hold row labels, if its cells are all different."""
    return is_id_name(name) or bool(_LABEL_NAME.fullmatch(name))


def stated_roles(
    names: Sequence[str], options: ReadOptions, has_numbers: Sequence[bool] | NDArray[np.bool_]
) -> dict[int, bool]:
    """Map the columns that the options name to whether they are data."""
    if options.long:
        value = long_positions(options.long, names)[2:]
        return {j: j in value for j in range(len(names))}
    roles = {}
    if options.columns:
        chosen = {j for pattern in options.columns for j in _matching(pattern, names)}
        # A chosen column of words alone stays a column of categories.
        roles = {j: j in chosen for j in range(len(names)) if has_numbers[j] or j not in chosen}
    roles |= {j: False for j, role in _model_roles(names, options).items() if role == "aside"}
    as_text = [*options.text_columns, *filter(None, [options.id_column])]
    roles |= {find_column(name, names): True for name in options.number_columns}
    return roles | {find_column(name, names): False for name in as_text}


def roles_like(names: Sequence[str], options: ReadOptions) -> dict[int, bool]:
    """Map the columns that the table `like` has too to whether they are data there."""
    return {j: role == "data" for j, role in _model_roles(names, options).items()}


def _model_roles(names: Sequence[str], options: ReadOptions) -> dict[int, str]:
    if (model := options.like) is None or not any(names) or model.column_names is None:
        return {}
    roles = dict.fromkeys(model.column_names, "data")
    if options.allow_text_only:  # A frame leaves out the empty columns.
        all_names = model.names()
        roles |= {all_names[j]: "aside" for j, held in model.stored_types.items() if held.is_empty}
    roles |= {c.name: "aside" if c.is_set_aside else "text" for c in model.text_columns}
    return {j: roles[name] for j, name in enumerate(names) if name in roles}


def require_numbers(n_columns: int, options: ReadOptions) -> None:
    """Refuse a table without a column of data, unless its text is wanted."""
    if not (n_columns or options.allow_text_only or options.long):
        raise ValueError("no column is numeric; --number-columns names those that should be")


def long_positions(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    """Return where the keys and the value of a long table stand."""
    positions = [find_column(name, names) for name in wanted]
    if len(wanted) not in (2, 3) or len(set(positions)) < len(wanted):
        raise ValueError("--long takes ROW,COLUMN,VALUE or ROW,COLUMN, all different")
    return positions


def _matching(pattern: str, names: Sequence[str]) -> list[int]:
    # Brackets stand for themselves: they often hold a unit.
    for fold in (str, str.casefold):
        escaped = fold(pattern).replace("[", "[[]")
        if found := [j for j, name in enumerate(names) if fnmatchcase(fold(name), escaped)]:
            return found
    if "," in pattern:
        return [j for part in pattern.split(",") for j in _matching(part.strip(), names)]
    return [find_column(pattern, names)]


def holds_lists(
    text: pa.Array, kinds: NDArray[np.uint8], beside_lists: NDArray[np.bool_] | None = None
) -> bool:
    """Whether a column's words are all lists such as 5;5;4, and too many to be slips."""
    is_word = kinds == Kind.WORD
    words = text.filter(is_word)
    if not (matches(words[:1], NUMBER_LIST).any() and matches(words, NUMBER_LIST).all()):
        return False
    return len(words) > 1 or (beside_lists is not None and bool(beside_lists[is_word].all()))


def missing_words(text: Collection[str], has_empty: bool, options: ReadOptions) -> tuple[str, ...]:
    """Return the spellings of a hole in a text column, given those in the numeric columns.

    Where holes among the numbers are spelled otherwise, NA is more likely North America.
    """
    used = {word.lower() for word in text}
    is_na_hole = "na" in used or not (used or has_empty)
    kept = {word.strip().lower() for word in options.not_missing}
    usual = [word for word in (*["na"] * is_na_hole, *_NEVER_CATEGORIES) if word not in kept]
    return (*usual, *stated_missing_words(options))


def type_hints(names: Sequence[str], options: ReadOptions, holes: Collection[str] = ()) -> Hints:
    """Gather what decides the types in a frame. `holes` are as the numeric columns spell them."""
    reason: Any = "numbers" if "na" in map(str.lower, holes) else "none"
    known = {}
    if options.allow_text_only and (model := options.like) and model.column_names:
        all_names = model.names()
        known = {all_names[j]: held for j, held in model.column_types().items() if all_names[j]}
    return Hints(
        options.check_input,
        options.date_format,
        "stated" if "na" in stated_missing_words(options) else reason,
        tuple(find_column(name, names) for name in options.number_columns),
        known,
    )


def stated_missing_words(options: ReadOptions) -> tuple[str, ...]:
    """Return the spellings of a hole that the options give, as text columns look them up."""
    return tuple(word.strip().lower() for word in options.missing)


def numbers_are_labels(
    name: str | None, numbers: NDArray[np.float64], is_first: bool, lines: np.ndarray
) -> bool:
    """Whether a column of numbers identifies or dates the rows. `name` is None without a header.

    The `lines` of a sample say how far a count has come.
    """
    if name and _DATE_NAME.fullmatch(name[:100]):
        return True  # serial numbers from a spreadsheet, or 20240131
    if not (is_first or (name and is_label_name(name))):
        return False
    known = numbers[~np.isnan(numbers)]
    if not (known == np.round(known)).all():
        return False
    if name is not None and is_id_name(name):
        return True
    if name is not None and is_label_name(name):
        return len(np.unique(known)) == len(known) >= len(numbers) - 1  # One ID may be "NA".
    counts_up = any((numbers[1:] == numbers[:-1] + step).all() for step in (1, np.diff(lines)))
    return len(numbers) >= _LONG_COUNT and counts_up


def words_are_strays(
    name: str | None, text: pa.Array, kinds: NDArray[np.uint8], numbers: NDArray[np.float64]
) -> bool:
    """Whether a column of both words and numbers is data with mistakes, and not text."""
    is_label = name is not None and is_label_name(name) and len(text.unique()) == len(text)
    if is_label or is_id_name(name or ""):
        return False
    n_numbers = len(text.filter(kinds >= Kind.NUMBER).unique())
    n_words = len(text.filter(kinds == Kind.WORD).unique())
    n_fractions = np.count_nonzero(np.modf(numbers[np.isfinite(numbers)])[0])
    n_codes = np.count_nonzero(matches(text, r"^\pL.*\d$") & (kinds == Kind.WORD))
    if not n_fractions and n_codes >= max(_FEWEST_CODES, np.count_nonzero(kinds == Kind.WORD) / 2):
        return False  # tickets such as PC 1759, beside others that are digits alone
    return n_numbers >= n_words or bool(10 * n_fractions >= len(kinds))


def choose_id_column(
    text_columns: list[TextColumn],
    names: Sequence[str],
    options: ReadOptions,
    notes: list[str],
    measured: Collection[int],
) -> TextColumn | None:
    """Return the text column that labels the rows, if one does, and note the others.

    `measured` are the columns that would be data, had the options not said otherwise.
    """
    if options.long:
        return None
    chosen: TextColumn | None
    if options.id_column:
        position = find_column(options.id_column, names)
        chosen = next(column for column in text_columns if column.position == position)
    elif chosen := _likely_labels(text_columns, names, options, measured):
        notes.append(f"row labels from column {_mention(chosen)}")
    # In a frame, text is data too.
    unused = [c for c in text_columns if c.is_set_aside or not options.allow_text_only]
    if others := [_mention(column) for column in unused if column is not chosen]:
        notes.append(f"not used as data: {listing(others)}")
    return chosen


def _likely_labels(
    columns: list[TextColumn], names: Sequence[str], options: ReadOptions, measured: Collection[int]
) -> TextColumn | None:
    """Prefer the labels of the table `like`, then cells that all differ, then a name such as ID."""
    known = set(roles_like(names, options))
    left_out = known | set(measured if options.columns else ())
    if options.allow_text_only:  # There, an empty cell is a hole to fill and not a label.
        left_out |= {c.position for c in columns if not is_label_name(c.name) and "" in c.text()}
        left_out |= {c.position for c in columns if c.name in _spelled_out(options)}
    model_labels = options.like and options.like.id_column
    same = [c for c in columns if model_labels and c.name == model_labels.name]
    free = [c for c in columns if c.position not in left_out]
    distinct = [c for c in free if c.cells.astype("string").is_unique]
    distinct.sort(key=lambda column: not is_label_name(column.name))
    named = [c for c in columns if is_id_name(c.name) and c.position not in known]
    return next(iter(same + distinct + named), None)


def _spelled_out(options: ReadOptions) -> set[str]:
    """Return the names, unlike patterns and IDs, that were chosen as data."""
    names = {name.strip() for pattern in options.columns for name in pattern.split(",")}
    return {name for name in names if not is_label_name(name)}


def _mention(column: TextColumn) -> str:
    return quote(column.name) if column.name else str(column.position + 1)
