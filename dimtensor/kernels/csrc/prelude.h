/* What the kernels use, included before the compiler is switched to their instruction set. */
#include <fenv.h>
#include <float.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "interrupts.h"
#include "kernel.h"
#include "lookahead.h"
#include "pool.h"
#include "sets.h"
#include "sharing.h"

#define INLINE static inline __attribute__((always_inline))
#define NOINLINE static __attribute__((noinline))

/* Unrolls a loop of a few turns in full, so that the arrays it indexes become registers. */
#if defined(__SANITIZE_ADDRESS__) /* where that would take minutes to compile */
#define UNROLL
#define UNROLL_BY_4
#elif defined(__clang__)
#define UNROLL _Pragma("clang loop unroll(full)")
#define UNROLL_BY_4 _Pragma("clang loop unroll_count(4)")
#else
#define UNROLL _Pragma("GCC unroll 16")
#define UNROLL_BY_4 _Pragma("GCC unroll 4")
#endif
