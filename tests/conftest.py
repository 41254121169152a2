import importlib.util
import os
import signal
from pathlib import Path

import pytest

DATA = Path(os.environ.get("KERNMEND_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session")
def workloads():
    """The reference inputs and scores, which lie beside the data folder."""
    source = DATA.parent / "workloads.py"
    if not (DATA.is_dir() and source.is_file()):
        pytest.skip(f"no reference data at {DATA}; set KERNMEND_DATA")
    spec = importlib.util.spec_from_file_location("workloads", source)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.DATA = DATA
    return module


@pytest.fixture
def interruptible():
    """A shell starts its background jobs with Ctrl-C ignored."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, handler)
