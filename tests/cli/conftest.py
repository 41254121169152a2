import io
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from kernmend.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    def frame(self, **options):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out), **{"index_col": 0, **options})

    def assert_refused(self, *words):
        assert (self.status, self.out) == (2, "")
        assert self.err.startswith("kernmend: error: ")
        assert self.err.count("\n") == 1
        for word in words:
            assert word in self.err


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command line in a scratch folder."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        return Outcome(main(line.split()), *capsys.readouterr())

    return run


@pytest.fixture
def table(tmp_path):
    """The numbers of table.csv, which also has an ID and a column of two classes."""
    rng = np.random.default_rng(0)
    values = np.repeat(3 * rng.normal(size=(2, 8)), 12, axis=0) + rng.normal(size=(24, 8))
    values[rng.random(values.shape) < 0.15] = np.nan
    frame = pd.DataFrame(values.round(4), [f"s{i}" for i in range(24)], list("abcdefgh"))
    frame.assign(kind=np.repeat(["x", "y"], 12)).to_csv(tmp_path / "table.csv", index_label="id")
    return frame


@pytest.fixture
def matrix(tmp_path):
    """The invalid correlations of matrix.csv."""
    values = [[1, 0.9, 0.7, 0.1], [0.9, 1, -0.6, 0.2], [0.7, -0.6, 1, 0.3], [0.1, 0.2, 0.3, 1]]
    frame = pd.DataFrame(values, list("wxyz"), list("wxyz"))
    frame.to_csv(tmp_path / "matrix.csv")
    return frame
