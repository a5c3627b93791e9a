/* Loops and mathematical functions over vectors, for any instruction set. A NaN stays a NaN. */

typedef uint32_t vbits __attribute__((vector_size(sizeof(vec))));

#define SIGN_BIT 0x80000000u

INLINE vec v_zero(void) { return v_set(0.0f); }
INLINE vint v_set_int(int32_t x) {
    float bits;
    memcpy(&bits, &x, sizeof bits);
    return (vint)v_set(bits);
}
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

/* 0, 1, 2 and so on. */
INLINE vec v_counting(void) {
    static const float counting[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return v_load(counting);
}

/* `x`, with `rest` in the lanes from `n` on. */
INLINE vec v_first(vec x, isize n, float rest) {
    return n >= LANES ? x : v_select(v_less(v_counting(), v_set((float)n)), x, v_set(rest));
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

/* A polynomial whose coefficients are an array, highest power first. Its even and odd powers are
 * summed apart, as a chain of dependent steps is what limits the functions below. */
#define POLYNOMIAL(x, coefficients) polynomial(x, coefficients, sizeof coefficients / sizeof(float))
INLINE vec polynomial(vec x, const float *coefficients, const int count) {
    const vec square = x * x;
    vec sums[2] = {v_set(coefficients[0]), v_set(coefficients[1])};
    UNROLL for (int i = 2; i < count; i++)
        sums[i % 2] = v_fma(sums[i % 2], square, v_set(coefficients[i]));
    return v_fma(sums[count % 2], x, sums[1 - count % 2]);
}

/* Adding this rounds to a whole n, and leaves n + 127, the exponent field of 2^n, in a float's
 * lowest bits. */
#define ROUNDER (0x1.8p23f + 127)
INLINE vec power_of_two(vec rounded) { return (vec)((vbits)rounded << 23); }

/* exp(x) for x <= 0, as 2^n * exp(r) with |r| <= ln(2) / 2. A subnormal result is 0. */
INLINE vec v_exp_negative(vec x) {
    /* Minimax, with a relative error of 1e-7. Rounding ln(2) adds 2e-7 at most. */
    static const float fit[] = {0.00829031784f, 0.0418979861f, 0.166676372f,
                                0.499991477f,   0.999999702f,  1.0f};
    const float log2_e = 1.44269504f, ln2 = 0.693147181f, underflow = -87.3f;
    vec rounded = v_fma(x, v_set(log2_e), v_set(ROUNDER));
    vec y = POLYNOMIAL(v_fma(rounded - ROUNDER, v_set(-ln2), x), fit) * power_of_two(rounded);
    return v_select(v_less(x, v_set(underflow)), v_zero(), y);
}

/* 2^x for -126 < x <= 0, by the same fit. */
INLINE vec v_exp2_bounded(vec x) {
    static const float fit[] = {0.0013264732f, 0.00967152603f, 0.0555073395f,
                                0.240222409f, 0.693147004f, 1.0f};
    vec rounded = x + ROUNDER;
    return POLYNOMIAL(x - (rounded - ROUNDER), fit) * power_of_two(rounded);
}

INLINE vec v_sigmoid(vec x) {
    vec e = v_exp_negative(-v_abs(x));
    return v_select(v_less(x, v_zero()), e, v_set(1.0f)) / (e + 1.0f);
}

/* The standard normal distribution's probability beyond t >= 0, with an absolute error of 1e-7. */
INLINE vec v_normal_tail(vec t) {
    /* Minimax for its log2 up to 5.9, from where it keeps falling. */
    static const float fit[] = {-1.364166e-06f, 2.26516549e-05f, -0.000112528141f,
                                -0.000297547725f, 0.00724711968f, -0.0526032187f,
                                -0.459180087f, -1.15110755f};
    const float negligible = 10.0f; /* the probability is 1e-23 there */
    vec tail = v_exp2_bounded(v_fma(POLYNOMIAL(t, fit), t, v_set(-1.0f)));
    return v_select(v_less(v_set(negligible), t), v_zero(), tail);
}

INLINE vec v_erf(vec x) {
    /* Minimax for erf(x) / x in x^2, near 0, where 1 - erfc would lose relative accuracy. */
    static const float fit[] = {-0.000620320439f, 0.00503217243f, -0.0267914571f,
                                0.112824552f,     -0.376125515f,  1.12837911f};
    const float near_zero = 0.875f, sqrt_two = 1.41421356f;
    vec t = v_abs(x);
    vec far = (vec)((vbits)(1.0f - 2.0f * v_normal_tail(t * sqrt_two)) | ((vbits)x & SIGN_BIT));
    return v_select(v_less(t, v_set(near_zero)), x * POLYNOMIAL(x * x, fit), far);
}

/* The standard normal distribution's cumulative probability. */
INLINE vec v_normal_cdf(vec x) {
    vec tail = v_normal_tail(v_abs(x));
    return v_select(v_less(x, v_zero()), tail, 1.0f - tail);
}
