"""Replace a file only once its successor is complete."""

import os
import secrets
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_ENDING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty temporary file with the same suffixes, and rename it to `path` on success."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {target.parent} does not exist")
    temporary = target.with_name(f".{secrets.token_hex(4)}-{target.name}")
    with _unwinding_on_signals():
        try:
            temporary.touch(0o600 if target.exists() else 0o666, exist_ok=False)
            yield temporary
            with open(temporary, "rb+") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, temporary)
            os.replace(temporary, target)
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a private folder, which is removed however the work ends."""
    with _unwinding_on_signals(), tempfile.TemporaryDirectory(prefix="kernmend-") as folder:
        yield Path(folder)


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Let `finally` clauses run before a signal ends the process, unless the program handles it."""
    is_main = threading.current_thread() is threading.main_thread()
    caught = [each for each in _ENDING if is_main and signal.getsignal(each) is signal.SIG_DFL]
    received = []

    def unwind(number: int, frame: object) -> None:
        received.append(number)
        raise SystemExit(128 + number)

    for each in caught:
        signal.signal(each, unwind)
    try:
        yield
    finally:
        for each in caught:
            signal.signal(each, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


def leftovers_of(pattern: str) -> str:
    """Return the glob pattern of the temporary files for names that match `pattern`."""
    return f".{'[0-9a-f]' * 8}-{pattern}"
