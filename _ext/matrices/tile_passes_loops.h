/* The inner loops of tile_passes.pyx. */
#ifndef real
#include "dispatch.h"

#define KM_TEMPLATE "tile_passes_loops.h"
#include "each_real.h"
#else

KM_KERNEL(void, TYPED(summarise_row), (const real *row, km_index size, double *out, int *unknown))
{
    enum { LANES = 64 };
    double sums[LANES] = {0}, squares[LANES] = {0};
    real low[LANES], high[LANES];
    int count = 0;
    for (int j = 0; j < LANES; j++) low[j] = INFINITY, high[j] = -INFINITY;
    for (km_index start = 0; start < size; start += LANES) {
        const km_index n = KM_MIN(LANES, size - start);
        for (km_index j = 0; j < n; j++) {
            const real value = row[start + j], known = value == value ? value : 0;
            count += value != value;
            sums[j] += known;
            squares[j] += (double)known * known;
            low[j] = value < low[j] ? value : low[j];
            high[j] = value > high[j] ? value : high[j];
        }
    }
    for (km_index half = LANES / 2; half > 0; half /= 2)
        for (km_index j = 0; j < half; j++) {
            sums[j] += sums[j + half];
            squares[j] += squares[j + half];
            low[j] = low[j + half] < low[j] ? low[j + half] : low[j];
            high[j] = high[j + half] > high[j] ? high[j + half] : high[j];
        }
    out[0] = sums[0], out[1] = squares[0], out[2] = low[0], out[3] = high[0], out[4] = count;
    if (count)
        for (km_index j = 0; j < size; j++) unknown[j] += row[j] != row[j];
}

KM_KERNEL(void, TYPED(replace_in_row), (real *row, km_index size, real value))
{
    for (km_index j = 0; j < size; j++) row[j] = row[j] == row[j] ? row[j] : value;
}

#endif
