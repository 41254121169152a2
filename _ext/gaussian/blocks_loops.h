/* The inner loops of blocks.pyx. */
#include "vectors.h"

enum { L = 4 };

static KM_INLINE void multiply_lanes(const double *block, km_index size, const double *x,
                                     double *out)
{
    double own[L], total[L], entry[L];
    for (km_index i = 0; i < size; i++) {
        for (int s = 0; s < L; s++) {
            own[s] = x[i * L + s];
            total[s] = block[i * L + s] * own[s];
        }
        for (km_index j = 0; j < i; j++) {
            for (int s = 0; s < L; s++) {
                total[s] += block[j * L + s] * x[j * L + s];
                entry[s] = out[j * L + s] + block[j * L + s] * own[s];
            }
            for (int s = 0; s < L; s++) out[j * L + s] = entry[s];
        }
        for (int s = 0; s < L; s++) out[i * L + s] = total[s];
        block += (i + 1) * L;
    }
}

KM_KERNEL(void, multiply, (const double *block, km_index size, const double *x, double *out))
{
    multiply_lanes(block, size, x, out);
}

/* Grow the inverse by one row and column at a time, from the Schur complement. */
KM_KERNEL(void, invert, (double *block, km_index size, double *column, double *pivots))
{
    double pivot[L], own[L], total[L], entry[L];
    for (km_index k = 0; k < size; k++) {
        double *border = block + k * (k + 1) / 2 * L, *row = block;
        multiply_lanes(block, k, border, column);
        for (int s = 0; s < L; s++) total[s] = border[k * L + s];
        for (km_index i = 0; i < k; i++)
            for (int s = 0; s < L; s++) total[s] -= border[i * L + s] * column[i * L + s];
        for (int s = 0; s < L; s++) {
            pivot[s] = 1 / total[s];
            pivots[k * L + s] = total[s];
        }
        for (km_index i = 0; i < k; i++) {
            for (int s = 0; s < L; s++) own[s] = column[i * L + s] * pivot[s];
            for (km_index j = 0; j <= i; j++) {
                for (int s = 0; s < L; s++) entry[s] = row[j * L + s] + own[s] * column[j * L + s];
                for (int s = 0; s < L; s++) row[j * L + s] = entry[s];
            }
            for (int s = 0; s < L; s++) border[i * L + s] = -own[s];
            row += (i + 1) * L;
        }
        for (int s = 0; s < L; s++) border[k * L + s] = pivot[s];
    }
}

KM_KERNEL(void, apply_block,
          (const double *block, const km_index *cells, km_index size, const double *row,
           double *out, double *x))
{
    double *product = x + size;
    for (km_index i = 0; i < size; i++) {
        x[i] = row[cells[i]];
        product[i] = dot_double(block + i * size, x, i + 1);
        axpy_double(x[i], block + i * size, product, i);
    }
    for (km_index i = 0; i < size; i++) out[cells[i]] = product[i];
}
