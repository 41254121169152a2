/* The inner loops of fusion.pyx. */
#ifndef real
#include "panels.h"

typedef struct {
    km_index n;
    const km_index *starts, *neighbours;
    const void *conductances; /* of the table's type, one per entry of `neighbours` */
    const void *sizes;
} km_links;

typedef struct {
    km_links rows, columns;
    km_index width;
    const void *counts;
} km_system;

#define KM_TEMPLATE "fusion_loops.h"
#include "each_real.h"
#else

/* Compilers leave the running sums of `pull` scalar unless they are spelled as vectors. */
#if defined(__GNUC__)
typedef real TYPED(lanes)
    __attribute__((vector_size(KM_VECTOR_BYTES), aligned(sizeof(real)), may_alias));
#else
typedef real TYPED(lanes);
#endif

/* Write the Laplacian at node i of the W signals that start at `x`. */
static KM_INLINE void TYPED(pull)(const real *x, km_index stride, const km_links *links,
                                  km_index i, real *out)
{
    typedef TYPED(lanes) lanes;
    enum { PARTS = W * sizeof(real) / sizeof(lanes) };
    const real *conductances = links->conductances;
    const lanes zero = {0}, *own = (const lanes *)(x + i * stride);
    lanes total[PARTS];
    for (int s = 0; s < PARTS; s++) total[s] = zero;
    for (km_index e = links->starts[i]; e < links->starts[i + 1]; e++) {
        const lanes *other = (const lanes *)(x + links->neighbours[e] * stride);
        for (int s = 0; s < PARTS; s++) total[s] += conductances[e] * (own[s] - other[s]);
    }
    for (int s = 0; s < PARTS; s++) ((lanes *)out)[s] = total[s];
}

/* out = counts * x + (L_r x) diag(b) + diag(a) (x L_c) on one panel. Returns <x, out>. */
KM_KERNEL(double, TYPED(apply_panel),
          (const km_system *system, const real *x, km_index first, real *scratch, real *out))
{
    const km_index width = system->width, last = KM_MIN(first + W, system->rows.n);
    const real *counts = system->counts, *a = system->rows.sizes, *b = system->columns.sizes;
    real flipped[W * W], across[W * W], down[W], lanes[W] = {0};
    TYPED(transpose_panel)(x + first * width, width, scratch);
    for (km_index start = 0; start < width; start += W) {
        const km_index n_columns = KM_MIN(W, system->columns.n - start);
        for (km_index j = 0; j < n_columns; j++)
            TYPED(pull)(scratch, W, &system->columns, start + j, flipped + j * W);
        for (km_index s = n_columns * W; s < W * W; s++) flipped[s] = 0;
        for (int j = 0; j < W; j++)
            for (int s = 0; s < W; s++) across[j * W + s] = flipped[s * W + j];
        for (km_index i = first; i < last; i++) {
            const km_index at = i * width + start;
            TYPED(pull)(x + start, width, &system->rows, i, down);
            for (int s = 0; s < W; s++) {
                down[s] = counts[at + s] * x[at + s] + down[s] * b[start + s] +
                          a[i] * across[(i - first) * W + s];
                lanes[s] += down[s] * x[at + s];
            }
            for (int s = 0; s < W; s++) out[at + s] = down[s];
        }
    }
    return TYPED(lane_sum)(lanes);
}

KM_KERNEL(void, TYPED(advance), (real *x, const real *direction, real step, km_index count))
{
    for (km_index i = 0; i < count; i++) x[i] += step * direction[i];
}

/* Returns the energy of the new residual. */
KM_KERNEL(double, TYPED(lower),
          (real *residual, const real *product, const real *scaling, real step, km_index count))
{
    real lanes[W] = {0};
    for (km_index i = 0; i < count; i++) residual[i] -= step * product[i];
    for (km_index i = 0; i < count; i += W)
        for (int s = 0; s < W; s++) lanes[s] += residual[i + s] * scaling[i + s] * residual[i + s];
    return TYPED(lane_sum)(lanes);
}

KM_KERNEL(void, TYPED(redirect),
          (real *direction, const real *residual, const real *scaling, real keep, km_index count))
{
    for (km_index i = 0; i < count; i++)
        direction[i] = residual[i] * scaling[i] + keep * direction[i];
}

/* Invert the system's diagonal on row i, whose node has that degree. */
KM_KERNEL(void, TYPED(jacobi_row),
          (const km_system *system, km_index i, real degree, const real *column_degrees,
           real *scaling))
{
    const km_index width = system->width;
    const real *counts = system->counts, *b = system->columns.sizes;
    const real size = ((const real *)system->rows.sizes)[i];
    for (km_index j = 0; j < width; j++) {
        const real diagonal = counts[i * width + j] + degree * b[j] + size * column_degrees[j];
        scaling[i * width + j] = diagonal > 0 ? 1 / diagonal : 0;
    }
}

#endif
