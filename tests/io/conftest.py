import pytest


@pytest.fixture
def saved(tmp_path):
    """Return a function that stores text or bytes in a file and returns its path."""

    def save(content, name="input.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save
