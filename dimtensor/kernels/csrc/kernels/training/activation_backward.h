/* dx = grad * f'(x), for the functions of activation.h. */

typedef struct {
    Array dx, grad, x;
    int64_t kind;
} ActivationBackwardArgs;

/* The slope of x * sigmoid(z), given x * dz/dx, which may overflow where the sigmoid is flat. */
INLINE vec gated_slope(vec z, vec x_dz) {
    vec s = v_sigmoid(z), bell = s * (1.0f - s);
    return v_select(v_equal(bell, v_zero()), s, v_fma(bell, x_dz, s));
}

INLINE vec activation_gradient(vec grad, vec x, const Activation kind) {
    const float normal_peak = 0.398942280f, erf_peak = 1.12837917f; /* the slopes of cdf and erf */
    vec square = x * x;
    switch (kind) {
    case GELU:
        return grad * v_fma(x * normal_peak, v_exp_negative(square * -0.5f), v_normal_cdf(x));
    case GELU_TANH:
        return grad * gated_slope(x * (square * GELU_CUBIC + GELU_LINEAR),
                                  x * (square * (3 * GELU_CUBIC) + GELU_LINEAR));
    case RELU:
        return v_select(v_less(v_zero(), x), grad, v_zero());
    case SILU:
        return grad * gated_slope(x, x);
    case ERF:
        return grad * erf_peak * v_exp_negative(-square);
    default:
        return grad;
    }
}

INLINE void activation_gradients(float *dx, const float *grad, const float *x, isize length,
                                 const Activation kind) {
    EACH_VECTOR(i, n, length, {
        v_store_n(dx + i, n, activation_gradient(v_load_n(grad + i, n), v_load_n(x + i, n), kind));
    });
}

static void activation_backward_piece(const void *args, isize piece) {
    const ActivationBackwardArgs *a = args;
    WITH_ACTIVATION(a->kind, activation_gradients, piece_of(&a->dx, piece),
                    piece_of(&a->grad, piece), piece_of(&a->x, piece), piece_length(&a->x, piece))
}

static Status activation_backward(void *args) {
    const ActivationBackwardArgs *a = args;
    REQUIRE(same_shape(&a->dx, &a->x) && same_shape(&a->grad, &a->x),
            "the gradients must have the shape of x");
    REQUIRE(is_activation(a->kind), "unknown activation");
    return each_piece(activation_backward_piece, a, &a->x);
}

KERNEL(activation_backward, ActivationBackwardArgs,
       OUT(ActivationBackwardArgs, dx, FLOAT32, DENSE),
       IN(ActivationBackwardArgs, grad, FLOAT32, DENSE),
       IN(ActivationBackwardArgs, x, FLOAT32, DENSE),
       INT(ActivationBackwardArgs, kind));
