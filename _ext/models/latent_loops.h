/* The two inner loops of the latent model, written so that compilers vectorise them. */
#include "dispatch.h"

/* out += the sum over c < count of weights[c] * sources[indices[c]]; no weights means ones. */
KM_KERNEL(void, add_rows,
          (float *__restrict out, const float *sources, km_index width,
           const int32_t *indices, const float *weights, km_index count))
{
    km_index c = 0, p;
    /* Four rows a pass, so that loading and storing `out` is not the bottleneck. */
    for (; c + 4 <= count; c += 4) {
        const float *r0 = sources + indices[c] * width, *r1 = sources + indices[c + 1] * width;
        const float *r2 = sources + indices[c + 2] * width, *r3 = sources + indices[c + 3] * width;
        const float w0 = weights ? weights[c] : 1, w1 = weights ? weights[c + 1] : 1;
        const float w2 = weights ? weights[c + 2] : 1, w3 = weights ? weights[c + 3] : 1;
        for (p = 0; p < width; p++)
            out[p] += (w0 * r0[p] + w1 * r1[p]) + (w2 * r2[p] + w3 * r3[p]);
    }
    for (; c < count; c++) {
        const float *row = sources + indices[c] * width;
        const float weight = weights ? weights[c] : 1;
        for (p = 0; p < width; p++)
            out[p] += weight * row[p];
    }
}

/* Replace the lower triangle of a positive definite k x k matrix with minus that of its inverse,
 * by Gauss-Jordan sweeps, and return the log determinant, or NaN if a pivot is not positive.
 * `stride` is k rounded up to a multiple of 4 and `pivot_row` holds that many numbers. Rows are
 * updated in whole groups of 4, which spills harmlessly into the upper triangle. LAPACK's potrf
 * and potri spend most of their time on call overhead at these sizes. */
KM_KERNEL(double, sweep,
          (double *__restrict a, double *__restrict pivot_row, km_index k,
           km_index stride))
{
    double log_determinant = 0;
    km_index p, i, j, lane;
    for (p = 0; p < k; p++) {
        const double pivot = a[p * stride + p], reciprocal = 1 / pivot;
        if (!(pivot > 0))
            return NAN;
        log_determinant += log(pivot);
        for (j = 0; j < k; j++)
            pivot_row[j] = j < p ? a[p * stride + j] : a[j * stride + p];
        for (i = 0; i < k; i++) {
            double *row = a + i * stride;
            const double multiple = pivot_row[i] * reciprocal;
            for (j = 0; j <= i; j += 4)
                for (lane = 0; lane < 4; lane++)
                    row[j + lane] -= multiple * pivot_row[j + lane];
        }
        for (j = 0; j < k; j++)
            a[j < p ? p * stride + j : j * stride + p] = pivot_row[j] * reciprocal;
        a[p * stride + p] = -reciprocal;
    }
    return log_determinant;
}
