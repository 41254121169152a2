import pytest

from kernmend._core.atomic import replacing
from kernmend._core.memory import (
    available_memory,
    claim_memory,
    resolve_memory_limit,
    within_memory_limit,
)


@pytest.mark.parametrize(
    ("limit", "size"), [("4GB", 4e9), ("1.5 MiB", 1.5 * 2**20), ("500m", 5e8), (1e6, 1e6)]
)
def test_memory_limits_are_parsed(limit, size):
    assert resolve_memory_limit(limit) == size


@pytest.mark.parametrize("limit", ["lots", "4 parsecs", -1, 0, True, float("nan")])
def test_bad_memory_limits_are_refused(limit):
    with pytest.raises(ValueError, match="memory_limit"):
        resolve_memory_limit(limit)


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step\n",
            "sys/fs/cgroup/job/step/memory.max": "max\n",
            "sys/fs/cgroup/job/memory.max": "5000\n",
            "sys/fs/cgroup/job/memory.current": "2000\n",
            "sys/fs/cgroup/job/memory.stat": "anon 1400\ninactive_file 200\nactive_file 300\n",
        },
        {
            "proc/self/cgroup": "4:memory:/docker/abc\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "5000\n",
            "sys/fs/cgroup/memory/memory.usage_in_bytes": "4900\n",
            "sys/fs/cgroup/memory/memory.stat": "active_file 1\ntotal_active_file 3400\n",
        },
    ],
)
def test_container_limits_count_and_their_cache_does_not(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_memory(tmp_path) == 3500


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(OSError, match="disk full"), replacing(path) as temporary:
        temporary.write_text("half")
        raise OSError("disk full")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_claims_shrink_the_limit_until_their_call_ends():
    @within_memory_limit
    def job(sizes, *, memory_limit=None):
        for size in sizes:
            claim_memory(size, "The copy", "ask for less")
        return resolve_memory_limit("1GB")

    @within_memory_limit
    def outer(*, memory_limit):
        claim_memory(30e6, "The first copy", "ask for less")
        return job([20e6], memory_limit="1GB"), job([]), job([], memory_limit="5MB")

    assert outer(memory_limit="100MB") == (50e6, 70e6, 5e6)
    with pytest.raises(MemoryError, match=r"The copy needs 62 MB .* only 50 MB .* ask for less"):
        job([50e6, 50e6], memory_limit="100MB")
    assert job([50e6, 50e6]) == 1e9
