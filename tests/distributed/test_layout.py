import numpy as np
import pytest

from kernmend._core.matrices.base import length, subdivided, upper_grid
from kernmend._core.matrices.files import MatrixFile
from kernmend.distributed.layout import deal, share_threads, share_tiles, tile_size_for


@pytest.mark.parametrize("n", [1, 65, 1000, 20_000])
@pytest.mark.parametrize("speeds", [[1], [1, 1], [1, 4, 2], [1] * 9])
def test_every_tile_has_one_owner(n, speeds):
    size = tile_size_for(n)
    owned = [place for places in share_tiles(n, size, speeds) for place in places]
    assert sorted(owned, key=lambda p: (p[0].start, p[1].start)) == upper_grid(n, size)


def test_work_follows_threads():
    shares = share_tiles(20_000, 1024, [1, 3])
    slow, fast = (sum(length(a) * length(b) * (1 + (a != b)) for a, b in s) for s in shares)
    assert fast / slow == pytest.approx(3, rel=0.03)
    assert deal([1.0], [1, 1, 1]) == [slice(0, 0), slice(0, 1), slice(1, 1)]


def test_each_of_many_workers_needs_few_rows():
    shares = share_tiles(200_000, 2048, [1] * 32)
    touched = [len({band.start for place in places for band in place}) for places in shares]
    assert np.mean(touched) < 98 / 2.5


def test_threads_do_not_exceed_shared_cores():
    assert share_threads([8, 8], [("a", 8), ("a", 8)]) == [4, 4]
    assert share_threads([8, 8], [("a", 8), ("b", 8)]) == [8, 8]
    assert share_threads([2, 1], [("a", 8), ("a", 8)]) == [2, 1]
    assert share_threads([2, 2, 2], [("a", 2)] * 3) == [1, 1, 1]


def test_subdivided_tiles_cover_the_upper_triangle_once():
    count = np.zeros((70, 70), int)
    for place in subdivided(upper_grid(70, 32), 12):
        count[place] += 1
    assert count.max() == 1 and count[np.triu_indices(70)].all()


@pytest.mark.parametrize(("dtype", "order"), [("<f4", "C"), (">f8", "F"), ("i2", "F"), ("?", "C")])
def test_a_file_slices_like_its_array(dtype, order, tmp_path):
    array = np.asarray(np.arange(81).reshape(9, 9) % 7, dtype, order=order)
    np.save(tmp_path / "a.npy", array)
    file, place = MatrixFile.behind(np.load(tmp_path / "a.npy", "r")), (slice(1, 4), slice(2, 9))
    assert np.array_equal(file[place], array[place])
    np.save(tmp_path / "a.npy", array[1:, 1:])
    with pytest.raises(ValueError, match="has changed"):
        file[place]
