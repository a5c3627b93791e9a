/* Sums over the rows of a matrix, as the gradient of a bias is: out [D] from x [..., D].
 *
 * Each chunk of rows adds up its own `partials`, [chunks][width]. The chunks depend on the shape
 * alone and are added in order, so the result does not depend on the threads. A chunk's rows
 * are limited, and the chunks are added in groups, as a long float32 sum loses digits. */

enum { GROUP_CHUNKS = 64, MIN_CHUNK_ROWS = 32, MAX_CHUNK_ROWS = 512 };

/* Sets `sums` to the share of the rows from `first` to `end`. */
typedef void ChunkFunction(const void *args, isize first, isize end, float *sums);

typedef struct {
    ChunkFunction *function;
    const void *args;
    isize rows, chunk_rows, width;
    float *partials;
} Chunks;

static void sum_chunk(const void *context, isize chunk) {
    const Chunks *job = context;
    const isize first = chunk * job->chunk_rows;
    job->function(job->args, first, min(first + job->chunk_rows, job->rows),
                  job->partials + chunk * job->width);
}

static void add_partials(float *out, const float *partials, isize chunks, isize width,
                         isize length) {
    EACH_VECTOR(i, n, length, {
        vec sum = v_zero();
        for (isize first = 0; first < chunks; first += GROUP_CHUNKS) {
            vec group = v_zero();
            for (isize chunk = first; chunk < min(first + GROUP_CHUNKS, chunks); chunk++)
                group += v_load_n(partials + chunk * width + i, n);
            sum += group;
        }
        v_store_n(out + i, n, sum);
    });
}

/* Fills `count` vectors, each as long as a row of `x`, whose shares lie one after another. */
static Status sum_over_rows(ChunkFunction *function, const void *args, const Array *x,
                            float *const *outs, int count) {
    if (x->cols == 0)
        return DONE;
    Chunks job = {function, args, x->rows, .width = count * x->cols};
    job.chunk_rows = min(max(MIN_CHUNK_ROWS, ceil_div(x->rows, GROUP_CHUNKS)), MAX_CHUNK_ROWS);
    const isize chunks = ceil_div(x->rows, job.chunk_rows);
    job.partials = malloc((size_t)max(chunks, 1) * (size_t)job.width * sizeof(float));
    REQUIRE(job.partials, NO_MEMORY);
    Status status = each_row(sum_chunk, &job, chunks, job.chunk_rows * x->cols);
    for (int i = 0; i < count && status == DONE; i++)
        add_partials(outs[i], job.partials + i * x->cols, chunks, job.width, x->cols);
    free(job.partials);
    return status;
}

typedef struct {
    Array out, x;
} ColumnSumsArgs;

static void sum_columns(const void *args, isize first, isize end, float *sums) {
    const Array *x = &((const ColumnSumsArgs *)args)->x;
    enum { TOGETHER = 4 }; /* rows, so that each sum is stored less often */
    memset(sums, 0, (size_t)x->cols * sizeof(float));
    for (; first + TOGETHER <= end; first += TOGETHER)
        EACH_VECTOR(i, n, x->cols, {
            vec sum = v_load_n(sums + i, n);
            UNROLL for (int row = 0; row < TOGETHER; row++)
                sum += v_load_n(row_of(x, first + row) + i, n);
            v_store_n(sums + i, n, sum);
        });
    for (; first < end; first++)
        EACH_VECTOR(i, n, x->cols, {
            v_store_n(sums + i, n, v_load_n(sums + i, n) + v_load_n(row_of(x, first) + i, n));
        });
}

static Status column_sums(void *args) {
    const ColumnSumsArgs *a = args;
    REQUIRE(absent_or_vector(&a->out, a->x.cols), "out must be as long as the last axis of x");
    return sum_over_rows(sum_columns, a, &a->x, (float *[]){a->out.data}, 1);
}

KERNEL(column_sums, ColumnSumsArgs,
       OUT(ColumnSumsArgs, out, FLOAT32, DENSE),
       IN(ColumnSumsArgs, x, FLOAT32, ROWS));
