/* The inner loop of forest.pyx. */
#include "dispatch.h"

/* GCC vectorises these loops only if it is told not to unroll them first. */
#if defined(__GNUC__) && __GNUC__ >= 8 && !defined(__clang__)
#define KM_EACH_LANE(s) _Pragma("GCC unroll 1") for (int s = 0; s < 8; s++)
#else
#define KM_EACH_LANE(s) for (int s = 0; s < 8; s++)
#endif

/* Turn shares of each feature's range into cuts. One that leaves too few rows gains -1. */
KM_KERNEL(void, try_cuts,
          (const float *features, km_index width, const km_index *rows, const float *deviations,
           km_index n, float *cuts, float *gains, float smallest))
{
    float low[8], high[8], count[8] = {0}, total[8] = {0};
    KM_EACH_LANE(s) low[s] = high[s] = features[rows[0] * width + s];
    for (km_index i = 1; i < n; i++) {
        const float *row = features + rows[i] * width;
        KM_EACH_LANE(s) {
            low[s] = row[s] < low[s] ? row[s] : low[s];
            high[s] = row[s] > high[s] ? row[s] : high[s];
        }
    }
    /* Adding zero turns -0 into 0, so that the sign below says whether row > cut. */
    KM_EACH_LANE(s) low[s] = low[s] + cuts[s] * (high[s] - low[s]) + 0.0f;
    for (km_index i = 0; i < n; i++) {
        const float *row = features + rows[i] * width, y = deviations[i];
        KM_EACH_LANE(s) {
            const float above = 0.5f - copysignf(0.5f, low[s] - row[s]);
            count[s] += above;
            total[s] += above * y;
        }
    }
    KM_EACH_LANE(s) {
        const float rest = (float) n - count[s];
        const float gain = total[s] * total[s] / (count[s] * rest + 1e-9f);
        high[s] = (count[s] < rest ? count[s] : rest) >= smallest ? gain : -1.0f;
    }
    KM_EACH_LANE(s) cuts[s] = low[s];
    KM_EACH_LANE(s) gains[s] = high[s];
}
