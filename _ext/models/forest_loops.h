/* The inner loop of forest.pyx. */
#include "dispatch.h"

/* GCC vectorises the lanes only if it neither unrolls them first, nor takes two rows a pass. */
#if defined(__GNUC__) && __GNUC__ >= 8 && !defined(__clang__)
#pragma GCC optimize("no-loop-unroll-and-jam")
#define KM_EACH_LANE(s) _Pragma("GCC unroll 1") for (int s = 0; s < lanes; s++)
#else
#define KM_EACH_LANE(s) for (int s = 0; s < lanes; s++)
#endif

enum { KM_MOST_LANES = 16 };

/* Cut each of a few features at a share of its range. Return the best gain's bits, with its lane in
 * place of the last four, or -1 if every cut leaves too few rows. */
static KM_INLINE int32_t km_try_cuts(
    const float *features, km_index width, const km_index *rows, const float *targets, float mean,
    km_index n, const float *shares, float *KM_RESTRICT cuts, float smallest, const int lanes)
{
    float low[KM_MOST_LANES], high[KM_MOST_LANES], count[KM_MOST_LANES], total[KM_MOST_LANES];
    int32_t keys[KM_MOST_LANES], best = -1;
    KM_EACH_LANE(s) low[s] = high[s] = features[rows[0] * width + s], count[s] = total[s] = 0;
    for (km_index i = 1; i < n; i++) {
        const float *row = features + rows[i] * width;
        KM_EACH_LANE(s) {
            low[s] = row[s] < low[s] ? row[s] : low[s];
            high[s] = row[s] > high[s] ? row[s] : high[s];
        }
    }
    /* Adding zero turns -0 into 0, so that the sign below says whether row > cut. */
    KM_EACH_LANE(s) cuts[s] = low[s] = low[s] + shares[s] * (high[s] - low[s]) + 0.0f;
    for (km_index i = 0; i < n; i++) {
        const float *row = features + rows[i] * width, y = targets[i] - mean;
        KM_EACH_LANE(s) {
            const float above = 0.5f - copysignf(0.5f, low[s] - row[s]);
            count[s] += above;
            total[s] += above * y;
        }
    }
    KM_EACH_LANE(s) {
        const float rest = (float) n - count[s];
        const float gain = total[s] * total[s] / (count[s] * rest + 1e-9f);
        high[s] = KM_MIN(count[s], rest) >= smallest ? gain : -1.0f;
    }
    memcpy(keys, high, lanes * sizeof(float));
    KM_EACH_LANE(s) keys[s] = (keys[s] & -KM_MOST_LANES) | s;
    for (int s = 0; s < lanes; s++) best = keys[s] > best ? keys[s] : best;
    return best;
}

/* Return the feature whose cut gains most, and set `cut`; or -1 if none can be cut. `width` is a
 * multiple of 8, and `shares` has a number between 0 and 1 for each feature. */
KM_KERNEL(km_index, best_cut,
          (const float *features, km_index width, const km_index *rows, const float *targets,
           float mean, km_index n, const float *shares, float smallest, float *cut))
{
    enum { LANES = KM_VECTOR_BYTES < 64 ? 8 : KM_MOST_LANES };
    float cuts[KM_MOST_LANES];
    km_index best = -1;
    int32_t most = -1;
    for (km_index first = 0; first < width; first += LANES) {
        const float *own = features + first, *drawn = shares + first;
        const int32_t key =
            first + LANES <= width
                ? km_try_cuts(own, width, rows, targets, mean, n, drawn, cuts, smallest, LANES)
                : km_try_cuts(own, width, rows, targets, mean, n, drawn, cuts, smallest, 8);
        const int lane = key & (KM_MOST_LANES - 1), wins = key >= 0 && key - lane >= most;
        best = wins ? first + lane : best;
        *cut = wins ? cuts[lane] : *cut;
        most = wins ? key - lane : most;
    }
    return best;
}
