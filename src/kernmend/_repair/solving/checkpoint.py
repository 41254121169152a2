"""Save a solver's state atomically, and read it back. docs/distributed.md gives the format."""

import glob
import os
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kernmend._core.atomic import leftovers_of, replacing
from kernmend._core.matrices import scans
from kernmend._core.matrices.base import SymmetricMatrix
from kernmend._core.matrices.computed import ComputedMatrix
from kernmend._core.matrices.files import MatrixFile
from kernmend._core.matrices.sources import ArraySource
from kernmend._core.progress import Step
from kernmend._repair.results.saving import save_npy

FORMAT_VERSION = 1
_PREFIX = "state_"
# Saves this quick happen at every step; slower ones take at most a twentieth of the run.
_QUICK_SECONDS = 0.05
_WORK_PER_SAVE = 20

State = dict[str, Any]


class CheckpointError(ValueError):
    """The file at the checkpoint's path is damaged or belongs to another job."""


@dataclass
class SavedMatrix:
    """A matrix that workers wrote to a file beside the checkpoint. Its reader verifies it."""

    source: ArraySource
    tile_size: int
    checksum: int
    if_damaged: CheckpointError

    def verify(self, matrix: SymmetricMatrix) -> None:
        if scans.checksum(matrix) != self.checksum:
            raise self.if_damaged

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        matrix = ComputedMatrix(self.source, 1, tile_size=self.tile_size)
        self.verify(matrix)
        return matrix.to_dense()


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str], fingerprint: str) -> None:
        self.path, self.fingerprint = Path(path), fingerprint
        self.method = ""
        self._next_save = self._last_seconds = 0.0
        self._unsaved: tuple[Callable[[], State], list[Step]] | None = None
        self._is_tidy = False
        if not self.path.parent.is_dir():
            raise CheckpointError(f"the folder of the checkpoint {self.path} does not exist")
        if not os.access(self.path.parent, os.W_OK):
            raise CheckpointError(f"the folder of the checkpoint {self.path} is not writeable")

    def load(self) -> tuple[State, list[Step]]:
        """Return the saved state and history, both empty if there is no file yet."""
        if not self.path.exists():
            return {}, []
        saved = self._read()
        if "kernmend_checkpoint" not in saved:
            raise self.refusal("is not a kernmend checkpoint")
        if (version := saved["kernmend_checkpoint"].tolist()) != FORMAT_VERSION:
            raise self.refusal(f"has format version {version}, but this is {FORMAT_VERSION}")
        if saved.pop("checksum", np.array(None)).tolist() != _checksum(saved):
            raise self.refusal("is damaged: its checksum is wrong")
        if saved["fingerprint"].tolist() != self.fingerprint:
            raise self.refusal("was made from another input or with other options")
        self.method = str(saved["method"])
        history = [Step(i + 1, *step) for i, step in enumerate(saved["history"].tolist())]
        state = {k.removeprefix(_PREFIX): v for k, v in saved.items() if k.startswith(_PREFIX)}
        if "matrix_file" in saved:
            state["matrix"] = self._saved_matrix(saved)
        return state, history

    def offer(self, state: Callable[[], State], history: list[Step]) -> None:
        """Save the state if that is due, or else keep it for `flush`."""
        self._unsaved = state, history
        if time.perf_counter() >= self._next_save:
            self.flush()

    def flush(self) -> None:
        if self._unsaved is None:
            return
        (state, history), self._unsaved = self._unsaved, None
        start = time.perf_counter()
        self._save(state(), history)
        # One slow save may have been a stall, which says nothing about the next.
        seconds = time.perf_counter() - start
        usual, self._last_seconds = min(seconds, self._last_seconds), seconds
        if usual > _QUICK_SECONDS:
            self._next_save = start + _WORK_PER_SAVE * usual

    def refusal(self, reason: str) -> CheckpointError:
        return CheckpointError(
            f"the checkpoint {self.path} {reason}. It was left as it is: remove it or choose "
            "another path"
        )

    @property
    def _matrix_stem(self) -> str:
        return f"{self.path.name}.{self.fingerprint[:8]}-"

    def _save(self, state: State, history: list[Step]) -> None:
        members: State = {
            "kernmend_checkpoint": FORMAT_VERSION,
            "fingerprint": self.fingerprint,
            "method": self.method,
            "history": [(step.seconds, step.residual) for step in history],
        }
        for name, value in state.items():
            if isinstance(value, SymmetricMatrix):
                members |= self._save_matrix(value, len(history))
            else:
                members[_PREFIX + name] = value
        members = {name: np.asarray(value) for name, value in members.items()}
        with replacing(self.path) as temporary, open(temporary, "wb") as file:
            np.savez(file, checksum=_checksum(members), **members)
        if "matrix_file" in members or not self._is_tidy:
            self._tidy(keep=str(members.get("matrix_file")))

    def _save_matrix(self, matrix: SymmetricMatrix, step: int) -> State:
        """Each save has a new name, so the old pair of files is whole until the new pair is."""
        path = self.path.with_name(f"{self._matrix_stem}{step}.npy")
        save_npy(path, matrix)
        matrix.rebase(_open_source(path))
        return {
            "matrix_file": path.name,
            "matrix_tile_size": matrix.tile_size,
            "matrix_checksum": np.uint32(scans.checksum(matrix)),
        }

    def _saved_matrix(self, saved: State) -> SavedMatrix:
        path = self.path.with_name(Path(str(saved["matrix_file"])).name)
        if_damaged = self.refusal(f"needs the file {path}, which is missing or damaged")
        try:
            source = _open_source(path)
        except Exception as error:
            raise if_damaged from error
        tile_size, checksum = int(saved["matrix_tile_size"]), int(saved["matrix_checksum"])
        return SavedMatrix(source, tile_size, checksum, if_damaged)

    def _tidy(self, keep: str) -> None:
        """Remove earlier matrices, and the halves of files that a killed run left behind."""
        folder, matrices = self.path.parent, glob.escape(self._matrix_stem) + "[0-9]*.npy"
        for path in (
            *folder.glob(matrices),
            *folder.glob(leftovers_of(matrices)),
            *folder.glob(leftovers_of(glob.escape(self.path.name))),
        ):
            if path.name != keep:
                path.unlink(missing_ok=True)
        self._is_tidy = True

    def _read(self) -> State:
        try:
            with open(self.path, "rb") as file:
                arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)
                return {name: np.asarray(array) for name, array in arrays.items()}
        # Damage surfaces as whatever the reader of a zip or .npy header happens to trip over.
        except Exception as error:
            raise self.refusal(f"is damaged or is not a kernmend checkpoint ({error})") from error


def _open_source(path: Path) -> ArraySource:
    mapped = np.lib.format.open_memmap(path, mode="r")
    return ArraySource(MatrixFile.behind(mapped), mapped.dtype, symmetric=True)


def _checksum(members: State) -> int:
    """Covers names and shapes too: a zip file's own checksums do not notice a lost member."""
    total = 0
    for name, array in sorted(members.items()):
        total = zlib.crc32(f"{name} {array.dtype.str} {array.shape}".encode(), total)
        total = zlib.crc32(np.ravel(array).view(np.uint8).data, total)
    return total
