/* out = a + b, for arrays of one shape: the sum of a residual stream, or of two gradients. */

enum { SHARED_ADD_FLOATS = 1 << 15 }; /* fewer are added sooner than a worker wakes */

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
    if (size_of(&sum->out) >= SHARED_ADD_FLOATS)
        return fill_pieces(add_piece, sum, &sum->out);
    reclaim(&sum->out, 0, size_of(&sum->out));
    for (isize piece = 0; piece * FLOATS_PER_TASK < size_of(&sum->out); piece++)
        add_piece(sum, piece);
    return DONE;
}

KERNEL(add, AddArgs,
       OUT(AddArgs, out, FLOAT32, DENSE),
       IN(AddArgs, a, FLOAT32, DENSE),
       IN(AddArgs, b, FLOAT32, DENSE));
