"""Run each case under ever lower limits, in a child process, and compare its peak with the limit.

python tests/limits/peaks.py ROWS [PATTERN ...]   prints every run of the cases that match
python tests/limits/peaks.py ROWS -               reads names, and answers each with a line of JSON
"""

import ctypes
import fnmatch
import gc
import json
import os
import re
import sys
import tempfile
import time
import traceback
import tracemalloc
import warnings
from pathlib import Path
from typing import NamedTuple

# Work arrays of fixed size may take this much under any limit, as docs/resources.md says.
LEAST_LIMIT = 16e6
# The allocator keeps some freed memory, and BLAS has buffers of its own.
RESIDENT_SLACK = 12e6
UNLIMITED = 4e9


class Run(NamedTuple):
    limit: float
    allocated: int  # the peak of Python's and NumPy's allocations, which varies as threads overlap
    resident: int  # the growth of the process, which also sees other allocators
    refused: bool

    @property
    def overran(self):
        return self.allocated > self.limit or self.resident > 1.1 * self.limit + RESIDENT_SLACK

    def __str__(self):
        peaks = f"{self.allocated / 1e6:.1f} ({self.resident / 1e6:.0f} resident)"
        outcome = " refused" * self.refused + " OVERRAN" * self.overran
        return f"{peaks} of {self.limit / 1e6:.1f} MB{outcome}"


def status(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure(call, limit):
    from kernmend._core.errors import MemoryLimitError

    gc.collect()
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)  # or freed pages would hide new ones
    Path("/proc/self/clear_refs").write_text("5")  # restarts the high-water mark
    before, refused = status("RssAnon"), False
    tracemalloc.start()
    try:
        call(memory_limit=limit, n_threads=2)
    except MemoryLimitError:
        refused = True
    allocated = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return Run(limit, allocated, status("VmHWM") - status("RssFile") - before, refused)


def descend(call):
    """Allow a little less than the call takes, then half of what it took, until it is refused."""
    runs = [measure(call, UNLIMITED)]
    limit = 0.95 * runs[0].allocated
    while limit >= LEAST_LIMIT and not runs[-1].refused:
        runs.append(measure(call, limit))
        limit = min(limit, runs[-1].allocated) / 2
    if runs[-1].limit > LEAST_LIMIT and runs[-1].allocated > LEAST_LIMIT:
        runs.append(measure(call, LEAST_LIMIT))
    return runs


def in_child(case, n_rows, report):
    from kernmend._core import threads

    sys.stdout.flush()
    if (child := os.fork()) == 0:
        try:
            threads._forked = False  # the parent has never started a team
            with tempfile.TemporaryDirectory() as tempfile.tempdir:
                report(descend(case(n_rows)))
            sys.stdout.flush()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def main(n_rows, patterns):
    from memory_cases import CASES

    warnings.simplefilter("ignore")
    gc.freeze()
    if patterns == ["-"]:
        for name in sys.stdin:
            if not in_child(CASES[name.strip()], n_rows, lambda runs: print(json.dumps(runs))):
                print("[]", flush=True)
        return
    for name, case in CASES.items():
        if any(fnmatch.fnmatch(name, f"*{pattern}*") for pattern in patterns or [""]):
            print(name, end=": ")
            in_child(
                case, n_rows, lambda runs: print(*runs, f"{time.process_time():.1f} s", sep="; ")
            )


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
