/* Every kernel, compiled for NEON, which every AArch64 CPU has. */
#include "prelude.h"

#if defined(__AARCH64EL__)
#include <arm_neon.h>

#include "simd/neon.h"

#include "kernels/all.h"

const InstructionSet neon_set = {"neon", PANEL, ALL_KERNELS, NULL};
#endif
