/* The linear kernel, compiled for AVX-512 with VNNI's dot products. */
#include "prelude.h"

#if defined(__x86_64__)
#include <immintrin.h>

#if defined(__clang__)
#pragma clang attribute push( \
    __attribute__((target("avx512vnni,avx512f,avx512dq,avx512bw,avx2,fma,f16c"))), \
    apply_to = function)
#else
#pragma GCC target("avx512vnni,avx512f,avx512dq,avx512bw,avx2,fma,f16c")
#endif

#define QUAD_DOTS
#include "simd/avx512.h"

#include "kernels/only_linear.h"

const InstructionSet avx512vnni_set = {"avx512vnni", PANEL, ONLY_LINEAR, &avx512_set};

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
