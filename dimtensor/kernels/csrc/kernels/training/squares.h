/* out [] = `before` [] + the sum of the squares of x: a step towards the norm of all gradients. */

typedef struct {
    Array out, x, before;
    double *partials; /* one for each piece, which are added in order */
} SquaresArgs;

static void squares_piece(const void *args, isize piece) {
    enum { TOGETHER = 4 }; /* sums, as each waits for its last addition */
    const SquaresArgs *a = args;
    const float *x = piece_of(&a->x, piece);
    isize length = piece_length(&a->x, piece);
    vec sums[TOGETHER] = {0};
    for (; length >= TOGETHER * LANES; length -= TOGETHER * LANES)
        UNROLL for (int j = 0; j < TOGETHER; j++, x += LANES)
            sums[j] += v_square(v_load(x));
    EACH_VECTOR(i, n, length, sums[0] += v_square(v_load_n(x + i, n)));
    a->partials[piece] = v_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

static Status squares(void *args) {
    SquaresArgs *a = args;
    REQUIRE(a->out.rank == 0 && a->before.rank == 0, "out and before must have no axes");
    const isize pieces = ceil_div(size_of(&a->x), FLOATS_PER_TASK);
    a->partials = malloc((size_t)max(pieces, 1) * sizeof(double));
    REQUIRE(a->partials, NO_MEMORY);
    Status status = each_piece(squares_piece, a, &a->x);
    double total = a->before.data ? *(float *)a->before.data : 0;
    for (isize piece = 0; piece < pieces && status == DONE; piece++)
        total += a->partials[piece];
    free(a->partials);
    *(float *)a->out.data = total > FLT_MAX ? INFINITY : (float)total;
    return status;
}

KERNEL(squares, SquaresArgs,
       OUT(SquaresArgs, out, FLOAT32, DENSE),
       IN(SquaresArgs, x, FLOAT32, DENSE),
       MAYBE_IN(SquaresArgs, before, FLOAT32, DENSE));
