/* What the latent model's kernels share. Their widths are multiples of KM_BATCH. */
#ifndef KM_LATENT_LANES_H
#define KM_LATENT_LANES_H

#include "dispatch.h"

enum { KM_BATCH = 16, KM_MOST_LINES = 64 };
typedef float km_lanes[KM_BATCH];

/* Unless it is told, GCC unrolls so short a loop and then fails to vectorise it. */
#if defined(_OPENMP) && _OPENMP >= 201307
#define KM_LANES(l) _Pragma("omp simd") for (int l = 0; l < KM_BATCH; l++)
#else
#define KM_LANES(l) for (int l = 0; l < KM_BATCH; l++)
#endif

/* A symmetric matrix is packed: its lower triangle, row after row. Row i starts here. */
#define KM_PACKED(i) ((i) * ((i) + 1) / 2)

#endif
