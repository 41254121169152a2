"""How much memory a job may use."""

import math
import re
import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import WRAPPER_ASSIGNMENTS, wraps
from numbers import Real
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from kernmend._core.errors import MemoryLimitError

P = ParamSpec("P")
T = TypeVar("T")

# What is left of the `memory_limit` of the call that is running, if it was given one.
_room: ContextVar[int] = ContextVar("room", default=sys.maxsize)
# Small arrays are not counted one by one; a large one must leave this much for them all.
_UNCOUNTED, _WORK_SPACE = 2**21, 12 * 10**6
_SIZE = re.compile(r"\s*(\d+\.?\d*(?:e\d+)?|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_CGROUP_FILES = (
    # controller, mount, limit, usage, the prefix of the statistics that cover subgroups
    ("", "sys/fs/cgroup", "memory.max", "memory.current", ""),
    ("memory", "sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def resolve_memory_limit(memory_limit: float | str | None) -> int:
    """Return a limit in bytes from a number, a size such as "4GB", or what is available."""
    if memory_limit is None:
        return room_under(available_memory())
    if isinstance(memory_limit, str) and (match := _SIZE.fullmatch(memory_limit)):
        power = " kmgt".index((match[2] or " ").lower())
        size = float(match[1]) * (1024 if match[3] else 1000) ** power
    elif isinstance(memory_limit, Real) and not isinstance(memory_limit, bool):
        size = float(memory_limit)
    else:
        size = math.nan
    if not 1 <= size < math.inf:
        raise ValueError(
            f"memory_limit must be a number of bytes or a size such as '4GB'; got {memory_limit!r}"
        )
    return room_under(int(size))


def within_memory_limit(function: Callable[P, T]) -> Callable[P, T]:
    """Hold every check below a public function to its `memory_limit`, or to its estimator's."""
    is_method = function.__code__.co_varnames[0] == "self"

    @wraps(function, (*WRAPPER_ASSIGNMENTS, "__kwdefaults__"))
    def limited(*arguments: P.args, **options: P.kwargs) -> T:
        given: Any = (vars(arguments[0]) if is_method else options).get("memory_limit")
        token = _room.set(_room.get() if given is None else resolve_memory_limit(given))
        try:
            return function(*arguments, **options)
        finally:
            _room.reset(token)

    return limited


def room_under(limit: int) -> int:
    """Return `limit`, or what is left of the running call's limit if that is less."""
    return min(limit, _room.get())


def hold_memory(size: float) -> None:
    """Take bytes that stay in use out of the running call's limit."""
    if size > _UNCOUNTED and _room.get() < sys.maxsize:
        _room.set(max(_room.get() - int(size), 1))


def claim_memory(size: float, what: str, remedy: str) -> None:
    """Refuse or hold bytes that are about to be allocated, and that stay in use."""
    require_memory(size, None, what, remedy)
    hold_memory(size)


def require_memory(needed: float, limit: int | None, what: str, remedy: str) -> None:
    """Refuse a job before it allocates.

    A limit of None is what is left of the running call's, or else the memory available now.
    """
    if limit is None and _room.get() < sys.maxsize:
        limit, needed = sys.maxsize, needed + _WORK_SPACE * (needed > _UNCOUNTED)
    elif limit is None:
        # Asking the system costs more than a job this small.
        limit = available_memory() if needed > 2**24 else sys.maxsize
    if needed > _UNCOUNTED:
        limit = room_under(limit)
    if needed > limit:
        raise MemoryLimitError(
            f"{what} needs {format_bytes(needed)} of memory, but only {format_bytes(limit)} "
            f"may be used; {remedy}"
        )


def format_bytes(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def available_memory(root: Path = Path("/")) -> int:
    """Return the bytes that can still be allocated, under container and process limits too."""
    import psutil

    free = psutil.virtual_memory().available
    return max(0, min(free, _address_space_headroom(), *_cgroup_headroom(root)))


def _address_space_headroom() -> int:
    import psutil

    process = psutil.Process()
    cap = process.rlimit(psutil.RLIMIT_AS)[0] if sys.platform == "linux" else -1
    return cap - process.memory_info().vms if cap >= 0 else sys.maxsize


def resident_memory() -> int:
    """Return the bytes that this process holds now."""
    import psutil

    return psutil.Process().memory_info().rss


def _field(file: Path, name: str) -> int | None:
    """Return the number that follows `name` at the start of a line, if there is one."""
    try:
        match = re.search(rf"^{name}:?\s*(\d+)", file.read_text(), re.MULTILINE)
    except OSError:
        return None
    return int(match[1]) if match else None


def _cgroup_headroom(root: Path) -> list[int]:
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return []
    groups = dict(line.split(":", 2)[1:] for line in lines)
    headroom = []
    for controller, mount, limit_file, usage_file, prefix in _CGROUP_FILES:
        group = Path(groups.get(controller, "").lstrip("/"))
        for folder in (root / mount / level for level in (group, *group.parents)):
            # Version 1 spells "no limit" as a huge number, and its statistics are slow to read.
            if (limit := _field(folder / limit_file, "")) is not None and limit < 2**60:
                usage = _field(folder / usage_file, "") or 0
                # Cached files count as used, but give way to an allocation.
                for cache in ("active_file", "inactive_file"):
                    usage -= _field(folder / "memory.stat", prefix + cache) or 0
                headroom.append(limit - max(usage, 0))
    return headroom
