/* out = a + b, for arrays of one shape: the sum of a residual stream, or of two gradients. */

typedef struct {
    Array out, a, b;
} AddArgs;

static void add_piece(const void *args, isize piece) {
    const AddArgs *sum = args;
    const float *a = piece_of(&sum->a, piece), *b = piece_of(&sum->b, piece);
    float *out = piece_of(&sum->out, piece);
    EACH_VECTOR(i, n, piece_length(&sum->out, piece),
                v_store_n(out + i, n, v_load_n(a + i, n) + v_load_n(b + i, n)));
}

static Status add(void *args) {
    const AddArgs *sum = args;
    REQUIRE(same_shape(&sum->out, &sum->a) && same_shape(&sum->b, &sum->a),
            "a, b and out must have one shape");
    return each_piece(add_piece, sum, &sum->out);
}

KERNEL(add, AddArgs,
       OUT(AddArgs, out, FLOAT32, DENSE),
       IN(AddArgs, a, FLOAT32, DENSE),
       IN(AddArgs, b, FLOAT32, DENSE));
