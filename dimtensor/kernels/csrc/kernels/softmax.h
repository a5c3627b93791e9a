/* Softmax over the last axis. A row that holds NaN or +inf, or only -inf, is all NaN. */

typedef struct {
    Array out, x;
} SoftmaxArgs;

INLINE float row_max(const float *x, isize length) {
    vec peak = v_set(-INFINITY);
    EACH_VECTOR(i, n, length, peak = v_max(peak, v_load_or(x + i, n, -INFINITY)));
    return v_largest(peak);
}

INLINE vec store_exp(float *out, const float *x, isize n, float shift) {
    vec e = v_exp_negative(v_load_or(x, n, -INFINITY) - shift);
    if (out)
        v_store_n(out, n, e);
    return e;
}

/* The sum of exp(x - shift), whose terms go to `out` unless it is NULL. */
INLINE double sum_exp(float *out, const float *x, isize length, float shift) {
    double total;
    ROW_SUM(total, i, n, length, store_exp(out ? out + i : NULL, x + i, n, shift));
    return total;
}

INLINE void scale_floats(float *out, const float *x, isize length, float factor) {
    EACH_VECTOR(i, n, length, v_store_n(out + i, n, v_load_n(x + i, n) * factor));
}

static void softmax_row(const void *args, isize row) {
    const SoftmaxArgs *a = args;
    const float *x = row_of(&a->x, row);
    float *out = row_of(&a->out, row);
    double total = sum_exp(out, x, a->x.cols, row_max(x, a->x.cols));
    scale_floats(out, out, a->x.cols, (float)(1 / total));
}

static Status softmax(void *args) {
    const SoftmaxArgs *a = args;
    REQUIRE(same_shape(&a->out, &a->x), "out must have the shape of x");
    return each_row(softmax_row, a, a->x.rows, a->x.cols);
}

KERNEL(softmax, SoftmaxArgs,
       OUT(SoftmaxArgs, out, FLOAT32, ROWS),
       IN(SoftmaxArgs, x, FLOAT32, ROWS));
