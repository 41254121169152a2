/* The C side of panels.pxd. */
#if defined(real)

static KM_INLINE double TYPED(lane_sum)(const real *lanes)
{
    double total = 0;
    for (int s = 0; s < W; s++) total += lanes[s];
    return total;
}

static KM_INLINE void TYPED(transpose_panel)(const real *panel, km_index width, real *out)
{
    real tile[W * W];
    for (km_index first = 0; first < width; first += W) {
        for (int s = 0; s < W; s++)
            for (int j = 0; j < W; j++) tile[s * W + j] = panel[s * width + first + j];
        for (int j = 0; j < W; j++)
            for (int s = 0; s < W; s++) out[(first + j) * W + s] = tile[s * W + j];
    }
}

#elif !defined(KM_PANELS_H)
#define KM_PANELS_H
#include "dispatch.h"

enum { W = 16 };

#define KM_TEMPLATE "panels.h"
#include "each_real.h"
#endif
