/* out = a + b, for arrays of one shape: the sum of a residual stream, or of two gradients.
 *
 * It stands in for NumPy's, and so declines where that would differ: operands that are not dense,
 * whose order NumPy keeps in the result, and sums that NumPy warns of. */

enum { SHARED_ADD_FLOATS = 1 << 15 }; /* fewer are added sooner than a worker wakes */
enum { WARNED_OF = FE_OVERFLOW | FE_INVALID };

typedef struct {
    Array out, a, b;
    atomic_bool *warns;
} AddArgs;

static bool is_dense(const Array *array) {
    isize stride = 1;
    for (int axis = array->rank - 1; axis >= 0; stride *= array->shape[axis--])
        if (array->shape[axis] > 1 && array->strides[axis] != stride)
            return size_of(array) == 0;
    return true;
}

static void add_piece(const void *args, isize piece) {
    const AddArgs *sum = args;
    const float *a = piece_of(&sum->a, piece), *b = piece_of(&sum->b, piece);
    float *out = piece_of(&sum->out, piece);
    if (fetestexcept(WARNED_OF)) /* testing is quick, and clearing is not */
        feclearexcept(WARNED_OF);
    EACH_VECTOR(i, n, piece_length(&sum->out, piece),
                v_store_n(out + i, n, v_load_n(a + i, n) + v_load_n(b + i, n)));
    if (fetestexcept(WARNED_OF))
        atomic_store(sum->warns, true);
}

static Status add(void *args) {
    AddArgs *sum = args;
    REQUIRE(same_shape(&sum->out, &sum->a) && same_shape(&sum->b, &sum->a),
            "a, b and out must have one shape");
    REQUIRE(is_dense(&sum->a) && is_dense(&sum->b), DECLINED);
    atomic_bool warns = false;
    sum->warns = &warns;
    Status status = DONE;
    if (size_of(&sum->out) >= SHARED_ADD_FLOATS) {
        status = fill_pieces(add_piece, sum, &sum->out);
    } else {
        reclaim(&sum->out, 0, size_of(&sum->out));
        for (isize piece = 0; piece * FLOATS_PER_TASK < size_of(&sum->out); piece++)
            add_piece(sum, piece);
    }
    return warns ? DECLINED : status;
}

KERNEL(add, AddArgs,
       OUT(AddArgs, out, FLOAT32, DENSE),
       IN(AddArgs, a, FLOAT32, STRIDED),
       IN(AddArgs, b, FLOAT32, STRIDED));
