/* Rotary positions, as in Llama: feature i turns with feature i + D / 2.
 *
 *     x, out [..., S, D]    cos, sin [..., S, D / 2], whose leading axes broadcast as in NumPy */

enum { POSITIONS_PER_RUN = 32 }; /* a run's address is worked out once */

typedef struct {
    Array out, x, cos, sin;
    isize runs; /* in one sequence */
} RotaryArgs;

INLINE Matrix sequence_of(const RotaryArgs *a, const Array *array, isize sequence) {
    int axes = array->rank - 2;
    return (Matrix){(float *)array->data + offset_of(array, a->x.shape, axes, sequence),
                    array->strides[axes], 1};
}

static void rotary_run(const void *args, isize run) {
    const RotaryArgs *a = args;
    const isize sequence = run / a->runs, first = run % a->runs * POSITIONS_PER_RUN;
    const isize end = min(first + POSITIONS_PER_RUN, a->x.shape[a->x.rank - 2]), half = a->cos.cols;
    Matrix xs = sequence_of(a, &a->x, sequence), outs = sequence_of(a, &a->out, sequence);
    Matrix cosines = sequence_of(a, &a->cos, sequence), sines = sequence_of(a, &a->sin, sequence);
    for (isize s = first; s < end; s++) {
        const float *x = row_at(xs, s), *cosine = row_at(cosines, s), *sine = row_at(sines, s);
        float *out = (float *)row_at(outs, s);
        EACH_VECTOR(i, n, half, {
            vec re = v_load_n(x + i, n), im = v_load_n(x + half + i, n);
            vec c = v_load_n(cosine + i, n), t = v_load_n(sine + i, n);
            v_store_n(out + i, n, re * c - im * t);
            v_store_n(out + half + i, n, im * c + re * t);
        });
    }
}

static Status rotary(void *args) {
    RotaryArgs *a = args;
    const int rank = a->x.rank;
    REQUIRE(rank >= 2 && same_shape(&a->out, &a->x), "x and out must be [..., S, D]");
    REQUIRE(same_shape(&a->cos, &a->sin) && a->x.cols % 2 == 0 && a->cos.cols == a->x.cols / 2,
            "cos and sin must have one shape, half as wide as x");
    raise_rank(&a->cos, rank);
    raise_rank(&a->sin, rank);
    isize shape[MAX_RANK];
    memcpy(shape, a->x.shape, (size_t)rank * sizeof(isize));
    shape[rank - 1] = a->cos.cols;
    REQUIRE(stretches_to(&a->cos, rank, shape), "cos and sin must broadcast to x");
    if (size_of(&a->x) == 0)
        return DONE;
    isize length = shape[rank - 2];
    a->runs = ceil_div(length, POSITIONS_PER_RUN);
    return each_row(rotary_run, a, a->x.rows / length * a->runs,
                    min(length, POSITIONS_PER_RUN) * a->x.cols);
}

KERNEL(rotary, RotaryArgs,
       OUT(RotaryArgs, out, FLOAT32, VECTORS),
       IN(RotaryArgs, x, FLOAT32, VECTORS),
       IN(RotaryArgs, cos, FLOAT32, VECTORS),
       IN(RotaryArgs, sin, FLOAT32, VECTORS));
