/* Small positive definite systems, solved a batch at a time: one to a vector lane. */
#include "latent_lanes.h"

/* Transpose a square of KM_BATCH by four perfect shuffles, which compilers vectorise. */
static KM_INLINE void km_transpose(float *KM_RESTRICT square)
{
    enum { HALF = KM_BATCH * KM_BATCH / 2 };
    KM_ALIGNED float other[2 * HALF];
    for (int twice = 0; twice < 2; twice++) {
        for (int i = 0; i < HALF; i++)
            other[2 * i] = square[i], other[2 * i + 1] = square[HALF + i];
        for (int i = 0; i < HALF; i++)
            square[2 * i] = other[i], square[2 * i + 1] = other[HALF + i];
    }
}

/* Give each of `count` rows a lane of `to`, or the reverse. */
static KM_INLINE void km_into_lanes(km_lanes *to, const float *rows, km_index width, km_index count)
{
    for (km_index p = 0; p < width; p += KM_BATCH) {
        for (int r = 0; r < KM_BATCH; r++)
            memcpy(to[p + r], rows + (r < count ? r : 0) * width + p, sizeof(km_lanes));
        km_transpose(to[p]);
    }
}

static KM_INLINE void km_out_of_lanes(float *rows, km_lanes *from, km_index width, km_index count)
{
    for (km_index p = 0; p < width; p += KM_BATCH) {
        km_transpose(from[p]);
        for (km_index r = 0; r < count; r++)
            memcpy(rows + r * width + p, from[p + r], sizeof(km_lanes));
    }
}

/* Factor S = L D L', leaving L below the diagonal and 1 / D on it, and solve S z = b in place. */
static KM_INLINE void km_factor_and_solve(
    km_lanes *KM_RESTRICT s, km_lanes *KM_RESTRICT z, km_lanes *KM_RESTRICT column,
    km_lanes *KM_RESTRICT least, km_index k)
{
    /* Sums in single precision may be indefinite by this much. */
    for (km_index i = 0; i < k; i++)
        KM_LANES(l) {
            least[i][l] = 1e-5f * fabsf(s[KM_PACKED(i) + i][l]) + 1e-20f;
            s[KM_PACKED(i) + i][l] += least[i][l];
        }
    for (km_index p = 0; p < k; p++) {
        float *pivot = s[KM_PACKED(p) + p];
        KM_LANES(l) pivot[l] = 1 / (pivot[l] > least[p][l] ? pivot[l] : least[p][l]);
        for (km_index i = p + 1; i < k; i++) {
            km_lanes *row = s + KM_PACKED(i), multiple;
            KM_LANES(l) {
                column[i][l] = row[p][l];
                row[p][l] = multiple[l] = row[p][l] * pivot[l];
                z[i][l] -= multiple[l] * z[p][l];
            }
            for (km_index j = p + 1; j <= i; j++)
                KM_LANES(l) row[j][l] -= multiple[l] * column[j][l];
        }
        KM_LANES(l) z[p][l] *= pivot[l];
    }
    for (km_index i = k - 1; i > 0; i--)
        for (km_index j = 0; j < i; j++) KM_LANES(l) z[j][l] -= s[KM_PACKED(i) + j][l] * z[i][l];
}

/* Turn those factors into the inverse of S, from the last column to the first (Takahashi). */
static KM_INLINE void km_invert(
    km_lanes *KM_RESTRICT s, km_lanes *KM_RESTRICT column, km_lanes *KM_RESTRICT image, km_index k)
{
    for (km_index p = k - 2; p >= 0; p--) {
        for (km_index i = p + 1; i < k; i++) {
            km_lanes *row = s + KM_PACKED(i), own, sum;
            KM_LANES(l) column[i][l] = own[l] = row[p][l], sum[l] = row[i][l] * own[l];
            for (km_index j = p + 1; j < i; j++)
                KM_LANES(l) image[j][l] += row[j][l] * own[l], sum[l] += row[j][l] * column[j][l];
            KM_LANES(l) image[i][l] = sum[l];
        }
        for (km_index i = p + 1; i < k; i++)
            KM_LANES(l) {
                s[KM_PACKED(i) + p][l] = -image[i][l];
                s[KM_PACKED(p) + p][l] += column[i][l] * image[i][l];
            }
    }
}

/* A batch of Bayesian regressions with k unknowns. With S = Gram + prior_weight * prior, the mean
 * solves S z = b, and the covariance is noise * inverse(S). */
typedef struct {
    km_lanes prior_weight, noise; /* IN */
    km_lanes explained;           /* OUT: b' z */
    km_lanes volume;              /* OUT: log det S if there is no probe */
    km_lanes trace;               /* OUT: trace(probe E[z z']) otherwise */
} km_batch;

/* Replace each b in `means` with z and, given a `probe`, each Gram matrix with E[z z'].
 * `scratch` holds (width + 4 * mean_width) * KM_BATCH numbers. */
KM_KERNEL(void, solve_batch,
          (km_batch *KM_RESTRICT batch, float *moments, km_index width, float *means,
           km_index mean_width, km_index count, km_index k, const float *prior, const float *probe,
           float *scratch))
{
    km_lanes *s = (km_lanes *) scratch, *z = s + width, *b = z + mean_width;
    km_lanes *column = b + mean_width, *spare = column + mean_width;
    km_into_lanes(s, moments, width, count);
    km_into_lanes(z, means, mean_width, count);
    memcpy(b, z, k * sizeof(km_lanes));
    for (km_index p = 0; p < KM_PACKED(k); p++)
        KM_LANES(l) s[p][l] += batch->prior_weight[l] * prior[p];
    km_factor_and_solve(s, z, column, spare, k);
    KM_LANES(l) batch->explained[l] = batch->volume[l] = batch->trace[l] = 0;
    for (km_index i = 0; i < k; i++) KM_LANES(l) batch->explained[l] += b[i][l] * z[i][l];
    if (probe) {
        km_invert(s, column, spare, k);
        for (km_index i = 0, p = 0; i < k; i++) {
            km_lanes sum = {0};
            for (km_index j = 0; j <= i; j++, p++) {
                const float weight = (j < i ? 2 : 1) * probe[p];
                KM_LANES(l) {
                    s[p][l] = batch->noise[l] * s[p][l] + z[i][l] * z[j][l];
                    sum[l] += weight * s[p][l];
                }
            }
            KM_LANES(l) batch->trace[l] += sum[l];
        }
        km_out_of_lanes(moments, s, width, count);
    } else {
        /* Eight pivots at a time cannot overflow a double. */
        for (km_index first = 0; first < k; first += 8)
            for (km_index l = 0; l < count; l++) {
                double product = 1;
                for (km_index i = first; i < KM_MIN(k, first + 8); i++)
                    product *= s[KM_PACKED(i) + i][l];
                batch->volume[l] -= (float) log(product);
            }
    }
    km_out_of_lanes(means, z, mean_width, count);
}
