/* Loops that only the CPU or the memory holds back. limits.py compiles them for this machine.
 * Each returns how many operations it made, or bytes it read. */

#include <stddef.h>
#include <stdint.h>

#if defined(__x86_64__)
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

/* CHAINS independent sums hide an instruction's latency, and still fit in the registers. */
#if defined(__AVX512BW__)
enum { BYTES = 64, CHAINS = 24 };
#define X86(name) _mm512_##name
typedef __m512i raw;
#elif defined(__x86_64__)
enum { BYTES = 32, CHAINS = 12 };
#define X86(name) _mm256_##name
typedef __m256i raw;
#else
enum { BYTES = 16, CHAINS = 24 };
#endif

typedef float floats __attribute__((vector_size(BYTES)));
typedef int32_t ints __attribute__((vector_size(BYTES)));

#define UNROLLED _Pragma("GCC unroll 24")

/* The compiler must have the value in a register here, and knows nothing of it afterwards. */
#if defined(__x86_64__)
#define OPAQUE(x) __asm__ volatile("" : "+v"(x))
#else
#define OPAQUE(x) __asm__ volatile("" : "+w"(x))
#endif

/* Adds four products of bytes to each lane. */
static inline ints dot(ints sum, ints a, ints b) {
#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
    return (ints)X86(dpbusd_epi32)((raw)sum, (raw)a, (raw)b);
#elif defined(__x86_64__)
    return sum + (ints)X86(madd_epi16)(X86(maddubs_epi16)((raw)a, (raw)b), X86(set1_epi16)(1));
#elif defined(__ARM_FEATURE_DOTPROD)
    return vdotq_s32(sum, (int8x16_t)a, (int8x16_t)b);
#else
    int16x8_t low = vmull_s8(vget_low_s8((int8x16_t)a), vget_low_s8((int8x16_t)b));
    return vpadalq_s16(sum, vmlal_high_s8(low, (int8x16_t)a, (int8x16_t)b));
#endif
}

size_t multiply_floats(size_t rounds) {
    floats a = (floats){0} + 1e-3f, sums[CHAINS] = {0};
    for (size_t round = 0; round < rounds; round++) {
        UNROLLED for (int i = 0; i < CHAINS; i++) {
            OPAQUE(a);
            sums[i] += a * a;
            OPAQUE(sums[i]);
        }
    }
    return rounds * CHAINS * 2 * (BYTES / sizeof(float));
}

size_t multiply_bytes(size_t rounds) {
    ints a = (ints){0} + 1, sums[CHAINS] = {0};
    for (size_t round = 0; round < rounds; round++) {
        UNROLLED for (int i = 0; i < CHAINS; i++) {
            OPAQUE(a);
            sums[i] = dot(sums[i], a, a);
            OPAQUE(sums[i]);
        }
    }
    return rounds * CHAINS * 2 * BYTES;
}

/* Reads `size` bytes `rounds` times, as so many `streams` side by side, which some CPUs need to
 * keep the memory busy. Each is prefetched `ahead` bytes early, if that is not 0. */
size_t read_memory(const char *data, size_t size, size_t streams, size_t ahead, size_t rounds) {
    enum { LINE = 64, STEP = 2 * LINE };
    size_t length = size / streams / STEP * STEP;
    for (size_t round = 0; round < rounds; round++) {
        for (size_t at = 0; at < length; at += STEP) {
            for (size_t stream = 0; stream < streams; stream++) {
                const char *from = data + stream * length + at;
                UNROLLED for (int i = 0; i < STEP; i += BYTES) {
                    if (ahead && i % LINE == 0) __builtin_prefetch(from + i + ahead);
                    ints value = *(const ints *)(from + i);
                    OPAQUE(value);
                }
            }
        }
    }
    return rounds * streams * length;
}
