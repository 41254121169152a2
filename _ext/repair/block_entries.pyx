"""Move the entries of principal submatrices between tiles, flat messages and blocks.

`members` holds the blocks' sorted rows end to end. Those of block s that lie in band a of the tile
grid are members[cuts[s, a]:cuts[s, a + 1]]. A message lists pieces, each the part of one block that
lies in one tile, row by row.
"""
from cython cimport floating


def read_pieces(
    const floating[:, ::1] tile,  # IN
    Py_ssize_t down,  # the tile's bands
    Py_ssize_t across,
    Py_ssize_t tile_size,
    const Py_ssize_t[::1] members,  # IN
    const Py_ssize_t[:, ::1] cuts,  # IN
    floating[::1] message,  # OUT
    Py_ssize_t[::1] cursors,  # IN OUT, where each block's next piece starts
):
    """Copy every block's piece of the tile into the message."""
    cdef Py_ssize_t s, i, j, row, at, top = down * tile_size, left = across * tile_size
    with nogil:
        for s in range(cuts.shape[0]):
            at = cursors[s]
            for i in range(cuts[s, down], cuts[s, down + 1]):
                row = members[i] - top
                for j in range(cuts[s, across], cuts[s, across + 1]):
                    message[at] = tile[row, members[j] - left]
                    at += 1
            cursors[s] = at


def add_pieces(
    floating[:, ::1] tile,  # IN OUT, untouched if step is 0
    Py_ssize_t down,
    Py_ssize_t across,
    Py_ssize_t tile_size,
    const Py_ssize_t[::1] members,  # IN
    const Py_ssize_t[:, ::1] cuts,  # IN
    const floating[::1] message,  # IN, the blocks' changes
    Py_ssize_t[::1] cursors,  # IN OUT
    double step,
    double[:, ::1] scratch,  # zeros, as large as a tile
):
    """Add step x the sum of the changes to the tile, and return that sum's squared norm."""
    cdef Py_ssize_t s, i, j, row, column, at, top = down * tile_size, left = across * tile_size
    cdef double change, total = 0
    with nogil:
        for s in range(cuts.shape[0]):
            at = cursors[s]
            for i in range(cuts[s, down], cuts[s, down + 1]):
                row = members[i] - top
                for j in range(cuts[s, across], cuts[s, across + 1]):
                    scratch[row, members[j] - left] += message[at]
                    at += 1
            cursors[s] = at
        for s in range(cuts.shape[0]):
            for i in range(cuts[s, down], cuts[s, down + 1]):
                row = members[i] - top
                for j in range(cuts[s, across], cuts[s, across + 1]):
                    column = members[j] - left
                    change = scratch[row, column]
                    scratch[row, column] = 0
                    total += change * change
                    if step != 0:
                        tile[row, column] += <floating>(step * change)
    return total


def exchange_pieces(
    floating[:, ::1] block,  # OUT if to_block, else IN
    const Py_ssize_t[::1] cuts,  # IN, the block's row of cuts
    const Py_ssize_t[:, ::1] tiles,  # IN, the bands of the tiles that the message covers
    floating[::1] message,  # IN if to_block, else OUT
    Py_ssize_t at,
    bint to_block,
):
    """Copy one block's pieces, which start at `at`, in or out. Return where they end."""
    cdef Py_ssize_t t, i, j, down, across, first = cuts[0]
    with nogil:
        for t in range(tiles.shape[0]):
            down, across = tiles[t, 0], tiles[t, 1]
            for i in range(cuts[down] - first, cuts[down + 1] - first):
                for j in range(cuts[across] - first, cuts[across + 1] - first):
                    if to_block:
                        block[i, j] = message[at]
                        block[j, i] = message[at]
                    else:
                        message[at] = block[i, j]
                    at += 1
    return at
