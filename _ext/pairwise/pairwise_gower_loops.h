/* The inner loop of pairwise_gower.pyx. */
#ifndef real
#include "intrinsics.h"

enum { LANES = 16 }; /* columns of the tile that one row is compared with at once */

#define KM_TEMPLATE "pairwise_gower_loops.h"
#include "each_real.h"
#else

KM_KERNEL(void, TYPED(add_gaps),
          (const real *row, const real *panel, km_index depth, double *gaps, double *counts))
{
    real sums[LANES] = {0}, seen[LANES] = {0};
    for (km_index k = 0; k < depth; k++)
        KM_VECTOR_LOOP for (int lane = 0; lane < LANES; lane++) {
            const real gap = MATH(fabs)(row[k] - panel[k * LANES + lane]);
            const real shared = gap == gap ? (real)1 : 0;
            sums[lane] += gap < 1 ? gap : shared;
            seen[lane] += shared;
        }
    for (int lane = 0; lane < LANES; lane++) {
        gaps[lane] += sums[lane];
        counts[lane] += seen[lane];
    }
}

#endif
