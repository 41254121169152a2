"""Save a solver's state atomically, and read it back.

A checkpoint is an uncompressed .npz file without pickles. It holds `kernmend_checkpoint` (the
format version), `fingerprint`, `method`, `history` (seconds and residual per step), and the
solver's arrays under names that start with `state_`.
"""

import os
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from kernmend._base.atomic import replacing
from kernmend._base.progress import Step

FORMAT_VERSION = 1
_PREFIX = "state_"
# Saves this quick happen at every step; slower ones take at most a twentieth of the run.
_QUICK_SECONDS = 0.05
_WORK_PER_SAVE = 20

State = dict[str, Any]


class CheckpointError(ValueError):
    """The file at the checkpoint's path is damaged or belongs to another job."""


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str], fingerprint: str) -> None:
        self.path, self.fingerprint = Path(path), fingerprint
        self.method = ""
        self._next_save = 0.0
        if not self.path.parent.is_dir():
            raise CheckpointError(f"the folder of the checkpoint {self.path} does not exist")

    def load(self) -> tuple[State, list[Step]]:
        """Return the saved state and history, both empty if there is no file yet."""
        if not self.path.exists():
            return {}, []
        saved = self._read()
        if not {"kernmend_checkpoint", "fingerprint", "method", "history"} <= saved.keys():
            raise self._refusal("is not a kernmend checkpoint")
        if (version := saved["kernmend_checkpoint"].tolist()) != FORMAT_VERSION:
            raise self._refusal(f"has format version {version}, which needs a newer kernmend")
        if saved["fingerprint"].tolist() != self.fingerprint:
            raise self._refusal("was made from another input or with other options")
        self.method = str(saved["method"])
        history = [Step(i + 1, *step) for i, step in enumerate(saved["history"].tolist())]
        return {
            k.removeprefix(_PREFIX): v for k, v in saved.items() if k.startswith(_PREFIX)
        }, history

    def save_if_due(self, state: Callable[[], State], history: list[Step]) -> bool:
        start = time.perf_counter()
        if start < self._next_save:
            return False
        self.save(state(), history)
        seconds = time.perf_counter() - start
        if seconds > _QUICK_SECONDS:
            self._next_save = start + _WORK_PER_SAVE * seconds
        return True

    def save(self, state: State, history: list[Step]) -> None:
        with replacing(self.path) as temporary, open(temporary, "wb") as file:
            np.savez(
                file,
                kernmend_checkpoint=FORMAT_VERSION,
                fingerprint=self.fingerprint,
                method=self.method,
                history=np.array([(step.seconds, step.residual) for step in history]),
                **{_PREFIX + name: array for name, array in state.items()},
            )

    def _read(self) -> State:
        try:
            with zipfile.ZipFile(self.path) as archive:
                if archive.testzip() is not None:
                    raise zipfile.BadZipFile("a checksum is wrong")
            with np.load(self.path, allow_pickle=False) as arrays:
                return {name: np.asarray(array) for name, array in arrays.items()}
        except (zipfile.BadZipFile, ValueError, EOFError, OSError, RuntimeError) as error:
            raise self._refusal(f"is damaged or is not a kernmend checkpoint ({error})") from error

    def _refusal(self, reason: str) -> CheckpointError:
        return CheckpointError(
            f"the checkpoint {self.path} {reason}. It was left as it is: remove it or choose "
            "another path"
        )
