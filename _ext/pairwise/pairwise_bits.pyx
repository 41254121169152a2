"""Tiles of the pairwise estimate of binary rows, by population counts."""

import numpy as np

cimport dispatch  # no-cython-lint
from aligned cimport aligned_zeros
from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t, uint8_t, uint32_t
from pair_formulas cimport INNER, Rule, check_code, needs_count


cdef extern from "popcount.h" nogil:
    enum:
        PANEL "KM_PANEL"
    void count_listed "KM_BEST(count_listed)"(
        const uint32_t*, const Py_ssize_t*, Py_ssize_t, const uint8_t*, int32_t*
    )
    void transpose_counts "KM_BEST(transpose_counts)"(const int32_t*, int32_t*)


cdef extern from "count_formulas.h" nogil:
    ctypedef struct Counts "km_counts":
        const int32_t* both
        const int32_t* left
        const int32_t* right
        const int32_t* shared
    void finish_counts "KM_BEST(finish_counts)"(const Rule*, Counts, int, floating*)


PANEL_ROWS = PANEL


def blank_panels(n_panels, n_nibbles):
    return aligned_zeros((n_panels, n_nibbles, PANEL_ROWS), np.uint8)


cdef struct Bits:
    const uint8_t* panels
    Py_ssize_t panel_size
    const uint32_t* entries
    const Py_ssize_t* starts


cdef struct Job:
    Rule rule
    Bits ones, seen
    Py_ssize_t top, bottom, left, right


cdef Bits bits_of(
    const uint8_t[:, :, ::1] panels, const uint32_t[::1] entries, const Py_ssize_t[::1] starts
):
    cdef const uint32_t* first = &entries[0] if entries.shape[0] else NULL
    return Bits(&panels[0, 0, 0], panels.shape[1] * PANEL, first, &starts[0])


cdef inline void count_rows(
    const Bits* listed, Py_ssize_t start, Py_ssize_t stop,
    const Bits* packed, Py_ssize_t panel, int32_t* counts,
) noexcept nogil:
    """Count rows start:stop of `listed`, which lie in one panel, against a panel of `packed`."""
    count_listed(
        listed.entries, listed.starts + start, stop - start,
        packed.panels + panel * packed.panel_size, counts + start % PANEL * PANEL,
    )


cdef void fill_block(
    const Job* job, Py_ssize_t row_panel, Py_ssize_t column_panel, int32_t* scratch,
    floating[:, :] out,
) noexcept nogil:
    cdef Py_ssize_t top = max(job.top, row_panel * PANEL)
    cdef Py_ssize_t bottom = min(job.bottom, (row_panel + 1) * PANEL)
    cdef Py_ssize_t start = max(job.left, column_panel * PANEL)
    cdef Py_ssize_t stop = min(job.right, (column_panel + 1) * PANEL)
    cdef int32_t* both = scratch
    cdef int32_t* left = scratch + PANEL * PANEL
    cdef int32_t* right = scratch + 2 * PANEL * PANEL
    cdef int32_t* shared = scratch + 3 * PANEL * PANEL
    cdef Py_ssize_t i, at
    cdef Counts counts
    cdef floating* row
    if job.rule.metric != INNER:
        # Ones are rarer than observed cells, so it pays to list the columns' ones and transpose.
        count_rows(&job.ones, start, stop, &job.seen, row_panel, both)
        transpose_counts(both, right)
        count_rows(&job.ones, top, bottom, &job.seen, column_panel, left)
    if needs_count(&job.rule):
        count_rows(&job.seen, top, bottom, &job.seen, column_panel, shared)
    count_rows(&job.ones, top, bottom, &job.ones, column_panel, both)
    for i in range(top, bottom):
        at = i % PANEL * PANEL + start % PANEL
        counts = Counts(both + at, left + at, right + at, shared + at)
        row = &out[i - job.top, start - job.left]
        finish_counts(&job.rule, counts, <int>(stop - start), row)


def fill_tile(
    Rule rule, ones, seen, Py_ssize_t top, Py_ssize_t left, floating[:, :] out, int n_threads
):
    """Write the tile whose first entry is (top, left). `ones` and `seen` are `PackedBits`."""
    check_code(&rule)
    cdef Job job = Job(
        rule,
        bits_of(ones.panels, ones.entries, ones.starts),
        bits_of(seen.panels, seen.entries, seen.starts),
        top,
        top + out.shape[0],
        left,
        left + out.shape[1],
    )
    cdef Py_ssize_t n_down = (job.bottom - 1) // PANEL - top // PANEL + 1
    cdef Py_ssize_t n_across = (job.right - 1) // PANEL - left // PANEL + 1
    cdef int32_t[:, ::1] scratch = np.empty((n_threads, 4 * PANEL * PANEL + 16), np.int32)
    cdef int32_t* own
    cdef Py_ssize_t block
    for block in prange(
        n_down * n_across, nogil=True, schedule="guided", num_threads=n_threads
    ):
        own = &scratch[threadid(), 0]
        own = own + (-<size_t>own % 64) // sizeof(int32_t)  # whole cache lines
        fill_block(
            &job, top // PANEL + block // n_across, left // PANEL + block % n_across, own, out
        )
