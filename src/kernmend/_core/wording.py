"""Short, one-line mentions of names, counts and flags, for messages."""

import shlex
from collections.abc import Sequence

_LONGEST_QUOTE = 40


def quote(text: object) -> str:
    """Return `text` in quotes, cut short, with control characters escaped."""
    shown = str(text)
    return repr(shown if len(shown) <= _LONGEST_QUOTE else shown[:_LONGEST_QUOTE] + "...")


def listing(items: Sequence[object], most: int = 6, total: int | None = None) -> str:
    """Join the first few items and count the others, of `total` if not all are passed."""
    shown = [str(item) for item in items[:most]]
    rest = (len(items) if total is None else total) - len(shown)
    return ", ".join(shown) + (f" and {rest:,} more" if rest else "")


def flag(option: str) -> str:
    """Return "--max-iter" for "max_iter"."""
    return "--" + option.replace("_", "-")


def as_argument(names: Sequence[str], positions: Sequence[int]) -> str:
    """Spell columns for a flag, safely for a shell: by name, or by position where none would do."""
    plain = [name.isprintable() and "," not in name and name[:1] not in "-" for name in names]
    chosen = [n if ok else str(j + 1) for n, ok, j in zip(names, plain, positions, strict=True)]
    return shlex.quote(",".join(chosen))


def counted(count: int, noun: str) -> str:
    """Return "1 row" or "2 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
