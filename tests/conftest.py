import signal

import pytest

import workloads as reference
from kernmend._ext import runtime

# A test with one of these marks runs only with the flag of the same name.
ON_REQUEST = ("long", "exhaustive")


def pytest_addoption(parser):
    for mark in ON_REQUEST:
        parser.addoption(f"--{mark}", action="store_true", help=f"also run the tests marked {mark}")


def pytest_configure(config):
    # In pyproject.toml this would import kernmend before coverage has begun to measure.
    config.addinivalue_line("filterwarnings", "error::kernmend.ConvergenceWarning")


def pytest_collection_modifyitems(config, items):
    for mark in ON_REQUEST:
        if not config.getoption(mark):
            items[:] = [item for item in items if not item.get_closest_marker(mark)]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A test that needs an absent data set is skipped. None downloads."""
    try:
        with reference.using(download=False):
            return (yield)
    except reference.MissingData as absent:
        pytest.skip(str(absent))


pytest_runtest_setup = pytest_runtest_call


@pytest.fixture(scope="session")
def workloads():
    return reference


@pytest.fixture
def interruptible():
    """A shell starts its background jobs with Ctrl-C ignored."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, handler)


@pytest.fixture(params=runtime.PATHS)
def each_path(request):
    """Run the test on each instruction set that this machine has."""
    before = runtime.current_path()
    runtime.use_path(request.param)
    yield request.param
    runtime.use_path(before)
