/* The vector operations, in AVX2. The operators + - * / work on `vec` as well. */

/* A GEMM tile is 6 rows of PANEL_VECTORS vectors, which must leave a few registers free. */
enum { LANES = 8, PANEL_VECTORS = 2, REGISTERS = 16 };

typedef float vec __attribute__((vector_size(32)));
typedef int32_t vint __attribute__((vector_size(32)));
typedef vec vmask;

INLINE __m256i first_lanes(isize n) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)n), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

/* No load or store needs alignment. The `few` forms touch only the first 0 < n < LANES floats. */
INLINE vec v_set(float x) { return _mm256_set1_ps(x); }
INLINE vec v_load(const float *p) { return _mm256_loadu_ps(p); }
INLINE void v_store(float *p, vec x) { _mm256_storeu_ps(p, x); }
INLINE vec v_load_few(const float *p, isize n, vec rest) {
    return _mm256_blendv_ps(rest, _mm256_maskload_ps(p, first_lanes(n)), (vec)first_lanes(n));
}
INLINE void v_store_few(float *p, isize n, vec x) { _mm256_maskstore_ps(p, first_lanes(n), x); }

/* LANES narrow numbers, widened. */
INLINE vec v_load_float16(const void *p) { return _mm256_cvtph_ps(_mm_loadu_si128(p)); }
INLINE vec v_load_bfloat16(const void *p) {
    return (vec)_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(p)), 16);
}

/* a * b + c */
INLINE vec v_fma(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
/* Given a NaN, v_max and v_largest may or may not return it: no kernel relies on either. */
INLINE vec v_max(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE vec v_sqrt(vec x) { return _mm256_sqrt_ps(x); }
/* Comparisons with a NaN are false. */
INLINE vmask v_less(vec a, vec b) { return _mm256_cmp_ps(a, b, _CMP_LT_OQ); }
INLINE vmask v_equal(vec a, vec b) { return _mm256_cmp_ps(a, b, _CMP_EQ_OQ); }
INLINE vec v_select(vmask m, vec yes, vec no) { return _mm256_blendv_ps(no, yes, m); }

/* Reductions over the lanes. */
INLINE float v_sum(vec x) {
    __m128 four = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}
/* Stores the sums of four vectors, as four floats. */
INLINE void v_store_sums(float *p, const vec x[4]) {
    vec halves = _mm256_hadd_ps(_mm256_hadd_ps(x[0], x[1]), _mm256_hadd_ps(x[2], x[3]));
    _mm_storeu_ps(p, _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1));
}
INLINE float v_largest(vec x) {
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return two[0] > two[1] ? two[0] : two[1];
}

/* Transposes a LANES x LANES matrix in place. */
INLINE void v_transpose(vec rows[LANES]) {
    vec t[LANES];
    UNROLL for (int i = 0; i < LANES; i += 4) {
        vec low01 = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
        vec high01 = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
        vec low23 = _mm256_unpacklo_ps(rows[i + 2], rows[i + 3]);
        vec high23 = _mm256_unpackhi_ps(rows[i + 2], rows[i + 3]);
        t[i] = _mm256_shuffle_ps(low01, low23, 0x44);
        t[i + 1] = _mm256_shuffle_ps(low01, low23, 0xee);
        t[i + 2] = _mm256_shuffle_ps(high01, high23, 0x44);
        t[i + 3] = _mm256_shuffle_ps(high01, high23, 0xee);
    }
    UNROLL for (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(t[i], t[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(t[i], t[i + 4], 0x31);
    }
}

/* Integers. */
INLINE vec v_from_int(vint x) { return _mm256_cvtepi32_ps((__m256i)x); }

/* Stores 32 integers as bytes. */
INLINE void v_store_bytes(void *p, const vint x[32 / LANES]) {
    __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32((__m256i)x[0], (__m256i)x[1]),
                                       _mm256_packs_epi32((__m256i)x[2], (__m256i)x[3]));
    __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    _mm256_storeu_si256(p, _mm256_permutevar8x32_epi32(bytes, order));
}

/* Stores LANES integers in 16 bits, each four of them in the order 0, 2, 1, 3. */
INLINE void v_store_shorts(void *p, vint x) {
    __m256i y = _mm256_shuffle_epi32((__m256i)x, 0xd8);
    __m128i low = _mm256_castsi256_si128(y), high = _mm256_extracti128_si256(y, 1);
    _mm_storeu_si128(p, _mm_packs_epi32(low, high));
}

#if defined(QUAD_DOTS)
/* Adds to each lane the four products of its bytes in `a` and `b`. Those of `b` are signed, and
 * those of `a` too if SIGNED_DOTS is defined. */
INLINE vint v_dot_quads(vint sums, vint a, vint b) {
    return (vint)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)a, (__m256i)b);
}
#else
/* The sums of each two neighbouring products: of signed shorts, in 32 bits; and of unsigned with
 * signed bytes, in 16 bits, where they must fit. */
INLINE vint v_dot_shorts(vint a, vint b) { return (vint)_mm256_madd_epi16((__m256i)a, (__m256i)b); }
INLINE vint v_dot_bytes(vint a, vint b) {
    return (vint)_mm256_maddubs_epi16((__m256i)a, (__m256i)b);
}
#endif
