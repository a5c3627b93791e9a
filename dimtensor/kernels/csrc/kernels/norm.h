/* LayerNorm (`centred`) and RMSNorm over the last axis:
 *
 *     out = (x - mean) / sqrt(mean((x - mean)^2) + eps) * weight + bias
 *
 * where RMSNorm takes the mean as 0. x and out are [..., D]; weight and bias are [D], or absent. */

typedef struct {
    Array out, x, weight, bias;
    double eps;
    int64_t centred;
} NormArgs;

typedef struct {
    float mean, scale; /* the normalised row is (x - mean) * scale */
} Moments;

/* For a row whose sums overflow float32. */
static Moments moments_in_double(const float *x, isize length, double eps, bool centred) {
    double mean = 0, squares = 0;
    for (isize i = 0; centred && i < length; i++)
        mean += x[i];
    mean /= (double)length;
    for (isize i = 0; i < length; i++)
        squares += (x[i] - mean) * (x[i] - mean);
    return (Moments){(float)mean, (float)(1 / sqrt(squares / (double)length + eps))};
}

INLINE vec v_square(vec x) { return x * x; }

INLINE Moments moments_of(const float *x, isize length, double eps, bool centred) {
    float mean = 0;
    double total;
    if (centred) { /* summing differences from x[0] makes the mean of a constant row exact */
        float origin = x[0];
        ROW_SUM(total, i, n, length, v_load_or(x + i, n, origin) - origin);
        mean = (float)(origin + total / (double)length);
    }
    ROW_SUM(total, i, n, length, v_square(v_load_or(x + i, n, mean) - mean));
    if (!isfinite(total))
        return moments_in_double(x, length, eps, centred);
    return (Moments){mean, (float)(1 / sqrt(total / (double)length + eps))};
}

static void norm_row(const void *args, isize row) {
    const NormArgs *a = args;
    const float *x = row_of(&a->x, row), *weight = a->weight.data, *bias = a->bias.data;
    float *out = row_of(&a->out, row);
    Moments m = moments_of(x, a->x.cols, a->eps, a->centred);
    EACH_VECTOR(i, n, a->x.cols, {
        vec y = (v_load_n(x + i, n) - m.mean) * m.scale;
        if (weight)
            y *= v_load_n(weight + i, n);
        if (bias)
            y += v_load_n(bias + i, n);
        v_store_n(out + i, n, y);
    });
}

static Status norm(void *args) {
    const NormArgs *a = args;
    REQUIRE(same_shape(&a->out, &a->x), "out must have the shape of x");
    REQUIRE(absent_or_vector(&a->weight, a->x.cols) && absent_or_vector(&a->bias, a->x.cols),
            "weight and bias must be as long as the last axis of x");
    return fill_rows(norm_row, a, &a->out);
}

KERNEL(norm, NormArgs,
       OUT(NormArgs, out, FLOAT32, DENSE),
       IN(NormArgs, x, FLOAT32, ROWS),
       MAYBE_IN(NormArgs, weight, FLOAT32, DENSE),
       MAYBE_IN(NormArgs, bias, FLOAT32, DENSE),
       NUMBER(NormArgs, eps),
       INT(NormArgs, centred));
