import pytest

from kernmend._similarity.auto import blend


@pytest.fixture
def quick_imputer(monkeypatch):
    """The Gaussian fill in place of the full imputer, for tests that any fill must pass."""
    monkeypatch.setattr(blend, "_IMPUTERS", ("em",))
