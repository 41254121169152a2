"""Run a command, and turn its outcome into an exit status and lines on standard error."""

import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from kernmend._core.errors import ConvergenceWarning, DataWarning
from kernmend.cli.console import Console
from kernmend.cli.parser import UsageError, parse_arguments

DONE, BAD_INPUT, NOT_CONVERGED = 0, 2, 3
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE


def main(argv: Sequence[str] | None = None) -> int:
    """Run `kernmend` with these arguments, by default the process's own. Return the status."""
    console = Console()
    try:
        arguments = parse_arguments(sys.argv[1:] if argv is None else argv)
        console = Console(arguments.pop("flags"), arguments.pop("quiet", False))
        return _run(arguments, console)
    except KeyboardInterrupt:
        console.error("interrupted")
        return _INTERRUPTED
    except BrokenPipeError:
        _drop_unwritten()
        return _PIPE_CLOSED
    except OSError as error:
        _drop_unwritten()
        console.error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (UsageError, ValueError, TypeError, ImportError) as error:
        console.error(str(error))
    except MemoryError as error:
        console.error(f"out of memory. {error}")
    return BAD_INPUT


def _drop_unwritten() -> None:
    """Keep Python from failing once more at exit, with a traceback and another status."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _run(arguments: dict[str, Any], console: Console) -> int:
    if "file" in arguments:
        importlib.import_module("kernmend.io")  # first, since it names the extra that is missing
    module, function = arguments.pop("run").split(":")
    command = getattr(importlib.import_module(f"kernmend.cli.{module}"), function)
    categories, shown = set(), set()

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        categories.add(category)
        if str(message) not in shown:  # The reader and the library may find the same.
            shown.add(str(message))
            console.warning(str(message))

    with warnings.catch_warnings(), console.cleanup:
        warnings.showwarning = show
        for category in (ConvergenceWarning, DataWarning):
            warnings.simplefilter("default", category)
        command(arguments, console)
    console.release()
    if sys.stdout is not None:
        sys.stdout.flush()
    return NOT_CONVERGED if ConvergenceWarning in categories else DONE
