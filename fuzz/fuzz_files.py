"""Fuzz the file front end: `python fuzz/fuzz_files.py --seconds 600` (Linux).

Each case is a random file, read as a table or a matrix and then written in a random format.
A sound file must give its own numbers, or an error that asks for an option. A damaged one must
give a result or an error that kernmend worded. Anything else is a finding: another exception,
a foreign warning, a crash, or a case over the cap on memory or time.
`--seed N --cases 1` repeats case N.
"""

import argparse
import faulthandler
import itertools
import random
import resource
import shutil
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import samples
from scipy import sparse

from kernmend import DataWarning
from kernmend._tables.table import as_table
from kernmend.io import ReadOptions, read_matrix, read_table
from kernmend.io.filling import filled_output
from kernmend.io.output import table_output
from kernmend.io.writing import write

TIME_CAP = 10  # seconds of processor time for one case
HANG_CAP = 300  # seconds on the clock, after which the whole run is ended with a traceback
SUFFIXES = [".csv"] * 6 + [".tsv.gz", ".xlsx", ".parquet", ".npy", ".npz", ".libsvm"]
OPTIONS = {
    "delimiter": list(",; \t"),
    "decimal": list(".,"),
    "encoding": ["utf-8", "utf-16", "cp1252"],
    "header": [True, False],
    "skip_rows": [0, 1, 5],
    "skip_footer": [0, 1, 5],
    "pad_rows": [True],
    "keep_empty_rows": [True],
    "missing": [("0",), ("v1", "")],
    "id_column": ["1", "v1"],
    "text_columns": [("2",)],
    "number_columns": [("1",)],
    "part": ["1", "labels"],
    "columns": [("v*",), ("v1,v2",), ("*",), ("2", "[")],
    "long": [("1", "2", "3"), ("name", "v1"), ("2", "1", "v2")],
    "implicit": ["zero", "missing"],
    "allow_text_only": [True],
    "date_format": ["%d/%m/%Y", "%", "%Y%m%d"],
    "not_missing": [("NA",)],
    "check_input": [False],
}


def is_clear(error: BaseException) -> bool:
    """Whether kernmend worded this error itself, and on one line."""
    # The outermost error of a reader only puts the file's name in front.
    frames = traceback.extract_tb(error.__traceback__)
    if frames[-1].name == "_read" and error.__cause__:
        frames = traceback.extract_tb(error.__cause__.__traceback__)
    is_ours = "kernmend" in Path(frames[-1].filename).parts
    return is_ours and (frames[-1].line or "").startswith("raise") and "\n" not in str(error)


def run_case(seed: int, folder: Path) -> str:
    """Run one case and name its outcome. A finding is an exception."""
    rng = random.Random(seed)
    square, is_sound = rng.random() < 0.4, rng.random() < 0.2
    values = samples.random_values(rng, square)
    names = [] if is_sound else rng.sample(sorted(OPTIONS), rng.choice([0, 0, 0, 1, 2]))
    stated: dict[str, Any] = {name: rng.choice(OPTIONS[name]) for name in names}
    if (draw := rng.random()) < 0.15:
        content, stated["long"] = samples.listed(rng, values), ("from", "to", "value")
    elif draw < 0.3 and square:
        content = samples.phylip(rng, values)
    elif draw < 0.3 and not is_sound:
        content = samples.mixed(rng, values)
    else:
        content = (
            samples.spelled(rng, values, square) if draw < 0.7 else samples.stored(rng, values)
        )
    options = ReadOptions(**stated, keep_cells=rng.random() < 0.6)
    (folder / "input").write_bytes(content if is_sound else samples.damaged(rng, content))
    try:
        dataset = (read_matrix if square else read_table)(folder / "input", options)
        found = dataset.values
        if sparse.issparse(found):
            if found.shape[0] * found.shape[1] > 10**6:
                return "read"
            found = as_table(found, implicit=dataset.implicit, check_input=False).values
        if is_sound:
            np.testing.assert_allclose(found, values, rtol=1e-15)
            return "read exactly"
        dataset.labelled()
        output = table_output(dataset, found)
        if options.keep_cells and not (square or sparse.issparse(dataset.values)):
            frame = pd.DataFrame(dataset.frame())
            output = filled_output(dataset, dataset.column_types(), frame, frame.ffill())
        write(output, folder / f"output{rng.choice(SUFFIXES)}", rng.random() < 0.5)
        if found.size:
            as_table(found)  # whose search for mistakes must take any numbers
    except ValueError as error:
        if not is_clear(error) or (is_sound and "pass --decimal" not in str(error)):
            raise
        return "asked for --decimal" if is_sound else "refused"
    return "read"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="of processor time")
    parser.add_argument("--cases", type=int, default=sys.maxsize)
    parser.add_argument("--seed", type=int, default=random.randrange(10**12))
    parser.add_argument("--memory", type=int, default=3, help="GiB of address space; 0: no cap")
    arguments = parser.parse_args()
    if arguments.memory:
        resource.setrlimit(resource.RLIMIT_AS, (arguments.memory << 30,) * 2)
    faulthandler.enable()
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", DataWarning)

    folder = Path(tempfile.mkdtemp(prefix="kernmend-fuzz-"))
    print(f"First seed {arguments.seed}. After a crash, {folder} holds its input and seed.")
    outcomes: Counter[str] = Counter()
    slowest, end = 0.0, time.process_time() + arguments.seconds
    for seed in itertools.islice(itertools.count(arguments.seed), arguments.cases):
        if time.process_time() > end:
            break
        (folder / "seed").write_text(str(seed))
        faulthandler.dump_traceback_later(HANG_CAP, exit=True)
        start = time.process_time()
        try:
            outcome = run_case(seed, folder)
            slowest = max(slowest, seconds := time.process_time() - start)
            if seconds > TIME_CAP:
                raise TimeoutError(f"took {seconds:.0f} s")
        except KeyboardInterrupt:
            break
        except Exception:
            outcome = "findings"
            kept = (folder / "input").rename(folder / f"finding-{seed}")
            print(f"{kept}\n{traceback.format_exc(limit=-3)}", flush=True)
        outcomes[outcome] += 1

    print(f"Ran for {time.process_time():.0f} s of processor time.")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    print(
        f"{outcomes.total():,} cases: {dict(outcomes)}; slowest {slowest:.2f} s; peak {peak:.0f} MB"
    )
    if not outcomes["findings"]:
        shutil.rmtree(folder)
    return int(outcomes["findings"] > 0)


if __name__ == "__main__":
    sys.exit(main())
