/* The instruction sets that the kernels are compiled for. */
#ifndef DIMTENSOR_SETS_H
#define DIMTENSOR_SETS_H

#include "kernel.h"

typedef struct InstructionSet {
    const char *name;
    int panel;                         /* the width of a packed matrix's panels */
    const Kernel *const *kernels;      /* ends with NULL */
    const struct InstructionSet *base; /* which has the kernels that this one lacks, or NULL */
} InstructionSet;

extern const InstructionSet avx2_set, avxvnni_set, avx512_set, avx512vnni_set;
extern const InstructionSet neon_set, neondot_set;

#if defined(__x86_64__) && __has_include(<avxvnniintrin.h>) /* from gcc 11 and clang 12 on */
#define HAS_AVX_VNNI
#endif

enum { MAX_SETS = 4 };

/* Finds the sets that this CPU and its operating system can run, the fastest first, and returns
 * their number. */
int supported_sets(const InstructionSet *sets[MAX_SETS]);

#endif
