/* The inner loop of ratings.pyx. */
#include "latent_lanes.h"

/* sum = that of the listed rows of `sources`. weighted = that of their `count` entries from
 * `offset` on, each times its value. */
KM_KERNEL(void, sum_listed,
          (float *KM_RESTRICT sum, float *KM_RESTRICT weighted, const float *sources,
           km_index width, km_index offset, km_index count, const km_index *indices,
           const float *values, km_index n))
{
    memset(sum, 0, width * sizeof(float));
    memset(weighted, 0, count * sizeof(float));
    for (km_index c = 0; c < n; c += 2) {
        const km_index next = KM_MIN(c + 1, n - 1);
        const float *a = sources + indices[c] * width, *b = sources + indices[next] * width;
        const float is_pair = next > c, x = values[c], y = is_pair * values[next];
        for (km_index p = 0; p < width; p += KM_BATCH)
            KM_LANES(l) sum[p + l] += a[p + l] + is_pair * b[p + l];
        for (km_index p = 0; p < count; p++) weighted[p] += x * a[offset + p] + y * b[offset + p];
    }
}
