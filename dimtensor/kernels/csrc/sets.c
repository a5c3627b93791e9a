#include "sets.h"

#if defined(__x86_64__)
#include <cpuid.h>

enum { AVX_VNNI_BIT = 1 << 4 };

/* Older compilers cannot ask for F16C or VNNI by name. */
int supported_sets(const InstructionSet *sets[MAX_SETS]) {
    unsigned eax, ebx, ecx, edx;
    int count = 0;
    bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
    if (!f16c || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return count;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw")) {
        if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (ecx & bit_AVX512VNNI))
            sets[count++] = &avx512vnni_set;
        sets[count++] = &avx512_set;
    }
#if defined(HAS_AVX_VNNI)
    if (__get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & AVX_VNNI_BIT))
        sets[count++] = &avxvnni_set;
#endif
    sets[count++] = &avx2_set;
    return count;
}

#elif defined(__AARCH64EL__)

#if defined(__linux__)
#include <sys/auxv.h>
static bool has_dot_product(void) { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }
#elif defined(__ARM_FEATURE_DOTPROD) /* as on every Mac */
static bool has_dot_product(void) { return true; }
#else
static bool has_dot_product(void) { return false; }
#endif

int supported_sets(const InstructionSet *sets[MAX_SETS]) {
    int count = 0;
    if (has_dot_product())
        sets[count++] = &neondot_set;
    sets[count++] = &neon_set;
    return count;
}

#else

int supported_sets(const InstructionSet *sets[MAX_SETS]) { return (void)sets, 0; }

#endif
