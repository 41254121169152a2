"""Files that a command will write, checked before the work starts."""

import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kernmend._core.atomic import replacing
from kernmend._core.errors import import_optional

_PANEL_INCHES = (6.0, 4.2)


def check_destination(path: str) -> None:
    """Refuse a path that cannot be written."""
    if path == "-":
        return
    target = Path(path)
    if target.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder")
    if not target.parent.is_dir():
        raise ValueError(f"cannot write {path}: the folder {target.parent} does not exist")
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise ValueError(f"cannot write {path}: permission denied")


class Picture:
    """The file that `--plot` names."""

    def __init__(self, path: str) -> None:
        # A bare Figure needs no display, and leaves pyplot's state alone.
        self._figure = import_optional("matplotlib.figure", "plot").Figure(layout="constrained")
        self.plot = importlib.import_module("kernmend.plot")
        self._path, self._format = path, Path(path).suffix[1:].lower()
        if self._format not in ("png", "svg", "pdf", "eps", "jpg", "jpeg"):
            raise ValueError(f"cannot draw {path}: end its name in .png, .svg or .pdf")
        check_destination(path)

    @contextmanager
    def panels(self, count: int = 1) -> Iterator[Any]:
        """Yield axes side by side, and save the picture afterwards."""
        self._figure.set_size_inches(_PANEL_INCHES[0] * count, _PANEL_INCHES[1])
        yield self._figure.subplots(1, count, squeeze=False)[0]
        with replacing(self._path) as temporary:
            self._figure.savefig(temporary, format=self._format, dpi=150)
