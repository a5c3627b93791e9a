/* The gradients of norm.h. With y the normalised row and g = grad * weight,
 *
 *     dx = (g - mean(g) - y * mean(g * y)) * scale      (RMSNorm has no mean(g))
 *     dweight = the sum over rows of grad * y           dbias = the sum over rows of grad
 *
 * Each chunk of rows adds up its own `partials`, [chunks][2][D]. The chunks depend on the shape
 * alone and are added in order, so the result does not depend on the threads. A chunk's rows
 * are limited, and the chunks are added in groups, as a long float32 sum loses digits. */

enum { GROUP_CHUNKS = 64, MIN_CHUNK_ROWS = 32, MAX_CHUNK_ROWS = 512 };

typedef struct {
    Array dx, dweight, dbias, grad, x, weight;
    double eps;
    int64_t centred;
    isize chunk_rows;
    float *partials;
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

static void norm_backward_chunk(const void *args, isize chunk) {
    const NormBackwardArgs *a = args;
    float *dweight = a->partials + chunk * 2 * a->x.cols, *dbias = dweight + a->x.cols;
    memset(dweight, 0, 2 * (size_t)a->x.cols * sizeof(float));
    isize first = chunk * a->chunk_rows, end = min(first + a->chunk_rows, a->x.rows);
    for (isize row = first; row < end; row++)
        norm_backward_row(a, row, dweight, dbias);
}

static void add_partials(float *out, const float *partials, isize chunks, isize length) {
    EACH_VECTOR(i, n, length, {
        vec sum = v_zero();
        for (isize first = 0; first < chunks; first += GROUP_CHUNKS) {
            vec group = v_zero();
            for (isize chunk = first; chunk < min(first + GROUP_CHUNKS, chunks); chunk++)
                group += v_load_n(partials + chunk * 2 * length + i, n);
            sum += group;
        }
        v_store_n(out + i, n, sum);
    });
}

static Status norm_backward(void *args) {
    NormBackwardArgs *a = args;
    const isize length = a->x.cols;
    REQUIRE(same_shape(&a->dx, &a->x) && same_shape(&a->grad, &a->x),
            "grad and dx must have the shape of x");
    REQUIRE(absent_or_vector(&a->weight, length) && absent_or_vector(&a->dweight, length) &&
                absent_or_vector(&a->dbias, length),
            "weight, dweight and dbias must be as long as the last axis of x");
    if (length == 0)
        return DONE;
    a->chunk_rows = min(max(MIN_CHUNK_ROWS, ceil_div(a->x.rows, GROUP_CHUNKS)), MAX_CHUNK_ROWS);
    isize chunks = ceil_div(a->x.rows, a->chunk_rows);
    a->partials = malloc((size_t)max(chunks, 1) * 2 * (size_t)length * sizeof(float));
    REQUIRE(a->partials, NO_MEMORY);
    Status status = each_row(norm_backward_chunk, a, chunks, a->chunk_rows * length);
    if (status == DONE) {
        add_partials(a->dweight.data, a->partials, chunks, length);
        add_partials(a->dbias.data, a->partials + length, chunks, length);
    }
    free(a->partials);
    return status;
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
