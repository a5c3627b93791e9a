/* The vector operations, in AVX-512. simd/avx2.h says what each one means. */
enum { LANES = 16, PANEL_VECTORS = 4, REGISTERS = 32 };

typedef float vec __attribute__((vector_size(64)));
typedef int32_t vint __attribute__((vector_size(64)));
typedef __mmask16 vmask;

INLINE __mmask16 first_lanes(isize n) { return (__mmask16)((1u << n) - 1); }

INLINE vec v_set(float x) { return _mm512_set1_ps(x); }
INLINE vec v_load(const float *p) { return _mm512_loadu_ps(p); }
INLINE void v_store(float *p, vec x) { _mm512_storeu_ps(p, x); }
INLINE vec v_load_few(const float *p, isize n, vec rest) {
    return _mm512_mask_loadu_ps(rest, first_lanes(n), p);
}
INLINE void v_store_few(float *p, isize n, vec x) { _mm512_mask_storeu_ps(p, first_lanes(n), x); }

INLINE vec v_load_float16(const void *p) { return _mm512_cvtph_ps(_mm256_loadu_si256(p)); }
INLINE vec v_load_bfloat16(const void *p) {
    return (vec)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256(p)), 16);
}

INLINE vec v_fma(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vec v_max(vec a, vec b) { return _mm512_max_ps(a, b); }
INLINE vec v_sqrt(vec x) { return _mm512_sqrt_ps(x); }
INLINE vmask v_less(vec a, vec b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }
INLINE vmask v_equal(vec a, vec b) { return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ); }
INLINE vec v_select(vmask m, vec yes, vec no) { return _mm512_mask_blend_ps(m, no, yes); }
INLINE float v_sum(vec x) { return _mm512_reduce_add_ps(x); }
INLINE void v_store_sums(float *p, const vec x[4]) {
    vec first = _mm512_unpacklo_ps(x[0], x[1]) + _mm512_unpackhi_ps(x[0], x[1]);
    vec second = _mm512_unpacklo_ps(x[2], x[3]) + _mm512_unpackhi_ps(x[2], x[3]);
    vec quarters = _mm512_shuffle_ps(first, second, 0x44) + _mm512_shuffle_ps(first, second, 0xee);
    __m256 halves = _mm512_castps512_ps256(quarters) + _mm512_extractf32x8_ps(quarters, 1);
    _mm_storeu_ps(p, _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1));
}
INLINE float v_largest(vec x) { return _mm512_reduce_max_ps(x); }

INLINE void v_transpose(vec rows[LANES]) {
    vec t[LANES];
    UNROLL for (int i = 0; i < LANES; i += 4) {
        vec low01 = _mm512_unpacklo_ps(rows[i], rows[i + 1]);
        vec high01 = _mm512_unpackhi_ps(rows[i], rows[i + 1]);
        vec low23 = _mm512_unpacklo_ps(rows[i + 2], rows[i + 3]);
        vec high23 = _mm512_unpackhi_ps(rows[i + 2], rows[i + 3]);
        t[i] = _mm512_shuffle_ps(low01, low23, 0x44);
        t[i + 1] = _mm512_shuffle_ps(low01, low23, 0xee);
        t[i + 2] = _mm512_shuffle_ps(high01, high23, 0x44);
        t[i + 3] = _mm512_shuffle_ps(high01, high23, 0xee);
    }
    UNROLL for (int i = 0; i < 4; i++) {
        vec even01 = _mm512_shuffle_f32x4(t[i], t[i + 4], 0x88);
        vec odd01 = _mm512_shuffle_f32x4(t[i], t[i + 4], 0xdd);
        vec even23 = _mm512_shuffle_f32x4(t[i + 8], t[i + 12], 0x88);
        vec odd23 = _mm512_shuffle_f32x4(t[i + 8], t[i + 12], 0xdd);
        rows[i] = _mm512_shuffle_f32x4(even01, even23, 0x88);
        rows[i + 4] = _mm512_shuffle_f32x4(odd01, odd23, 0x88);
        rows[i + 8] = _mm512_shuffle_f32x4(even01, even23, 0xdd);
        rows[i + 12] = _mm512_shuffle_f32x4(odd01, odd23, 0xdd);
    }
}

INLINE vec v_from_int(vint x) { return _mm512_cvtepi32_ps((__m512i)x); }

INLINE void v_store_bytes(void *p, const vint x[32 / LANES]) {
    UNROLL for (int i = 0; i < 32 / LANES; i++)
        _mm_storeu_si128((__m128i *)p + i, _mm512_cvtepi32_epi8((__m512i)x[i]));
}

INLINE void v_store_shorts(void *p, vint x) {
    _mm256_storeu_si256(p, _mm512_cvtepi32_epi16(_mm512_shuffle_epi32((__m512i)x, _MM_PERM_DBCA)));
}

#if defined(QUAD_DOTS)
INLINE vint v_dot_quads(vint sums, vint a, vint b) {
    return (vint)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)a, (__m512i)b);
}
#else
INLINE vint v_dot_shorts(vint a, vint b) { return (vint)_mm512_madd_epi16((__m512i)a, (__m512i)b); }
INLINE vint v_dot_bytes(vint a, vint b) {
    return (vint)_mm512_maddubs_epi16((__m512i)a, (__m512i)b);
}
#endif
