/* Loops and mathematical functions over vectors, for any instruction set. A NaN stays a NaN. */

typedef uint32_t vbits __attribute__((vector_size(sizeof(vec))));
typedef int32_t vint __attribute__((vector_size(sizeof(vec))));

#define SIGN_BIT 0x80000000u

INLINE vec v_zero(void) { return v_set(0.0f); }
INLINE vec v_abs(vec x) { return (vec)((vbits)x & ~SIGN_BIT); }

/* Up to LANES floats; the lanes from `n` on are `rest` when loaded, and left alone when stored. */
INLINE vec v_load_or(const float *p, isize n, float rest) {
    return n >= LANES ? v_load(p) : v_load_few(p, n, v_set(rest));
}
INLINE vec v_load_n(const float *p, isize n) { return v_load_or(p, n, 0.0f); }
INLINE void v_store_n(float *p, isize n, vec x) {
    if (n >= LANES)
        v_store(p, x);
    else
        v_store_few(p, n, x);
}

/* Runs its body for each vector of a row: `i` is where it starts and `n` how many floats it has.
 * The body is compiled twice, so that all but the last vector run without masks. */
#define EACH_VECTOR(i, n, length, ...)           \
    do {                                         \
        const isize length_ = (length);          \
        isize i = 0;                             \
        for (; i + LANES <= length_; i += LANES) { \
            const isize n = LANES;               \
            __VA_ARGS__;                         \
        }                                        \
        if (i < length_) {                       \
            const isize n = length_ - i;         \
            __VA_ARGS__;                         \
        }                                        \
    } while (0)

/* A polynomial whose coefficients are an array, highest power first. */
#define POLYNOMIAL(x, coefficients) horner(x, coefficients, sizeof coefficients / sizeof(float))
INLINE vec horner(vec x, const float *coefficients, const int count) {
    vec y = v_set(coefficients[0]);
    UNROLL for (int i = 1; i < count; i++)
        y = v_fma(y, x, v_set(coefficients[i]));
    return y;
}

/* exp(x) for x <= 0, as 2^n * exp(r) with |r| <= ln(2) / 2. A subnormal result is 0. */
INLINE vec v_exp_negative(vec x) {
    /* Minimax for (exp(r) - 1) / r; exp's relative error is 1e-7. */
    static const float fit[] = {0.00829031784f, 0.0418979861f, 0.166676372f, 0.499991477f,
                                0.999999702f};
    const float log2_e = 1.44269504f, ln2_high = 0.693359375f, ln2_low = -2.12194440e-4f;
    const float underflow = -87.3f;
    /* Adding this leaves n + 127, the exponent field of 2^n, in a float's lowest bits. */
    const float rounder = 0x1.8p23f + 127;
    vec shifted = v_fma(x, v_set(log2_e), v_set(rounder));
    vec n = shifted - rounder;
    vec r = v_fma(n, v_set(-ln2_low), v_fma(n, v_set(-ln2_high), x));
    vec power = (vec)((vbits)shifted << 23);
    vec y = v_fma(POLYNOMIAL(r, fit), r, v_set(1.0f)) * power;
    return v_select(v_less(x, v_set(underflow)), v_zero(), y);
}

INLINE vec v_sigmoid(vec x) {
    vec e = v_exp_negative(-v_abs(x));
    return v_select(v_less(x, v_zero()), e, v_set(1.0f)) / (e + 1.0f);
}

/* erfc(t) for t >= 0, with an absolute error of 1e-7. */
INLINE vec v_erfc_positive(vec t) {
    /* Minimax for log(erfc(t)) / t up to 4.2, from where it keeps falling. */
    static const float fit[] = {-1.51290851e-05f, 0.000177635753f, -0.000623988512f,
                                -0.00116669433f,  0.0200932827f,   -0.103129469f,
                                -0.636558771f,    -1.12838256f};
    return v_exp_negative(t * POLYNOMIAL(t, fit));
}

INLINE vec v_erf(vec x) {
    /* Minimax for erf(x) / x in x^2, near 0, where 1 - erfc would lose relative accuracy. */
    static const float fit[] = {-0.000620320439f, 0.00503217243f, -0.0267914571f,
                                0.112824552f,     -0.376125515f,  1.12837911f};
    const float near_zero = 0.875f;
    vec t = v_abs(x);
    vec far = (vec)((vbits)(1.0f - v_erfc_positive(t)) | ((vbits)x & SIGN_BIT));
    return v_select(v_less(t, v_set(near_zero)), x * POLYNOMIAL(x * x, fit), far);
}

/* The standard normal distribution's cumulative probability. */
INLINE vec v_normal_cdf(vec x) {
    const float sqrt_half = 0.707106781f;
    vec tail = v_erfc_positive(v_abs(x) * sqrt_half) * 0.5f;
    return v_select(v_less(x, v_zero()), tail, 1.0f - tail);
}
