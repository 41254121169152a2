"""Warnings and errors."""

import importlib
import sys
import warnings
from pathlib import Path
from types import FrameType, ModuleType

_PACKAGE = str(Path(__file__).parent.parent)


class ConvergenceWarning(UserWarning):
    """A solver stopped before it reached its tolerance."""


class DataWarning(UserWarning):
    """The input leaves part of the answer undefined, and a value was assumed."""


class InfeasibleError(ValueError):
    """No positive semi-definite matrix meets the constraints."""


class MemoryLimitError(MemoryError, ValueError):
    """A job needs more memory than it may use. Raised before allocating."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn, pointing at the first caller outside this package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def import_optional(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{module} is needed for this: install kernmend with its '{extra}' extra, "
            f"kernmend[{extra}]"
        ) from error
