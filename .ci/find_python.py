"""Print the path of a CPython from PATH or pyenv: a given version such as 3.11, or "newest"."""

import os
import re
import subprocess
import sys
from pathlib import Path

# Only final releases that can make an environment, and not free-threaded ones, which lack abi3.
PROBE = """
import ensurepip, sys, sysconfig
assert sys.implementation.name == "cpython" and sys.version_info.releaselevel == "final"
assert not sysconfig.get_config_var("Py_GIL_DISABLED")
print(*sys.version_info[:2], sys.executable)
"""


def interpreters() -> dict[tuple[int, int], str]:
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found: dict[tuple[int, int], str] = {}
    for folder in [*map(Path, os.get_exec_path()), *sorted(pyenv.glob("versions/*/bin"))]:
        for path in sorted(folder.glob("python3*")):
            if re.fullmatch(r"python3(\.[1-9]\d)?", path.name) and os.access(path, os.X_OK):
                probe = subprocess.run([path, "-c", PROBE], capture_output=True, text=True)
                if probe.returncode == 0:
                    major, minor, executable = probe.stdout.strip().split(maxsplit=2)
                    found.setdefault((int(major), int(minor)), executable)
    return found


if __name__ == "__main__":
    wanted, found = sys.argv[1], interpreters()
    version = max(found, default=()) if wanted == "newest" else tuple(map(int, wanted.split(".")))
    if version not in found:
        sys.exit(f"Python {wanted} is neither in PATH nor in pyenv")
    print(found[version])
