/* Population counts of ANDed bit rows, with a choice of instruction set at run time.
 *
 * One operand is a panel: KM_PANEL rows stored nibble by nibble, so that one vector holds the
 * same four features of many rows. The other is a list of a row's non-zero nibbles. Each listed
 * nibble selects a table of popcount(nibble & x), and one byte shuffle looks up a whole vector.
 * There is no AND and no horizontal sum left to do, and zero nibbles cost nothing.
 */
#ifndef KM_POPCOUNT_H
#define KM_POPCOUNT_H

#include <Python.h>
#include <stdint.h>
#include <string.h>

#include "dispatch.h"

#define KM_PANEL 128
/* A list entry is KM_PANEL * (position of the nibble) + (its value). */
#define KM_OFFSET(entry) ((entry) & ~(uint32_t)15)
#define KM_NIBBLE(entry) ((entry) & 15)
/* A byte can add up this many counts of at most four. */
#define KM_RUN 63

static KM_INLINE void km_add_bytes(const uint8_t *KM_RESTRICT bytes, int first,
                                   int32_t *KM_RESTRICT counts)
{
    if (first)
        for (int c = 0; c < KM_PANEL; c++) counts[c] = bytes[c];
    else
        for (int c = 0; c < KM_PANEL; c++) counts[c] += bytes[c];
}

static KM_INLINE void km_run_portable(const uint32_t *entries, Py_ssize_t length,
                                      const uint8_t *panel, int first, int32_t *counts)
{
    const uint64_t bytes = UINT64_C(0x0101010101010101);
    uint64_t sums[KM_PANEL / 8] = {0};
    for (Py_ssize_t e = 0; e < length; e++) {
        const uint8_t *nibbles = panel + KM_OFFSET(entries[e]);
        const uint64_t mask = bytes * KM_NIBBLE(entries[e]);
        for (int w = 0; w < KM_PANEL / 8; w++) {
            uint64_t x;
            memcpy(&x, nibbles + 8 * w, 8);
            x &= mask;
            x -= (x >> 1) & (5 * bytes);
            sums[w] += (x & (3 * bytes)) + ((x >> 2) & (3 * bytes));
        }
    }
    km_add_bytes((const uint8_t *)sums, first, counts);
}

static void km_transpose_portable(const int32_t *KM_RESTRICT from, int32_t *KM_RESTRICT to)
{
    for (int start = 0; start < KM_PANEL; start += 16)
        for (int r = 0; r < KM_PANEL; r++)
            for (int c = start; c < start + 16; c++) to[r * KM_PANEL + c] = from[c * KM_PANEL + r];
}

#if KM_X86
#define KM_BITS(x) (((x) & 1) + ((x) >> 1 & 1) + ((x) >> 2 & 1) + ((x) >> 3 & 1))
#define KM_FOUR(v, x) \
    KM_BITS((v) & (x)), KM_BITS((v) & ((x) + 1)), KM_BITS((v) & ((x) + 2)), KM_BITS((v) & ((x) + 3))
#define KM_TABLE(v) {KM_FOUR(v, 0), KM_FOUR(v, 4), KM_FOUR(v, 8), KM_FOUR(v, 12)}
#define KM_TABLES(v) KM_TABLE(v), KM_TABLE(v + 1), KM_TABLE(v + 2), KM_TABLE(v + 3)

static const uint8_t km_tables[16][16] = {KM_TABLES(0), KM_TABLES(4), KM_TABLES(8), KM_TABLES(12)};

KM_TARGET("ssse3")
static KM_INLINE void km_run_ssse3(const uint32_t *entries, Py_ssize_t length,
                                   const uint8_t *panel, int first, int32_t *counts)
{
    __m128i sums[KM_PANEL / 16];
    for (int v = 0; v < KM_PANEL / 16; v++) sums[v] = _mm_setzero_si128();
    for (Py_ssize_t e = 0; e < length; e++) {
        const __m128i *nibbles = (const __m128i *)(panel + KM_OFFSET(entries[e]));
        const __m128i table = _mm_loadu_si128((const __m128i *)km_tables[KM_NIBBLE(entries[e])]);
        for (int v = 0; v < KM_PANEL / 16; v++)
            sums[v] = _mm_add_epi8(sums[v], _mm_shuffle_epi8(table, _mm_loadu_si128(nibbles + v)));
    }
    uint8_t bytes[KM_PANEL];
    for (int v = 0; v < KM_PANEL / 16; v++) _mm_storeu_si128((__m128i *)bytes + v, sums[v]);
    km_add_bytes(bytes, first, counts);
}

KM_TARGET("avx2")
static KM_INLINE void km_run_avx2(const uint32_t *entries, Py_ssize_t length,
                                  const uint8_t *panel, int first, int32_t *counts)
{
    __m256i sums[KM_PANEL / 32];
    for (int v = 0; v < KM_PANEL / 32; v++) sums[v] = _mm256_setzero_si256();
    for (Py_ssize_t e = 0; e < length; e++) {
        const __m256i *nibbles = (const __m256i *)(panel + KM_OFFSET(entries[e]));
        const __m256i table = _mm256_broadcastsi128_si256(
            _mm_loadu_si128((const __m128i *)km_tables[KM_NIBBLE(entries[e])]));
        for (int v = 0; v < KM_PANEL / 32; v++)
            sums[v] = _mm256_add_epi8(
                sums[v], _mm256_shuffle_epi8(table, _mm256_loadu_si256(nibbles + v)));
    }
    uint8_t bytes[KM_PANEL];
    for (int v = 0; v < KM_PANEL / 32; v++) _mm256_storeu_si256((__m256i *)bytes + v, sums[v]);
    km_add_bytes(bytes, first, counts);
}

/* Four columns of eight rows at a time: the loads do the exchange between the vector halves. */
KM_TARGET("avx2")
static void km_transpose_avx2(const int32_t *from, int32_t *to)
{
    for (int start = 0; start < KM_PANEL; start += 16)
        for (int r = 0; r < KM_PANEL; r += 4)
            for (int c = start; c < start + 16; c += 8) {
                __m256i in[4];
                for (int k = 0; k < 4; k++) {
                    const int32_t *low = from + (c + k) * KM_PANEL + r;
                    in[k] = _mm256_inserti128_si256(
                        _mm256_castsi128_si256(_mm_loadu_si128((const __m128i *)low)),
                        _mm_loadu_si128((const __m128i *)(low + 4 * KM_PANEL)), 1);
                }
                const __m256i a = _mm256_unpacklo_epi32(in[0], in[1]);
                const __m256i b = _mm256_unpacklo_epi32(in[2], in[3]);
                const __m256i x = _mm256_unpackhi_epi32(in[0], in[1]);
                const __m256i y = _mm256_unpackhi_epi32(in[2], in[3]);
                int32_t *row = to + r * KM_PANEL + c;
                _mm256_storeu_si256((__m256i *)row, _mm256_unpacklo_epi64(a, b));
                _mm256_storeu_si256((__m256i *)(row + KM_PANEL), _mm256_unpackhi_epi64(a, b));
                _mm256_storeu_si256((__m256i *)(row + 2 * KM_PANEL), _mm256_unpacklo_epi64(x, y));
                _mm256_storeu_si256((__m256i *)(row + 3 * KM_PANEL), _mm256_unpackhi_epi64(x, y));
            }
}
#endif

#define KM_DEFINE_COUNT(level)                                                              \
    static void km_count_##level(const uint32_t *entries, Py_ssize_t length,                \
                                 const uint8_t *panel, int32_t *counts)                     \
    {                                                                                       \
        km_run_##level(entries, length < KM_RUN ? length : KM_RUN, panel, 1, counts);       \
        for (Py_ssize_t e = KM_RUN; e < length; e += KM_RUN)                                \
            km_run_##level(entries + e, length - e < KM_RUN ? length - e : KM_RUN, panel,   \
                           0, counts);                                                      \
    }

KM_DEFINE_COUNT(portable)
#if KM_X86
KM_TARGET("ssse3") KM_DEFINE_COUNT(ssse3)
KM_TARGET("avx2") KM_DEFINE_COUNT(avx2)
#endif

/* counts[c] = popcount(the listed row AND row c of the panel). */
static void km_count(int level, const uint32_t *entries, Py_ssize_t length, const uint8_t *panel,
                     int32_t *counts)
{
#if KM_X86
    if (level == KM_AVX2)
        km_count_avx2(entries, length, panel, counts);
    else if (level == KM_SSSE3)
        km_count_ssse3(entries, length, panel, counts);
    else
#endif
        km_count_portable(entries, length, panel, counts);
}

/* Transpose KM_PANEL x KM_PANEL counts. */
static void km_transpose(int level, const int32_t *from, int32_t *to)
{
#if KM_X86
    if (level == KM_AVX2)
        km_transpose_avx2(from, to);
    else
#endif
        km_transpose_portable(from, to);
}

#endif
