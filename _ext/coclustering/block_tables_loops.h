/* The inner loops of block_tables.pyx. */
#ifndef real
#include "panels.h"

#define KM_TEMPLATE "block_tables_loops.h"
#include "each_real.h"
#else

static KM_INLINE double TYPED(square)(const real *u, const real *v, const real *weights,
                                      km_index width)
{
    real lanes[8] = {0};
    for (km_index j = 0; j < width; j += 8)
        for (int s = 0; s < 8; s++) {
            const real gap = u[j + s] - v[j + s];
            lanes[s] += weights[j + s] * gap * gap;
        }
    return ((lanes[0] + lanes[4]) + (lanes[1] + lanes[5])) +
           ((lanes[2] + lanes[6]) + (lanes[3] + lanes[7]));
}

KM_KERNEL(double, TYPED(weighted_square),
          (const real *u, const real *v, const real *weights, km_index width))
{
    return TYPED(square)(u, v, weights, width);
}

KM_KERNEL(void, TYPED(add_column_squares),
          (const real *panel, km_index width, const real *sizes, const km_index *heads,
           const km_index *tails, km_index n_edges, real *scratch, double *out))
{
    TYPED(transpose_panel)(panel, width, scratch);
    for (km_index e = 0; e < n_edges; e++)
        out[e] += TYPED(square)(scratch + heads[e] * W, scratch + tails[e] * W, sizes, W);
}

KM_KERNEL(double, TYPED(misfit_panel),
          (const real *x, const real *counts, const real *sums, km_index count))
{
    real misfit[W] = {0};
    for (km_index i = 0; i < count; i += W)
        for (int s = 0; s < W; s++) {
            const real gap = x[i + s] - sums[i + s] / (counts[i + s] > 1 ? counts[i + s] : 1);
            misfit[s] += counts[i + s] * gap * gap;
        }
    return TYPED(lane_sum)(misfit);
}

KM_KERNEL(void, TYPED(pool_row),
          (const real *table, km_index width, const km_index *members, km_index n_members,
           const real *row_weights, real *out))
{
    memset(out, 0, width * sizeof(real));
    for (km_index m = 0; m < n_members; m++) {
        const real *row = table + members[m] * width, weight = row_weights[members[m]];
        for (km_index j = 0; j < width; j++) out[j] += weight * row[j];
    }
}

#endif
