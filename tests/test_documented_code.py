"""The examples and the README's Python run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run_script(script, folder):
    warnings_as_errors = ["-W", "error::RuntimeWarning"]
    finished = subprocess.run(
        [sys.executable, *warnings_as_errors, str(script)],
        cwd=folder,
        env={**os.environ, "MPLBACKEND": "Agg"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert finished.returncode == 0, finished.stderr
    assert "ConvergenceWarning" not in finished.stderr
    return finished.stdout


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(script, tmp_path):
    assert run_script(script, tmp_path).strip(), "an example prints what it found"


def test_readme(tmp_path):
    """The blocks run in order as one script, so a later one may use an earlier one's names."""
    readme = (ROOT / "README.md").read_text("utf-8")
    blocks = re.findall(r"^```python\n(.*?)^```", readme, re.MULTILINE | re.DOTALL)
    assert blocks, "the README shows no Python"
    script = tmp_path / "readme.py"
    script.write_text("\n".join(blocks), "utf-8")
    run_script(script, tmp_path)
