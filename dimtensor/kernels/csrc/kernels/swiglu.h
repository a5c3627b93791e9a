/* out = silu(gate) * up, and its gradients. It goes by rows, as gate and up are often the two
 * halves of one projection. */

typedef struct {
    Array out, gate, up;
} SwigluArgs;

static void swiglu_row(const void *args, isize row) {
    const SwigluArgs *a = args;
    const float *gate = row_of(&a->gate, row), *up = row_of(&a->up, row);
    float *out = row_of(&a->out, row);
    EACH_VECTOR(i, n, a->out.cols, {
        v_store_n(out + i, n, activate(v_load_n(gate + i, n), SILU) * v_load_n(up + i, n));
    });
}

static Status swiglu(void *args) {
    const SwigluArgs *a = args;
    REQUIRE(same_shape(&a->out, &a->gate) && same_shape(&a->up, &a->gate),
            "gate, up and out must have one shape");
    return fill_rows(swiglu_row, a, &a->out);
}

KERNEL(swiglu, SwigluArgs,
       OUT(SwigluArgs, out, FLOAT32, DENSE),
       IN(SwigluArgs, gate, FLOAT32, ROWS),
       IN(SwigluArgs, up, FLOAT32, ROWS));

typedef struct {
    Array dgate, dup, grad, gate, up;
} SwigluBackwardArgs;

static void swiglu_backward_row(const void *args, isize row) {
    const SwigluBackwardArgs *a = args;
    const float *grad = row_of(&a->grad, row), *gate = row_of(&a->gate, row);
    const float *up = row_of(&a->up, row);
    float *dgate = row_of(&a->dgate, row), *dup = row_of(&a->dup, row);
    EACH_VECTOR(i, n, a->gate.cols, {
        vec g = v_load_n(grad + i, n), x = v_load_n(gate + i, n);
        v_store_n(dgate + i, n, activation_gradient(g * v_load_n(up + i, n), x, SILU));
        v_store_n(dup + i, n, g * activate(x, SILU));
    });
}

static Status swiglu_backward(void *args) {
    const SwigluBackwardArgs *a = args;
    REQUIRE(same_shape(&a->up, &a->gate) && same_shape(&a->grad, &a->gate) &&
                same_shape(&a->dgate, &a->gate) && same_shape(&a->dup, &a->gate),
            "gate, up and the gradients must have one shape");
    return each_row(swiglu_backward_row, a, a->gate.rows, a->gate.cols);
}

KERNEL(swiglu_backward, SwigluBackwardArgs,
       OUT(SwigluBackwardArgs, dgate, FLOAT32, ROWS),
       OUT(SwigluBackwardArgs, dup, FLOAT32, ROWS),
       IN(SwigluBackwardArgs, grad, FLOAT32, ROWS),
       IN(SwigluBackwardArgs, gate, FLOAT32, ROWS),
       IN(SwigluBackwardArgs, up, FLOAT32, ROWS));
