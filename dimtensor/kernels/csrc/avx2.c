/* Every kernel, compiled for AVX2 with FMA and F16C. */
#include "prelude.h"

#if defined(__x86_64__)
#include <immintrin.h>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), \
                             apply_to = function)
#else
#pragma GCC target("avx2,fma,f16c")
#endif

#include "simd/avx2.h"

#include "kernels/all.h"

const InstructionSet avx2_set = {"avx2", PANEL, ALL_KERNELS, NULL};

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
