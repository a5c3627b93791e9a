/* out = f(x), element by element. The linear layer's epilogue uses the same functions. */

typedef enum { IDENTITY, GELU, GELU_TANH, RELU, SILU, ERF, ACTIVATIONS } Activation;

/* The tanh form of GELU is x * sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x^2)). */
#define GELU_LINEAR 1.59576912f /* 2 * sqrt(2 / pi) */
#define GELU_CUBIC (GELU_LINEAR * 0.044715f)

INLINE vec activate(vec x, const Activation kind) {
    switch (kind) {
    case GELU:
        return x * v_normal_cdf(x);
    case GELU_TANH:
        return x * v_sigmoid(x * v_fma(x * x, v_set(GELU_CUBIC), v_set(GELU_LINEAR)));
    case RELU:
        return v_select(v_less(x, v_zero()), v_zero(), x);
    case SILU:
        return x * v_sigmoid(x);
    case ERF:
        return v_erf(x);
    default:
        return x;
    }
}

/* Calls an INLINE function with the activation as a last argument that is a constant. */
#define WITH_ACTIVATION(kind, function, ...)                     \
    switch (kind) {                                              \
    case GELU: function(__VA_ARGS__, GELU); break;               \
    case GELU_TANH: function(__VA_ARGS__, GELU_TANH); break;     \
    case RELU: function(__VA_ARGS__, RELU); break;               \
    case SILU: function(__VA_ARGS__, SILU); break;               \
    case ERF: function(__VA_ARGS__, ERF); break;                 \
    default: function(__VA_ARGS__, IDENTITY);                    \
    }

INLINE bool is_activation(int64_t kind) { return kind >= 0 && kind < ACTIVATIONS; }

typedef struct {
    Array out, x;
    int64_t kind;
} ActivationArgs;

/* Several vectors are loaded before any is stored. Else, where `out` lies just after `x` within a
 * page, each load waits for the last store, and so for the whole of its polynomial. */
INLINE void activate_floats(float *out, const float *x, isize length, const Activation kind) {
    enum { TOGETHER = 4 };
    for (; length >= TOGETHER * LANES; length -= TOGETHER * LANES) {
        vec y[TOGETHER];
        UNROLL for (int j = 0; j < TOGETHER; j++, x += LANES)
            y[j] = activate(v_load(x), kind);
        UNROLL for (int j = 0; j < TOGETHER; j++, out += LANES)
            v_store(out, y[j]);
    }
    EACH_VECTOR(i, n, length, v_store_n(out + i, n, activate(v_load_n(x + i, n), kind)));
}

static void activation_piece(const void *args, isize piece) {
    const ActivationArgs *a = args;
    WITH_ACTIVATION(a->kind, activate_floats, piece_of(&a->out, piece), piece_of(&a->x, piece),
                    piece_length(&a->x, piece))
}

static Status activation(void *args) {
    const ActivationArgs *a = args;
    REQUIRE(same_shape(&a->out, &a->x), "out must have the shape of x");
    REQUIRE(is_activation(a->kind), "unknown activation");
    return fill_pieces(activation_piece, a, &a->out);
}

KERNEL(activation, ActivationArgs,
       OUT(ActivationArgs, out, FLOAT32, DENSE),
       IN(ActivationArgs, x, FLOAT32, DENSE),
       INT(ActivationArgs, kind));
