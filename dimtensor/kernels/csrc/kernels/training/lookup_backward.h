/* The gradient of lookup.h: out [V, D] is, for each id, the sum of the rows of grad [..., D] that
 * have it in ids [...]. Those of the id `skipped` are left out. An id out of range declines it.
 *
 * The rows of each id are first linked into a list, and a task then fills some rows of `out`. */

enum { NO_ROW = -1, CHAIN_ROWS = 128 }; /* longer sums go on in double precision */

typedef struct {
    Array out, grad, ids;
    int64_t skipped;
    isize ids_per_task;
    isize *first_row, *next_row; /* [V], and one for each row of grad */
} LookupBackwardArgs;

/* Sets `sum` to that of a few rows from `row` on, and returns the one that follows them. */
static isize sum_chain(const LookupBackwardArgs *a, float *sum, isize row) {
    memset(sum, 0, (size_t)a->out.cols * sizeof(float));
    for (int count = 0; count < CHAIN_ROWS && row != NO_ROW; count++, row = a->next_row[row]) {
        const float *grad = row_of(&a->grad, row);
        EACH_VECTOR(i, n, a->out.cols,
                    v_store_n(sum + i, n, v_load_n(sum + i, n) + v_load_n(grad + i, n)));
    }
    return row;
}

static void lookup_backward_task(const void *args, isize task, void *scratch) {
    const LookupBackwardArgs *a = args;
    const isize first = task * a->ids_per_task, end = min(first + a->ids_per_task, a->out.rows);
    double *totals = scratch;
    for (isize id = first; id < end; id++) {
        float *sum = row_of(&a->out, id);
        isize row = sum_chain(a, sum, a->first_row[id]);
        if (row == NO_ROW)
            continue;
        for (isize i = 0; i < a->out.cols; i++)
            totals[i] = sum[i];
        while (row != NO_ROW) {
            row = sum_chain(a, sum, row);
            for (isize i = 0; i < a->out.cols; i++)
                totals[i] += sum[i];
        }
        for (isize i = 0; i < a->out.cols; i++)
            sum[i] = (float)totals[i];
    }
}

static Status link_rows(LookupBackwardArgs *a) {
    for (isize id = 0; id < a->out.rows; id++)
        a->first_row[id] = NO_ROW;
    for (isize row = a->grad.rows - 1; row >= 0; row--) {
        const int64_t id = read_index(&a->ids, row);
        REQUIRE(id >= 0 && id < a->out.rows, DECLINED);
        a->next_row[row] = a->first_row[id];
        if (id != a->skipped)
            a->first_row[id] = row;
    }
    return DONE;
}

static Status lookup_backward(void *args) {
    LookupBackwardArgs *a = args;
    REQUIRE(a->out.rank == 2 && a->grad.cols == a->out.cols && a->grad.rank == a->ids.rank + 1 &&
                same_axes(&a->grad, &a->ids, a->ids.rank),
            "grad must have a row of the table for each id");
    REQUIRE(size_of(&a->out) > 0, DECLINED);
    a->first_row = malloc((size_t)(a->out.rows + a->grad.rows) * sizeof(isize));
    REQUIRE(a->first_row, NO_MEMORY);
    a->next_row = a->first_row + a->out.rows;
    a->ids_per_task = ceil_div(FLOATS_PER_TASK, a->out.cols);
    const isize tasks = ceil_div(a->out.rows, a->ids_per_task);
    const double cycles = (double)(size_of(&a->out) + size_of(&a->grad)) * CYCLES_PER_FLOAT;
    Status status = link_rows(a);
    if (status == DONE)
        status = pool_run(lookup_backward_task, a, tasks, cycles,
                          (size_t)a->out.cols * sizeof(double));
    free(a->first_row);
    return status;
}

KERNEL(lookup_backward, LookupBackwardArgs,
       OUT(LookupBackwardArgs, out, FLOAT32, DENSE),
       IN(LookupBackwardArgs, grad, FLOAT32, ROWS),
       IN(LookupBackwardArgs, ids, INT64, DENSE),
       INT(LookupBackwardArgs, skipped));
