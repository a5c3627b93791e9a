/* Cross-entropy of logits [..., V] against targets [...], and its gradient. With smoothing s the
 * target distribution p is s / V everywhere, plus 1 - s at the target:
 *
 *     loss = -sum(p * log_softmax(logits))      dlogits = (softmax(logits) - p) * grad
 *
 * Given `grad` [...], out is dlogits; without it, out [...] is the losses. Both are 0 for a row
 * whose target is `ignore_index`. Any other target outside [0, V) makes the kernel decline. */

typedef struct {
    Array out, grad, logits, targets;
    int64_t ignore_index;
    double smoothing;
    atomic_bool *out_of_range;
} CrossEntropyArgs;

static float row_loss(const float *x, isize classes, isize target, double smoothing) {
    float peak = row_max(x, classes);
    double chosen = (double)x[target] - peak, total = 0;
    if (smoothing != 0) /* and not times 0, since a logit may be -inf */
        ROW_SUM(total, i, n, classes, (v_load_or(x + i, n, peak) - peak) * (1.0f / (float)classes));
    return (float)(log(sum_exp(NULL, x, classes, peak)) - (1 - smoothing) * chosen -
                   smoothing * total);
}

static void row_gradient(float *dx, const float *x, isize classes, isize target, double smoothing,
                         double grad) {
    double total = sum_exp(dx, x, classes, row_max(x, classes));
    double spread = smoothing / (double)classes;
    float at_target = (float)((dx[target] / total - spread - (1 - smoothing)) * grad);
    float factor = (float)(grad / total), shift = (float)(spread * grad);
    EACH_VECTOR(i, n, classes, v_store_n(dx + i, n, v_load_n(dx + i, n) * factor - shift));
    dx[target] = at_target;
}

static void cross_entropy_row(const void *args, isize row) {
    const CrossEntropyArgs *a = args;
    const float *x = row_of(&a->logits, row), *grad = a->grad.data;
    const isize classes = a->logits.cols, width = grad ? classes : 1;
    float *out = (float *)a->out.data + row * width;
    int64_t target = read_index(&a->targets, row);
    if (target == a->ignore_index)
        memset(out, 0, (size_t)width * sizeof(float));
    else if (target < 0 || target >= classes)
        atomic_store(a->out_of_range, true);
    else if (grad)
        row_gradient(out, x, classes, target, a->smoothing, grad[row]);
    else
        *out = row_loss(x, classes, target, a->smoothing);
}

static Status cross_entropy(void *args) {
    CrossEntropyArgs *a = args;
    const Array *logits = &a->logits, *targets = &a->targets;
    REQUIRE(logits->rank == targets->rank + 1 && same_axes(logits, targets, targets->rank),
            "there must be one target for each row of logits");
    REQUIRE(!a->grad.data || same_shape(&a->grad, targets), "grad must have the targets' shape");
    REQUIRE(same_shape(&a->out, a->grad.data ? logits : targets), "out has the wrong shape");
    REQUIRE(logits->cols > 0, DECLINED);
    atomic_bool out_of_range = false;
    a->out_of_range = &out_of_range;
    Status status = each_row(cross_entropy_row, a, logits->rows, logits->cols);
    return out_of_range ? DECLINED : status;
}

KERNEL(cross_entropy, CrossEntropyArgs,
       OUT(CrossEntropyArgs, out, FLOAT32, DENSE),
       MAYBE_IN(CrossEntropyArgs, grad, FLOAT32, DENSE),
       IN(CrossEntropyArgs, logits, FLOAT32, ROWS),
       IN(CrossEntropyArgs, targets, INT64, DENSE),
       INT(CrossEntropyArgs, ignore_index),
       NUMBER(CrossEntropyArgs, smoothing));

/* The same for the sum of the losses, or their `mean` over the rows that are not ignored: without
 * `grad` [], out [] is that. It declines if there is no such row, or a result is not finite. */

typedef struct {
    CrossEntropyArgs rows;
    int64_t mean;
} TotalCrossEntropyArgs;

static Status total_loss(CrossEntropyArgs *a, const Array *each, double divisor) {
    float *out = a->out.data;
    a->out = *each;
    Status status = cross_entropy(a);
    double total = 0;
    for (isize row = 0; row < size_of(each) && status == DONE; row++)
        total += ((float *)each->data)[row];
    REQUIRE(status || fabs(total) <= FLT_MAX, DECLINED);
    *out = (float)(total / divisor);
    return status;
}

static Status total_gradient(CrossEntropyArgs *a, const Array *each, double divisor) {
    for (isize row = 0; row < size_of(each); row++)
        ((float *)each->data)[row] = (float)(*(float *)a->grad.data / divisor);
    a->grad = *each;
    Status status = cross_entropy(a);
    for (isize row = 0; row < size_of(each) && status == DONE; row++)
        REQUIRE(isfinite(*row_of(&a->out, row)), DECLINED); /* a NaN fills its whole row */
    return status;
}

static Status total_cross_entropy(void *args) {
    TotalCrossEntropyArgs *total = args;
    CrossEntropyArgs *a = &total->rows;
    REQUIRE((a->grad.data ? a->grad.rank : a->out.rank) == 0, "the loss must have no axes");
    REQUIRE(a->smoothing >= 0 && a->smoothing <= 1, DECLINED);
    isize kept = 0;
    for (isize row = 0; row < size_of(&a->targets); row++)
        kept += read_index(&a->targets, row) != a->ignore_index;
    REQUIRE(kept > 0, DECLINED);
    Array each = a->targets; /* a float for each row */
    each.data = malloc((size_t)size_of(&each) * sizeof(float));
    REQUIRE(each.data, NO_MEMORY);
    const double divisor = total->mean ? (double)kept : 1;
    Status status = (a->grad.data ? total_gradient : total_loss)(a, &each, divisor);
    free(each.data);
    return status;
}

KERNEL(total_cross_entropy, TotalCrossEntropyArgs,
       OUT(TotalCrossEntropyArgs, rows.out, FLOAT32, DENSE),
       MAYBE_IN(TotalCrossEntropyArgs, rows.grad, FLOAT32, DENSE),
       IN(TotalCrossEntropyArgs, rows.logits, FLOAT32, ROWS),
       IN(TotalCrossEntropyArgs, rows.targets, INT64, DENSE),
       INT(TotalCrossEntropyArgs, rows.ignore_index),
       NUMBER(TotalCrossEntropyArgs, rows.smoothing),
       INT(TotalCrossEntropyArgs, mean));
