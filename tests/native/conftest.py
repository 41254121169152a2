import pytest

from kernmend._ext import runtime


@pytest.fixture(params=runtime.PATHS)
def path(request):
    """Run the test on each instruction set that this machine has."""
    before = runtime.current_path()
    runtime.use_path(request.param)
    yield request.param
    runtime.use_path(before)
