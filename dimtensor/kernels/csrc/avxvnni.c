/* The linear kernel, compiled for AVX2 with AVX-VNNI's dot products. */
#include "prelude.h"

#if defined(HAS_AVX_VNNI)
#include <immintrin.h>

#if defined(__clang__)
#pragma clang attribute push( \
    __attribute__((target("avxvnni,avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC target("avxvnni,avx2,fma,f16c")
#endif

#define QUAD_DOTS
#include "simd/avx2.h"

#include "kernels/only_linear.h"

const InstructionSet avxvnni_set = {"avxvnni", PANEL, ONLY_LINEAR, &avx2_set};

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
