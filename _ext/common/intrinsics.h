/* The intrinsics of the path being compiled. They are slow to parse: include them only if needed. */
#include "dispatch.h"

#if KM_AVX2
#include <immintrin.h>
#elif KM_NEON
#include <arm_neon.h>
#endif
