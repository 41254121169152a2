/* Compares the kernels that use intrinsics with their plain forms, on every path that this
 * processor has. It needs no Python, so that it can run under emulation: see compare-paths. */
#include <stdio.h>
#include <stdlib.h>

#include "cpu.h"
#include "dense_sums.h"
#include "popcount.h"
#include "rounded_loops.h"

enum { N = 139, P = 203, MOST_RESULTS = KM_N_SUMS * N * N };

static int km_path;
static double results[MOST_RESULTS];

static double uniform(void) { return rand() / (RAND_MAX + 1.0); }

static int counts(void)
{
    static uint8_t panel[P * KM_PANEL];
    static int32_t by_row[KM_PANEL * KM_PANEL], by_column[KM_PANEL * KM_PANEL];
    uint32_t entries[P];
    for (int i = 0; i < P * KM_PANEL; i++) panel[i] = i % KM_PANEL ? rand() % 16 : 15;
    for (int row = 0; row < KM_PANEL; row++) {
        for (int e = 0; e < P; e++) entries[e] = e * KM_PANEL + (row ? rand() % 16 : 15);
        const km_index starts[] = {row, P};
        KM_BEST(count_listed)(entries, starts, 1, panel, by_row + row * KM_PANEL);
    }
    KM_BEST(transpose_counts)(by_row, by_column);
    for (int i = 0; i < KM_PANEL * KM_PANEL; i++) results[i] = by_column[i];
    return KM_PANEL * KM_PANEL;
}

/* Signs are rounded exactly, whatever the path's number of levels. */
static int rounded_product(void)
{
    static float lines[N][P], terms[P][N], out[2][N][N];
    static km_strip by_line[N / KM_LINES + 1], by_group[N / KM_LINES + 1], right[N / KM_LINES + 1];
    for (int i = 0; i < N; i++)
        for (int t = 0; t < P; t++) lines[i][t] = rand() % 3 - 1, terms[t][i] = rand() % 3 - 1;
    for (int i = 0; i < N; i += KM_LINES)
        KM_BEST(pack_by_line)(lines[i], P, KM_MIN(KM_LINES, N - i), P, by_line + i / KM_LINES);
    KM_BEST(pack_by_group)(*terms, N, N, P, 1, by_group, NULL);
    KM_BEST(pack_by_group)(*terms, N, N, P, 0, right, NULL);
    memset(out, 0, sizeof out);
    KM_BEST(add_layer)(by_line, 0, N, right, N, P, *out[0], N);
    KM_BEST(add_layer)(by_group, 1, N, right, N, P, *out[1], N);
    for (int i = 0; i < 2 * N * N; i++) results[i] = out[i / N / N][i / N % N][i % N];
    return 2 * N * N;
}

#define DEFINE_SUMS(real)                                                                       \
    static int real##_sums(void)                                                                \
    {                                                                                           \
        static real values[2][KM_MOST_WORDS * KM_BLOCK * KM_WORD], sums[KM_N_SUMS * KM_SUMS];   \
        static real work[KM_WORK_BYTES / sizeof(real)], cells[P], centres[P];                   \
        static km_side sides[2];                                                                \
        const km_rule rule = {.metric = KM_PEARSON};                                            \
        for (int s = 0; s < 2; s++) {                                                           \
            sides[s].n = N, sides[s].depth = P, sides[s].values = values[s];                    \
            for (int row = 0; row < N; row++) {                                                 \
                const double holes = uniform() * 0.7, zeros = uniform() * 0.5;                  \
                for (int k = 0; k < P; k++)                                                     \
                    cells[k] = uniform() < holes ? NAN : uniform() < zeros ? 0 : uniform() - 0.5; \
                KM_BEST(prepare_row_##real)(cells, centres, 1, 0, 0, sides + s, row);           \
            }                                                                                   \
        }                                                                                       \
        KM_BEST(sum_sides_##real)(&rule, sides, sides + 1, 0, work, sums);                      \
        for (int i = 0; i < MOST_RESULTS; i++)                                                  \
            results[i] = sums[i / N / N * KM_SUMS + i / N % N * KM_PITCH + i % N];              \
        return MOST_RESULTS;                                                                    \
    }

DEFINE_SUMS(float)
DEFINE_SUMS(double)

static int compare(const char *name, int (*run)(void), double tolerance)
{
    static double plain[MOST_RESULTS];
    int n_wrong = 0;
    for (km_path = 0; km_path <= km_highest_path(); km_path++) {
        srand(1);
        const int n = run();
        if (km_path == 0) memcpy(plain, results, sizeof plain);
        for (int i = 0; i < n; i++) n_wrong += !(fabs(results[i] - plain[i]) <= tolerance);
    }
    printf("%s, paths 0 to %d: %d wrong\n", name, km_highest_path(), n_wrong);
    return n_wrong > 0;
}

int main(void)
{
    return compare("counts", counts, 0) | compare("rounded product", rounded_product, 1e-3) |
           compare("float sums", float_sums, 1e-4) | compare("double sums", double_sums, 1e-12);
}
