/* The highest path of dispatch.h that this processor and its operating system can run. */
#ifndef KM_CPU_H
#define KM_CPU_H

#include "dispatch.h"

#if KM_X86
#if defined(_MSC_VER)
#include <intrin.h>
#define km_cpuid(leaf, out) __cpuidex((int *)(out), leaf, 0)
#define km_saved_registers() ((unsigned)_xgetbv(0))
#else
#include <cpuid.h>
#define km_cpuid(leaf, out) __cpuid_count(leaf, 0, out[0], out[1], out[2], out[3])

static unsigned km_saved_registers(void)
{
    unsigned low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}
#endif

#define KM_HAS(word, bits) (((word) & (bits)) == (bits))

static int km_highest_path(void)
{
    const unsigned fma_xsave_avx = 1u << 12 | 1u << 27 | 1u << 28;
    const unsigned bmi_avx2 = 1u << 3 | 1u << 5 | 1u << 8;
    const unsigned f_dq_cd_bw_vl = 1u << 16 | 1u << 17 | 1u << 28 | 1u << 30 | 1u << 31;
    const unsigned vnni = 1u << 11;
    unsigned leaves[4], basic[4], extended[4];
    km_cpuid(0, leaves);
    km_cpuid(1, basic);
    if (leaves[0] < 7 || !KM_HAS(basic[2], fma_xsave_avx)) return 0;
    km_cpuid(7, extended);
    /* The operating system must also save the wide registers when it switches threads. */
    const unsigned saved = km_saved_registers();
    if (!KM_HAS(extended[1], bmi_avx2) || !KM_HAS(saved, 0x6)) return 0;
    return 1 + (KM_HAS(extended[1], f_dq_cd_bw_vl) && KM_HAS(extended[2], vnni) && KM_HAS(saved, 0xe6));
}

#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

static int km_highest_path(void) { return 1 + (getauxval(AT_HWCAP) >> 20 & 1); /* asimddp */ }

#elif defined(__aarch64__) && defined(__APPLE__)
static int km_highest_path(void) { return 2; } /* every ARM Mac has the dot product */

#elif defined(_M_ARM64)
#include <windows.h>

static int km_highest_path(void) { return 1 + !!IsProcessorFeaturePresent(43); /* ARM_V82_DP */ }

#elif defined(__aarch64__)
static int km_highest_path(void) { return 1; }

#else
static int km_highest_path(void) { return 0; }
#endif

#endif
