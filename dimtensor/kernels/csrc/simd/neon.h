/* The vector operations, in NEON. simd/avx2.h says what each one means. */
enum { LANES = 4, PANEL_VECTORS = 4, REGISTERS = 32 };

typedef float32x4_t vec;
typedef int32x4_t vint;
typedef uint32x4_t vmask;

INLINE vec v_set(float x) { return vdupq_n_f32(x); }
INLINE vec v_load(const float *p) { return vld1q_f32(p); }
INLINE void v_store(float *p, vec x) { vst1q_f32(p, x); }
INLINE vec v_load_few(const float *p, isize n, vec rest) {
    return (vec){p[0], n > 1 ? p[1] : rest[1], n > 2 ? p[2] : rest[2], rest[3]};
}
INLINE void v_store_few(float *p, isize n, vec x) {
    UNROLL for (int i = 0; i < LANES - 1; i++)
        if (i < n)
            p[i] = x[i];
}

INLINE vec v_load_float16(const void *p) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(p))); }
INLINE vec v_load_bfloat16(const void *p) {
    return vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(p), 16));
}

INLINE vec v_fma(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }
INLINE vec v_max(vec a, vec b) { return vmaxq_f32(a, b); }
INLINE vec v_sqrt(vec x) { return vsqrtq_f32(x); }
INLINE vmask v_less(vec a, vec b) { return vcltq_f32(a, b); }
INLINE vmask v_equal(vec a, vec b) { return vceqq_f32(a, b); }
INLINE vec v_select(vmask m, vec yes, vec no) { return vbslq_f32(m, yes, no); }
INLINE float v_sum(vec x) { return vaddvq_f32(x); }
INLINE void v_store_sums(float *p, const vec x[4]) {
    vst1q_f32(p, vpaddq_f32(vpaddq_f32(x[0], x[1]), vpaddq_f32(x[2], x[3])));
}
INLINE float v_largest(vec x) { return vmaxvq_f32(x); }

INLINE void v_transpose(vec rows[LANES]) {
    vec low02 = vzip1q_f32(rows[0], rows[2]), high02 = vzip2q_f32(rows[0], rows[2]);
    vec low13 = vzip1q_f32(rows[1], rows[3]), high13 = vzip2q_f32(rows[1], rows[3]);
    rows[0] = vzip1q_f32(low02, low13);
    rows[1] = vzip2q_f32(low02, low13);
    rows[2] = vzip1q_f32(high02, high13);
    rows[3] = vzip2q_f32(high02, high13);
}

INLINE vec v_from_int(vint x) { return vcvtq_f32_s32(x); }

INLINE void v_store_bytes(void *p, const vint x[32 / LANES]) {
    UNROLL for (int i = 0; i < 32 / LANES; i += 2)
        vst1_s8((int8_t *)p + i * LANES, vmovn_s16(vmovn_high_s32(vmovn_s32(x[i]), x[i + 1])));
}

#define QUAD_DOTS
#define SIGNED_DOTS
INLINE vint v_dot_quads(vint sums, vint a, vint b) {
    int8x16_t left = vreinterpretq_s8_s32(a), right = vreinterpretq_s8_s32(b);
#if defined(NEON_DOT_PRODUCT)
    /* Older compilers declare this instruction's intrinsic only if a flag names the CPU. */
    __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(left), "w"(right));
    return sums;
#else
    /* No byte of `b` is -128, so two products fit 16 bits. */
    int16x8_t low = vmull_s8(vget_low_s8(left), vget_low_s8(right));
    return vpadalq_s16(sums, vpaddq_s16(low, vmull_high_s8(left, right)));
#endif
}
