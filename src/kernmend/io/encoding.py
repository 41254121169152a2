"""Bring the bytes of a text file to UTF-8."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager

from charset_normalizer import from_bytes

# Of those that fit, the lowest is taken, and among equals the more plausible. Plausibility alone
# misreads short labels, and further code pages would be mistaken for cp1252.
_PREFERENCE = {"utf_32": 0, "utf_16": 1, "utf_8": 2, "cp1252": 3, "latin_1": 4}
_PREFERENCE |= {"utf_16_le": 5, "utf_16_be": 5}
_MOST_MESS = 3.0  # Tables are messier than prose. UTF-16 read byte by byte scores 4.


def to_utf8(data: bytes, encoding: str | None, notes: list[str]) -> bytes:
    """Return `data` as UTF-8 without a byte order mark; an assumed encoding goes into `notes`."""
    with decoding(encoding := encoding or find_encoding(data, notes)):
        return data.decode(encoding).encode().removeprefix(codecs.BOM_UTF8)


def find_encoding(data: bytes, notes: list[str]) -> str:
    """Return the likeliest encoding, which goes into `notes` unless it is UTF-8."""
    fitting = from_bytes(
        data,
        threshold=_MOST_MESS,
        cp_isolation=list(_PREFERENCE),
        preemptive_behaviour=False,
        enable_fallback=False,
    )
    if not fitting:
        raise ValueError("the file is neither text nor a table, or needs --encoding")
    encoding = min((match.encoding for match in fitting), key=_PREFERENCE.__getitem__)
    if encoding != "utf_8":
        notes.append(f"{encoding.replace('_', '-')} text")
    return encoding


@contextmanager
def decoding(encoding: str) -> Iterator[None]:
    """Explain a failure to decode."""
    try:
        yield
    except UnicodeError as error:
        raise ValueError(f"the text is not {encoding} ({error}); pass --encoding") from None
    except LookupError:
        raise ValueError(f"{encoding!r} is not a known text encoding") from None
