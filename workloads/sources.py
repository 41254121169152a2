"""Where each data set comes from: a file, OpenML, or a generated stand-in."""

import csv
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from . import stand_ins

Arrays = dict[str, np.ndarray]
DATA = Path(os.environ.get("KERNMEND_DATA", Path(__file__).parents[2] / "shared" / "data"))


class MissingData(FileNotFoundError):
    """A data set cannot be had. Tests and benchmarks are skipped for it."""


@dataclass(frozen=True)
class OpenML:
    """A data set on openml.org, its shape, and the key that its values have in our file."""

    id: int
    shape: tuple[int, int]
    key: str = "values"


@dataclass(frozen=True)
class Source:
    """A file of the data folder. `numbers` and `label` are the columns of a CSV table."""

    file: str
    numbers: slice | None = None
    label: str = "class"
    openml: OpenML | None = None
    stand_in: Callable[[], Arrays] | None = None


SOURCES = {
    "mnist": Source(
        "mnist.npz", openml=OpenML(554, (70_000, 784), "pixels"), stand_in=stand_ins.digits
    ),
    "dna": Source("dna.npz", openml=OpenML(40670, (3186, 180), "X")),
    "mice": Source(
        "mice_protein.csv",
        slice(1, 78),
        openml=OpenML(40966, (1080, 77)),
        stand_in=stand_ins.proteins,
    ),
    "voice": Source("lsvt_voice.csv", slice(0, 310), openml=OpenML(1484, (126, 310))),
    "lung": Source("lung500.csv", slice(1, 501), "subtype"),
    "lung graphs": Source("lung500_graphs.npz"),
    "uci": Source("uci_tables.npz"),
    "adult": Source("adult.csv"),
    "hapmap": Source("hapmap.npz"),
    "ubiquitin": Source("ubiquitin.npz"),
    "stocks": Source("stocks.npz", stand_in=stand_ins.returns),
    "moods": Source("moods.npz"),
    "ratings": Source("ratings.npz"),
    "panels": Source("panels"),
    "invalid correlations": Source("invalid_correlations"),
}


@dataclass(frozen=True)
class Access:
    """The data folder, and what may be done about a file that is not in it."""

    folder: Path = DATA
    download: bool = os.environ.get("KERNMEND_DOWNLOAD") == "1"
    stand_ins: bool = False


_access = Access()


@contextmanager
def using(**changes: Any) -> Iterator[None]:
    """Change the fields of `Access` within a block."""
    global _access
    before, _access = _access, replace(_access, **changes)
    try:
        yield
    finally:
        _access = before


def available(name: str) -> bool:
    """Return whether the real data set is on disk, or may be downloaded."""
    source = SOURCES[name]
    return (_access.folder / source.file).exists() or bool(_access.download and source.openml)


def path(name: str) -> Path:
    """Return the file or folder of a data set."""
    file = _access.folder / SOURCES[name].file
    if not file.exists():
        raise MissingData(f"{file} does not exist; set KERNMEND_DATA (see docs/data.md)")
    return file


def load(name: str) -> Arrays:
    """Return the arrays of a data set. A CSV table has `values` and `labels`."""
    source = SOURCES[name]
    if not (_access.folder / source.file).exists():
        if _access.download and source.openml:
            return _download(name, source.openml)
        if _access.stand_ins and source.stand_in:
            return source.stand_in()
    if source.numbers is None:
        with np.load(path(name)) as arrays:
            return dict(arrays)
    with path(name).open(newline="", encoding="utf-8") as text:
        header, *rows = csv.reader(text)
    return {
        "values": np.array([[float(c or "nan") for c in row[source.numbers]] for row in rows]),
        "labels": np.array([row[header.index(source.label)] for row in rows]),
    }


def table(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return (values, labels) of "mice", "voice" or "lung", as stored; NaN where missing."""
    arrays = load(name)
    return arrays["values"], arrays["labels"]


def _download(name: str, remote: OpenML) -> Arrays:
    """scikit-learn keeps what it fetches in its own cache."""
    from sklearn import datasets

    try:
        values, labels = datasets.fetch_openml(data_id=remote.id, return_X_y=True, as_frame=True)
    except (OSError, ValueError) as error:
        raise MissingData(f"{name} is not on disk, and OpenML failed: {error}") from error
    if values.shape != remote.shape:
        raise MissingData(f"OpenML gave {name} the shape {values.shape}, not {remote.shape}")
    return {remote.key: np.asarray(values, float), "labels": np.asarray(labels, str)}
