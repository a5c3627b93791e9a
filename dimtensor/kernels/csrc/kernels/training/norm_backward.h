/* The gradients of norm.h. With y the normalised row and g = grad * weight,
 *
 *     dx = (g - mean(g) - y * mean(g * y)) * scale      (RMSNorm has no mean(g))
 *     dweight = the sum over rows of grad * y           dbias = the sum over rows of grad
 */

typedef struct {
    Array dx, dweight, dbias, grad, x, weight;
    double eps;
    int64_t centred;
} NormBackwardArgs;

INLINE vec weighted(const float *grad, const float *weight, isize i, isize n) {
    return weight ? v_load_n(grad + i, n) * v_load_n(weight + i, n) : v_load_n(grad + i, n);
}

INLINE vec normalised(const float *x, isize n, Moments m) {
    return (v_load_or(x, n, m.mean) - m.mean) * m.scale;
}

static void norm_backward_row(const NormBackwardArgs *a, isize row, float *dweight, float *dbias) {
    const isize length = a->x.cols;
    const float *x = row_of(&a->x, row), *grad = row_of(&a->grad, row), *weight = a->weight.data;
    float *dx = row_of(&a->dx, row);
    Moments m = moments_of(x, length, a->eps, a->centred);
    double sum_g = 0, sum_gy;
    if (a->centred)
        ROW_SUM(sum_g, i, n, length, weighted(grad, weight, i, n));
    ROW_SUM(sum_gy, i, n, length, weighted(grad, weight, i, n) * normalised(x + i, n, m));
    float mean_g = (float)(sum_g / (double)length), mean_gy = (float)(sum_gy / (double)length);
    EACH_VECTOR(i, n, length, {
        vec y = normalised(x + i, n, m), incoming = v_load_n(grad + i, n);
        v_store_n(dx + i, n, (weighted(grad, weight, i, n) - mean_g - y * mean_gy) * m.scale);
        v_store_n(dweight + i, n, v_fma(incoming, y, v_load_n(dweight + i, n)));
        v_store_n(dbias + i, n, incoming + v_load_n(dbias + i, n));
    });
}

static void norm_backward_chunk(const void *args, isize first, isize end, float *sums) {
    const NormBackwardArgs *a = args;
    memset(sums, 0, 2 * (size_t)a->x.cols * sizeof(float));
    for (isize row = first; row < end; row++)
        norm_backward_row(a, row, sums, sums + a->x.cols);
}

static Status norm_backward(void *args) {
    NormBackwardArgs *a = args;
    const isize length = a->x.cols;
    REQUIRE(same_shape(&a->dx, &a->x) && same_shape(&a->grad, &a->x),
            "grad and dx must have the shape of x");
    REQUIRE(absent_or_vector(&a->weight, length) && absent_or_vector(&a->dweight, length) &&
                absent_or_vector(&a->dbias, length),
            "weight, dweight and dbias must be as long as the last axis of x");
    float *const sums[] = {a->dweight.data, a->dbias.data};
    return sum_over_rows(norm_backward_chunk, a, &a->x, sums, 2);
}

KERNEL(norm_backward, NormBackwardArgs,
       OUT(NormBackwardArgs, dx, FLOAT32, ROWS),
       OUT(NormBackwardArgs, dweight, FLOAT32, DENSE),
       OUT(NormBackwardArgs, dbias, FLOAT32, DENSE),
       IN(NormBackwardArgs, grad, FLOAT32, ROWS),
       IN(NormBackwardArgs, x, FLOAT32, ROWS),
       MAYBE_IN(NormBackwardArgs, weight, FLOAT32, DENSE),
       NUMBER(NormBackwardArgs, eps),
       INT(NormBackwardArgs, centred));
