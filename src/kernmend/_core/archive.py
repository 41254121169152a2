"""A tree of plain values as one .npz file with a version. Reading it runs no code from the file.

The member "kernmend" is JSON: what the file holds, its version, and the tree. There a list is a
tag and its parts, such as `["array", 3]` for the member "3". `codecs` has the other tags.
"""

import json
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from kernmend._core.atomic import replacing
from kernmend._core.codecs import CODECS, tag_of
from kernmend._core.memory import require_memory
from kernmend._core.types import FilePath

_HEAD = "kernmend"


class OutdatedError(ValueError):
    """A stored dataclass is not one of today's."""


def pack(tree: Any) -> tuple[str, list[np.ndarray]]:
    """Return the tree as text, and the arrays that the text refers to, each once."""
    arrays: dict[int, tuple[int, np.ndarray]] = {}

    def packed(value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if type(value) in (np.ndarray, np.memmap) and value.dtype.kind not in "OT":
            return ["array", arrays.setdefault(id(value), (len(arrays), value))[0]]
        cls: type = type(value)
        if is_dataclass(cls) and cls.__module__.startswith("kernmend."):
            parts = {field.name: packed(getattr(value, field.name)) for field in fields(cls)}
            return ["dataclass", cls.__module__, cls.__name__, parts]
        tag = tag_of(cls)
        return [tag, *map(packed, CODECS[tag].parts(value))]

    text = json.dumps(packed(tree), separators=(",", ":"))
    return text, [array for _, array in arrays.values()]


def unpack(text: str, arrays: list[np.ndarray]) -> Any:
    """Undo `pack`."""

    def unpacked(node: Any) -> Any:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case "array", int(number):
                return arrays[number]
            case "dataclass", str(module), str(name), dict(parts):
                record = object.__new__(_dataclass(module, name, set(parts)))
                for field, part in parts.items():
                    object.__setattr__(record, field, unpacked(part))
                return record
            case str(tag), *parts if tag in CODECS:
                return CODECS[tag].build(*map(unpacked, parts))
        raise ValueError(f"it holds an unknown kind of value, {str(node)[:40]}")

    return unpacked(json.loads(text))


def _dataclass(module: str, name: str, names: set[str]) -> Any:
    """Nothing is imported, and no method of the class is called."""
    found = sys.modules.get(module) if module.startswith("kernmend.") else None
    cls = vars(found).get(name) if found else None
    if not (isinstance(cls, type) and is_dataclass(cls) and cls.__module__ == module):
        raise OutdatedError(f"{module}.{name} is no dataclass of kernmend")
    if {field.name for field in fields(cls)} != names:
        raise OutdatedError(f"{name} has other fields today")
    return cls


def write_archive(path: FilePath, kind: str, version: int, tree: Any) -> None:
    """A failure keeps the old file."""
    text, arrays = pack(tree)
    head = json.dumps({"kind": kind, "version": version, "tree": text})
    members = {_HEAD: np.frombuffer(head.encode(), np.uint8)} | dict(enumerate(arrays))
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, array in members.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)


def is_archive(path: FilePath) -> bool:
    """Tell by the first member's name, which a file that was cut short still has."""
    with open(path, "rb") as file:
        return file.read(30 + len(_HEAD) + 4)[30:] == f"{_HEAD}.npy".encode()


def read_archive(path: FilePath, kind: str, newest: int, memory_limit: int | None = None) -> Any:
    """Return the tree of a file of this kind, whose version is at most `newest`."""
    with open(path, "rb") as file:
        with damage_as_error(path, kind):
            archive = zipfile.ZipFile(file)
        needed = sum(member.file_size for member in archive.infolist())
        require_memory(needed, memory_limit, f"Loading {path}", "raise memory_limit")
        with damage_as_error(path, kind):
            head = json.loads(_member(archive, _HEAD).tobytes())
            if head["kind"] != kind:
                raise ValueError(f"it holds a {head['kind']}")
            if head["version"] <= newest:
                arrays = [_member(archive, str(i)) for i in range(len(archive.namelist()) - 1)]
                return unpack(head["tree"], arrays)
    raise ValueError(
        f"a newer kernmend saved {path}, in format {head['version']}; this one reads formats up to "
        f"{newest}. Upgrade kernmend to open it"
    )


def _member(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(f"{name}.npy") as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
        if file.read(1):  # only at its end is a member's checksum compared
            raise ValueError(f"array {name} is longer than its shape")
        return array


@contextmanager
def damage_as_error(path: FilePath, kind: str) -> Iterator[None]:
    """The libraries that rebuild values raise all sorts of errors for bad parts."""
    try:
        yield
    except ImportError:
        raise
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged, or is no saved {kind}: {cause}") from error
