"""The cells of a file as they came in, which the writers pass on untouched."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.large_string()


@dataclass(frozen=True)
class Cells:
    """One column, in each form that some format takes. It has `text` or `typed`, or both."""

    text: pa.Array | None = None  # as typed, with outer spaces
    typed: pa.Array | None = None  # for Parquet
    numbers: np.ndarray | None = None  # of a column of data, for arrays
    sheet: np.ndarray | None = None  # of a workbook: pairs of a value and its number format

    def __len__(self) -> int:
        return len(self.text if self.typed is None else self.typed)  # type: ignore[arg-type]

    def _forms(self) -> tuple[Any, ...]:
        return self.text, self.typed, self.numbers, self.sheet

    def spelled(self) -> list[str]:
        """Return the cells as text, with "" for a null."""
        text: Any = self.typed if self.text is None else self.text
        if text.type == TEXT and not text.null_count:
            return text.to_numpy(zero_copy_only=False).tolist()
        if pa.types.is_boolean(text.type):
            text = pc.if_else(text, "True", "False")
        elif pa.types.is_floating(text.type):
            # The shortest digits of a float32 are another number in double precision.
            text = text.cast(pa.float64())
        return text.cast(TEXT).fill_null("").to_numpy(zero_copy_only=False).tolist()

    def take(self, rows: slice | np.ndarray) -> "Cells":
        """Return some of the rows."""

        def taken(form: Any) -> Any:
            is_indexed = isinstance(rows, slice) or isinstance(form, np.ndarray)
            return form[rows] if is_indexed else form.take(rows)

        return Cells(*(None if form is None else taken(form) for form in self._forms()))

    def followed_by(self, more: "Cells") -> "Cells":
        """Return these cells and then those. A form that either lacks is dropped."""

        def joined(*forms: Any) -> Any:
            if any(form is None for form in forms):
                return None
            return (np.concatenate if isinstance(forms[0], np.ndarray) else pa.concat_arrays)(forms)

        return Cells(*map(joined, self._forms(), more._forms()))

    def replaced(self, rows: np.ndarray, new: "Cells") -> "Cells":
        """Return a copy with new cells in these rows."""
        order = np.arange(len(self))
        order[rows] = len(self) + np.arange(len(rows))
        return self.followed_by(new).take(order)


@dataclass(frozen=True)
class Original:
    """All columns of a file, and what stood around them."""

    columns: list[Cells]
    format: str  # "text", "xlsx", "parquet" or "npy"
    # Titles, units and totals, by how many of the table's lines precede them
    asides: dict[int, Any] = field(default_factory=dict)
    delimiter: str | None = None
    header: Cells | None = None
    schema: pa.Schema | None = None
    order: tuple[int, ...] = ()  # where each field of the schema stands among `columns`
