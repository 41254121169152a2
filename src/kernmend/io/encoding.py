"""Bring the bytes of a text file to UTF-8."""

import codecs

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_SAMPLE = 4096
_CONTROL_BYTES = bytes([*range(1, 9), *range(14, 26), *range(28, 32)])


def to_utf8(data: bytes, encoding: str | None, notes: list[str]) -> bytes:
    """Return `data` as UTF-8 without a byte order mark; an assumed encoding goes into `notes`."""
    chosen = encoding or _detect(data)
    if not (chosen == "utf-8" and data.isascii()):
        try:
            data = data.decode(chosen).encode().removeprefix(codecs.BOM_UTF8)
        except LookupError:
            raise ValueError(f"{chosen!r} is not a known text encoding") from None
        except UnicodeError as error:
            raise ValueError(f"the text is not {chosen} ({error}); pass --encoding") from None
    sample = data[:_SAMPLE]
    if len(sample) - len(sample.translate(None, _CONTROL_BYTES)) > len(sample) / 20:
        raise ValueError("the file is neither text nor .xlsx, Parquet, .npy or .npz")
    if encoding is None and chosen != "utf-8":
        notes.append(f"{chosen} text")
    return data


def _detect(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # Digits and separators have a zero byte in UTF-16, always on the same side.
    even, odd = data[:_SAMPLE:2], data[1:_SAMPLE:2]
    for zeros, others, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if zeros.count(0) > len(zeros) / 3 > others.count(0):
            return encoding
    if data.isascii():
        return "utf-8"
    return next((name for name in ("utf-8", "cp1252") if _decodes(data, name)), "latin-1")


def _decodes(data: bytes, encoding: str) -> bool:
    try:
        data.decode(encoding)
    except UnicodeDecodeError:
        return False
    return True
