/* Sums over the observed cells of a few lines. Their order is the same in any company. */
#include "latent_lanes.h"

enum { KM_CACHED = 128 }; /* sources */

static KM_INLINE int km_count_bits(uint64_t word)
{
    word -= word >> 1 & 0x5555555555555555u;
    word = (word & 0x3333333333333333u) + (word >> 2 & 0x3333333333333333u);
    return (int) (((word + (word >> 4)) & 0x0F0F0F0F0F0F0F0Fu) * 0x0101010101010101u >> 56);
}

#if defined(__GNUC__) || defined(__clang__)
#define km_lowest_bit(word) __builtin_ctzll(word)
#else
#define km_lowest_bit(word) km_count_bits(~(word) & ((word) - 1))
#endif

/* Add one strip of the sources that `words` lists to `out`, or with `flip` subtract the others. */
static KM_INLINE void km_add_strip(
    float *KM_RESTRICT out, const float *KM_RESTRICT sources, km_index width,
    const uint64_t *words, km_index n_sources, int flip, const int strip)
{
    float sum[128] = {0};
    for (; n_sources > 0; n_sources -= 64, sources += 64 * width) {
        uint64_t word = flip ? ~*words++ : *words++;
        if (n_sources < 64) word &= ((uint64_t) 1 << n_sources) - 1;
        for (; word; word &= word - 1) {
            const float *source = sources + km_lowest_bit(word) * width;
            for (int p = 0; p < strip; p++) sum[p] += source[p];
        }
    }
    for (int p = 0; p < strip; p++) out[p] += (flip ? -1.0f : 1.0f) * sum[p];
}

/* For each of a few lines, sum the sources whose bits are set in its row of `masks`. A line that
 * has most of them takes the others from their `total`. */
KM_KERNEL(void, sum_observed,
          (float *out, const float *sources, const float *total, km_index n_sources, km_index width,
           const uint64_t *masks, const km_index *lines, km_index n_lines))
{
    const km_index n_words = (n_sources + 63) / 64;
    int flip[KM_MOST_LINES];
    for (km_index l = 0; l < n_lines; l++) {
        km_index count = 0;
        for (km_index w = 0; w < n_words; w++)
            count += km_count_bits(masks[lines[l] * n_words + w]);
        flip[l] = 2 * count > n_sources;
        for (km_index p = 0; p < width; p++) out[l * width + p] = flip[l] ? total[p] : 0;
    }
    /* The lines take turns over a piece of the sources small enough to stay in the cache. */
    for (km_index first = 0; first < n_sources; first += KM_CACHED) {
        const km_index count = KM_MIN(n_sources - first, KM_CACHED);
        for (km_index p = 0, strip; p < width; p += strip) {
            strip = KM_MIN(width - p, 128);
            for (km_index l = 0; l < n_lines; l++) {
                float *to = out + l * width + p;
                const float *from = sources + first * width + p;
                const uint64_t *words = masks + lines[l] * n_words + first / 64;
                switch (strip) {
                case 128: km_add_strip(to, from, width, words, count, flip[l], 128); break;
                case 112: km_add_strip(to, from, width, words, count, flip[l], 112); break;
                case 96: km_add_strip(to, from, width, words, count, flip[l], 96); break;
                case 80: km_add_strip(to, from, width, words, count, flip[l], 80); break;
                case 64: km_add_strip(to, from, width, words, count, flip[l], 64); break;
                case 48: km_add_strip(to, from, width, words, count, flip[l], 48); break;
                case 32: km_add_strip(to, from, width, words, count, flip[l], 32); break;
                default: km_add_strip(to, from, width, words, count, flip[l], 16);
                }
            }
        }
    }
}

/* For each of a few lines, sum the sources, each times its scale and the line's cell there. That
 * cell is values[lines[l] * line_step + places[j] * place_step]. No scales means ones. */
KM_KERNEL(void, sum_values,
          (float *out, const float *sources, const float *scales, km_index n_sources,
           km_index width, const float *values, const km_index *lines, km_index line_step,
           const km_index *places, km_index place_step, km_index n_lines))
{
    enum { TOGETHER = 6 };
    memset(out, 0, n_lines * width * sizeof(float));
    for (km_index first = 0; first < n_sources; first += KM_CACHED) {
        const km_index last = KM_MIN(n_sources, first + KM_CACHED);
        for (km_index top = 0; top < n_lines; top += TOGETHER) {
            const float *line[TOGETHER];
            for (int t = 0; t < TOGETHER; t++)
                line[t] = values + lines[top + t < n_lines ? top + t : top] * line_step;
            for (km_index p = 0; p < width; p += KM_BATCH) {
                km_lanes sum[TOGETHER] = {{0}};
                for (km_index j = first; j < last; j++) {
                    const float *source = sources + j * width + p, scale = scales ? scales[j] : 1;
                    const km_index at = places[j] * place_step;
                    for (int t = 0; t < TOGETHER; t++) {
                        const float cell = line[t][at];
                        KM_LANES(l) sum[t][l] += cell * (scale * source[l]);
                    }
                }
                for (int t = 0; t < TOGETHER && top + t < n_lines; t++)
                    KM_LANES(l) out[(top + t) * width + p + l] += sum[t][l];
            }
        }
    }
}

/* *out = the sum of weights[j] * values[j]^2. */
KM_KERNEL(void, sum_squares,
          (float *out, const float *values, const float *weights, km_index n))
{
    km_lanes sum = {0};
    km_index j = 0;
    for (; j + KM_BATCH <= n; j += KM_BATCH)
        KM_LANES(l) sum[l] += weights[j + l] * values[j + l] * values[j + l];
    for (*out = 0; j < n; j++) *out += weights[j] * values[j] * values[j];
    for (int l = 0; l < KM_BATCH; l++) *out += sum[l];
}

/* total += weight * row, and then row *= scale. */
KM_KERNEL(void, add_and_scale,
          (double *KM_RESTRICT total, float *KM_RESTRICT row, km_index width, double weight,
           float scale))
{
    for (km_index p = 0; p < width; p++) {
        total[p] += weight * row[p];
        row[p] *= scale;
    }
}
