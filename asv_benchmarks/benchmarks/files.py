"""The command line on long and wide files, and the fill of new rows."""

import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

import kernmend as km
from kernmend.cli import main
from kernmend.sklearn import MultiscaleImputer
from workloads.defaults import factor_table

from .common import huge, slow, timed

MILLION = 1_000_000


def write_parquet(path, X, copies=1):
    """Further copies are scaled a little, so that no row comes twice."""
    names = [f"x{j}" for j in range(X.shape[1])]
    with pq.ParquetWriter(path, pa.schema([(name, pa.float64()) for name in names])) as writer:
        for k in range(copies):
            writer.write_table(pa.table([x * (1 + k / 1000) for x in X.T], names=names))


def imputed(millions):
    """Return the processor seconds and the peak GB of the command on so many rows of 20."""
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "in.parquet"), Path(folder, "out.parquet")
        write_parquet(source, factor_table(MILLION, 20)[0], millions)
        # A process starts with its parent's peak, so a small one stands in between.
        line = [sys.executable, "-m", "kernmend", "impute", source, "-o", target, "-q"]
        done = subprocess.run(
            [sys.executable, "-c", _USAGE, *line], check=True, capture_output=True
        )
    seconds, kilobytes = map(float, done.stdout.split())
    return seconds, kilobytes * 1024 / 1e9


_USAGE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
"""


class LongParquet:
    timeout = 1200

    @slow
    def track_gigabytes_for_a_million_rows(self):
        return imputed(1)[1]

    @huge
    def track_gigabytes_for_ten_million_rows(self):
        """Target: at most 1."""
        return imputed(10)[1]

    @huge
    def track_time_of_ten_million_over_a_million(self):
        """Target: at most 12."""
        return imputed(10)[0] / imputed(1)[0]

    @slow
    def track_error_over_a_fit_in_memory(self):
        """On the first 100,000 of a million rows. Target: at most 1.02."""
        X, full = factor_table(MILLION, 20)
        with tempfile.TemporaryDirectory() as folder:
            write_parquet(source := os.path.join(folder, "in.parquet"), X)
            main(["impute", source, "-o", target := os.path.join(folder, "out.npy"), "-q"])
            streamed = np.load(target)[:100_000]
        X, full = X[:100_000], full[:100_000]
        return np.linalg.norm(streamed - full) / np.linalg.norm(km.impute(X) - full)


class MeanOfCsv:
    """Reading and writing are nearly all of this."""

    params = [[(100, 4000), (50_000, 20)], [0, 4]]
    param_names = ["shape", "decimals"]

    def setup(self, shape, decimals):
        self.folder = tempfile.TemporaryDirectory()
        self.source, self.target = (os.path.join(self.folder.name, f"{n}.csv") for n in "ab")
        frame = pd.DataFrame(50 * factor_table(*shape)[0]).add_prefix("x")
        frame.to_csv(self.source, index=False, float_format=f"%.{decimals}f")

    def teardown(self, shape, decimals):
        self.folder.cleanup()

    @slow
    def time_impute(self, shape, decimals):
        main(["impute", self.source, "--method", "mean", "-o", self.target, "-q"])


class NewRows:
    params = [10_000, 1]
    param_names = ["rows"]

    @slow
    def track_time_over_iterative_imputer(self, rows):
        """Targets: at most 3 for the batch, and 1 for a row with a hole."""
        X = factor_table(30_000, 20)[0]
        new = X[20_000:] if rows > 1 else X[20_000:][np.isnan(X[20_000:]).any(axis=1)][:1]
        with warnings.catch_warnings(action="ignore"):
            fitted = [each.fit(X[:20_000]) for each in (MultiscaleImputer(), IterativeImputer())]
        ours, peer = (timed(lambda each=each: each.transform(new), 5)[0] for each in fitted)
        return ours / peer
