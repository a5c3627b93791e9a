/* The linear kernel, compiled for NEON with the dot products of Armv8.2. */
#include "prelude.h"

#if defined(__AARCH64EL__)
#include <arm_neon.h>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("dotprod"))), apply_to = function)
#elif !defined(__ARM_FEATURE_DOTPROD)
#pragma GCC target("arch=armv8.2-a+dotprod")
#endif

#define NEON_DOT_PRODUCT
#include "simd/neon.h"

#include "kernels/only_linear.h"

const InstructionSet neondot_set = {"neondot", PANEL, ONLY_LINEAR, &neon_set};

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
