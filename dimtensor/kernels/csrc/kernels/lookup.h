/* Reads rows of a plain table [V, D]: out[i] = table[ids[i]]. An id out of range declines it. */

typedef struct {
    Array out, table, ids;
    atomic_bool *out_of_range;
} LookupArgs;

/* The row of an id, or NULL if it has none. */
INLINE const float *row_for(const LookupArgs *a, isize i) {
    int64_t id = read_index(&a->ids, i);
    return id >= 0 && id < a->table.rows ? row_of(&a->table, id) : NULL;
}

static void lookup_row(const void *args, isize row) {
    const LookupArgs *a = args;
    const float *from = row_for(a, row), *next = row_for(a, min(row + 1, a->out.rows - 1));
    float *out = row_of(&a->out, row);
    if (!from)
        atomic_store(a->out_of_range, true);
    else
        EACH_VECTOR(i, n, a->out.cols, {
            prefetch((uintptr_t)(next ? next : from) + (uintptr_t)i * sizeof(float));
            v_store_n(out + i, n, v_load_n(from + i, n));
        });
}

static Status lookup(void *args) {
    LookupArgs *a = args;
    REQUIRE(a->table.rank == 2 && a->out.cols == a->table.cols && a->out.rank == a->ids.rank + 1 &&
                same_axes(&a->out, &a->ids, a->ids.rank),
            "out must have a row of the table for each id");
    /* The table is taken with any strides, lest it be copied whole. */
    REQUIRE(a->table.strides[1] == 1, DECLINED);
    atomic_bool out_of_range = false;
    a->out_of_range = &out_of_range;
    Status status = each_row(lookup_row, a, a->out.rows, a->out.cols);
    return out_of_range ? DECLINED : status;
}

KERNEL(lookup, LookupArgs,
       OUT(LookupArgs, out, FLOAT32, DENSE),
       IN(LookupArgs, table, FLOAT32, MATRIX),
       IN(LookupArgs, ids, INT64, DENSE));
