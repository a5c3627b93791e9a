/* Runs a function of one row over all the rows of an array, on the pool. */

enum {
    FLOATS_PER_TASK = 4096,
    CYCLES_PER_FLOAT = 1, /* about right for every kernel that streams through rows */
};

typedef void RowFunction(const void *args, isize row);

typedef struct {
    RowFunction *function;
    const void *args;
    isize rows, cols, rows_per_task;
    const Array *filled; /* an output that the rows fill from end to end, or NULL */
} RowJob;

static void row_task(const void *context, isize index, void *scratch) {
    (void)scratch;
    const RowJob *job = context;
    isize first = index * job->rows_per_task, end = min(first + job->rows_per_task, job->rows);
    if (job->filled)
        reclaim(job->filled, first * job->cols,
                min(end * job->cols, size_of(job->filled)) - first * job->cols);
    for (isize row = first; row < end; row++)
        job->function(job->args, row);
}

static Status run_rows(RowFunction *function, const void *args, isize rows, isize cols,
                       const Array *filled) {
    if (cols == 0)
        return DONE;
    RowJob job = {function, args, rows, cols, ceil_div(FLOATS_PER_TASK, cols), filled};
    double cycles = (double)rows * (double)cols * CYCLES_PER_FLOAT;
    return pool_run(row_task, &job, ceil_div(rows, job.rows_per_task), cycles, 0);
}

static Status each_row(RowFunction *function, const void *args, isize rows, isize cols) {
    return run_rows(function, args, rows, cols, NULL);
}

/* For a function that writes every float of its row of `out`, a DENSE array, and reads none. */
static Status fill_rows(RowFunction *function, const void *args, const Array *out) {
    return run_rows(function, args, out->rows, out->cols, out);
}

/* An elementwise kernel treats a DENSE array as rows of FLOATS_PER_TASK, the last one shorter. */
static Status run_pieces(RowFunction *function, const void *args, isize size, const Array *filled) {
    isize pieces = ceil_div(size, FLOATS_PER_TASK);
    return run_rows(function, args, pieces, min(size, FLOATS_PER_TASK), filled);
}
static Status each_piece(RowFunction *function, const void *args, const Array *array) {
    return run_pieces(function, args, size_of(array), NULL);
}
static Status fill_pieces(RowFunction *function, const void *args, const Array *out) {
    return run_pieces(function, args, size_of(out), out);
}
INLINE float *piece_of(const Array *array, isize i) {
    return (float *)array->data + i * FLOATS_PER_TASK;
}
INLINE isize piece_length(const Array *array, isize i) {
    return min(FLOATS_PER_TASK, size_of(array) - i * FLOATS_PER_TASK);
}

INLINE void prefetch_floats(const float *p, isize length) {
    for (isize i = 0; i < length; i += CACHE_LINE / sizeof(float))
        prefetch((uintptr_t)(p + i));
}

/* An index is read once and checked where it is used, as another thread may be writing to it. */
INLINE int64_t read_index(const Array *indices, isize i) {
    return ((const volatile int64_t *)indices->data)[i];
}

/* Sums along a row are taken in blocks, whose totals add up in double precision: one float32
 * accumulator loses digits over a vocabulary's length. */
enum { SUM_BLOCK = 1024, SUMS = 4 /* side by side, so that no step waits for the last */ };

#define ROW_SUM(total, i, n, length, term)                                                \
    do {                                                                                  \
        total = 0;                                                                        \
        for (isize start_ = 0; start_ < (length); start_ += SUM_BLOCK) {                  \
            const isize end_ = min(start_ + SUM_BLOCK, length);                           \
            vec sums_[SUMS] = {0};                                                        \
            isize next_ = start_;                                                         \
            for (; next_ + SUMS * LANES <= end_; next_ += SUMS * LANES)                   \
                UNROLL for (int j_ = 0; j_ < SUMS; j_++) {                                \
                    const isize i = next_ + j_ * LANES, n = LANES;                        \
                    sums_[j_] += (term);                                                  \
                }                                                                         \
            EACH_VECTOR(at_, n, end_ - next_,                                             \
                        const isize i = next_ + at_; sums_[0] += (term));                 \
            total += v_sum((sums_[0] + sums_[1]) + (sums_[2] + sums_[3]));                \
        }                                                                                 \
    } while (0)
