/* Every kernel, compiled for AVX-512. */
#include "prelude.h"

#if defined(__x86_64__)
#include <immintrin.h>

#if defined(__clang__)
#pragma clang attribute push( \
    __attribute__((target("avx512f,avx512dq,avx512bw,avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC target("avx512f,avx512dq,avx512bw,avx2,fma,f16c")
#endif

#include "simd/avx512.h"

#include "kernels/all.h"

const InstructionSet avx512_set = {"avx512", PANEL, ALL_KERNELS, NULL};

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
