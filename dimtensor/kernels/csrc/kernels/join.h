/* Two or three arrays side by side, along their last axis: the gradient of a split into queries,
 * keys and values. */

enum { JOINED = 3 };

typedef struct {
    Array out, parts[JOINED];
} JoinArgs;

static void join_row(const void *args, isize row) {
    const JoinArgs *a = args;
    float *out = row_of(&a->out, row);
    for (const Array *part = a->parts; part < a->parts + JOINED && part->data; out += part++->cols)
        EACH_VECTOR(i, n, part->cols, v_store_n(out + i, n, v_load_n(row_of(part, row) + i, n)));
}

static Status join(void *args) {
    const JoinArgs *a = args;
    isize cols = 0;
    for (const Array *part = a->parts; part < a->parts + JOINED && part->data; cols += part++->cols)
        REQUIRE(part->rank == a->out.rank && same_axes(part, &a->out, part->rank - 1),
                "the parts must have the leading axes of out");
    REQUIRE(cols == a->out.cols, "out must be as wide as the parts together");
    return fill_rows(join_row, a, &a->out);
}

KERNEL(join, JoinArgs,
       OUT(JoinArgs, out, FLOAT32, DENSE),
       IN(JoinArgs, parts[0], FLOAT32, ROWS),
       IN(JoinArgs, parts[1], FLOAT32, ROWS),
       MAYBE_IN(JoinArgs, parts[2], FLOAT32, ROWS));
