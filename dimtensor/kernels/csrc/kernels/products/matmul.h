/* The product of gemm.h on plain operands: x [..., inputs] and w [inputs][outputs], each with any
 * strides, so that transposes are free.
 *
 * A task owns a block of `out`, in which its sums grow. For PLAIN_DEPTH inputs at a time it passes
 * over the block's panels, so that its share of x is fetched once. It copies each piece of w into a
 * panel, unless that piece lies as well where it is. */

enum {
    PLAIN_DEPTH = 256, /* a transposed x touches a cache line for each step of depth */
    PLAIN_ROWS = 2 * ROW_BLOCK,
    PLAIN_COLS = 512,
    NEAR_STRIDE = 8 * PANEL, /* rows that are further apart push each other out of the cache */
};

typedef struct {
    Gemm gemm;
    Array w;
    isize row_blocks, col_blocks;
} MatmulArgs;

typedef struct {
    float weights[PLAIN_DEPTH * PANEL];
    float sums[4 * TILE_ROWS * PANEL];
} MatmulScratch;

/* sums[j] = x . w[j] for one row of x and `cols` contiguous rows of w, without transposing them. */
static void dot_rows(float *sums, const float *x, const float *w, isize stride, isize cols,
                     isize depth) {
    enum { TOGETHER = 4 };
    for (isize col = 0; col < cols; col += TOGETHER) {
        const float *rows[TOGETHER];
        vec dots[TOGETHER];
        UNROLL for (int j = 0; j < TOGETHER; j++) {
            rows[j] = w + min(col + j, cols - 1) * stride;
            dots[j] = v_zero();
        }
        EACH_VECTOR(k, n, depth, {
            UNROLL for (int j = 0; j < TOGETHER; j++) {
                prefetch((uintptr_t)(rows[j] + k) + (uintptr_t)stride * TOGETHER * sizeof(float));
                dots[j] = v_fma(v_load_n(x + k, n), v_load_n(rows[j] + k, n), dots[j]);
            }
        });
        UNROLL for (int j = 0; j < TOGETHER; j++)
            sums[col + j] = v_sum(dots[j]);
    }
}

static void few_rows_task(const void *args, isize index, void *sums) {
    const MatmulArgs *a = args;
    Block block = block_of(&a->gemm, index);
    Matrix w = matrix_from(matrix_of(&a->w), 0, block.col);
    for (isize i = 0; i < block.rows; i++)
        dot_rows((float *)sums + i * PANEL, row_of(&a->gemm.x, block.row + i), w.data, w.col_stride,
                 block.cols, a->w.rows);
    finish_block(&a->gemm, block, sums);
}

INLINE Matrix part_of(const Array *array, Block block) {
    return array->data ? matrix_from(matrix_of(array), block.row, block.col) : (Matrix){0};
}

/* The product of a block that is one panel wide with inputs `k` to `k + depth`, for `out`. */
static PlainTile tile_of(const Gemm *g, Block block, Matrix w, isize k, isize depth) {
    const Matrix out = part_of(&g->out, block);
    return (PlainTile){matrix_from(matrix_of(&g->x), block.row, k), w, out,
                       {k ? out : (Matrix){0}}, depth};
}

/* The way by `sums`, a few rows at a time, for a narrow panel and for an activation. */
static void multiply_by_sums(const Gemm *g, Block block, Matrix w, isize k, isize depth,
                             MatmulScratch *scratch) {
    const isize most = sizeof scratch->sums / sizeof(float) / PANEL, end = block.row + block.rows;
    float *sums = scratch->sums;
    for (; (block.rows = min(most, end - block.row)) > 0; block.row += most) {
        PlainTile t = tile_of(g, block, w, k, depth);
        const Matrix out = t.out;
        t.out = panel_matrix(sums);
        if (block.cols == PANEL) {
            multiply_plain(&t, block.rows);
        } else {
            if (k)
                fill_panel(sums, out, block.rows, block.cols);
            multiply_panel(sums, t.a, w.data, block.rows, depth, block.cols, k ? ADD : SET,
                           NO_PREFETCH);
        }
        if (k + depth == g->x.cols)
            finish_block(g, block, sums);
        else
            for (isize i = 0; i < block.rows; i++)
                memcpy((float *)row_at(out, i), sums + i * PANEL,
                       (size_t)block.cols * sizeof(float));
    }
}

static void multiply_piece(const MatmulArgs *a, Block block, isize k, MatmulScratch *scratch) {
    const Gemm *g = &a->gemm;
    const isize depth = min(PLAIN_DEPTH, a->w.rows - k);
    const bool last = k + depth == a->w.rows;
    Matrix w = matrix_from(matrix_of(&a->w), k, block.col);
    if (block.cols < PANEL || w.col_stride != 1 || labs(w.row_stride) > NEAR_STRIDE ||
        (uintptr_t)w.data % sizeof(vec) || w.row_stride % LANES) {
        fill_panel(scratch->weights, w, depth, block.cols);
        w = panel_matrix(scratch->weights);
    }
    if (block.cols < PANEL || (last && g->activation != IDENTITY)) {
        multiply_by_sums(g, block, w, k, depth, scratch);
        return;
    }
    PlainTile t = tile_of(g, block, w, k, depth);
    if (last && g->bias.data)
        t.addends[1] = (Matrix){(float *)g->bias.data + block.col, 0, 1};
    if (last)
        t.addends[2] = part_of(&g->residual, block);
    multiply_plain(&t, block.rows);
}

static void matmul_task(const void *args, isize index, void *scratch) {
    const MatmulArgs *a = args;
    const Array *out = &a->gemm.out;
    const isize down = index / a->col_blocks, across = index % a->col_blocks;
    const isize row = out->rows * down / a->row_blocks;
    const isize rows = out->rows * (down + 1) / a->row_blocks - row;
    const isize first = a->gemm.panels * across / a->col_blocks * PANEL;
    const isize end = min(a->gemm.panels * (across + 1) / a->col_blocks * PANEL, out->cols);
    for (isize k = 0; k < a->w.rows && !interrupted(); k += PLAIN_DEPTH)
        for (isize col = first; col < end; col += PANEL)
            multiply_piece(a, (Block){row, rows, col, min(PANEL, end - col)}, k, scratch);
}

/* The largest blocks that the threads can share evenly. A thread had best keep to the rows of x
 * that it has just made, so many rows are cut first. */
static void cut_into_blocks(MatmulArgs *a) {
    const Array *out = &a->gemm.out;
    const isize threads = pool_threads(), panels = a->gemm.panels = ceil_div(out->cols, PANEL);
    isize down = ceil_div(out->rows, PLAIN_ROWS), across = ceil_div(out->cols, PLAIN_COLS);
    while (down * across % threads && down * across < threads * TASKS_PER_THREAD) {
        const isize rows = out->rows / down;
        const bool tall =
            rows >= out->cols / across || (a->gemm.x.row_stride != 1 && rows > ROW_BLOCK);
        if (out->rows / (down + 1) >= MIN_ROW_BLOCK / 2 && (tall || across == panels))
            down++;
        else if (across < panels)
            across++;
        else
            break;
    }
    a->row_blocks = down, a->col_blocks = across;
}

static Status matmul(void *args) {
    MatmulArgs *a = args;
    Gemm *g = &a->gemm;
    REQUIRE(a->w.rank == 2, "the right operand must be a matrix");
    REQUIRE(g->x.cols == a->w.rows, "the inner sizes differ");
    REQUIRE(g->out.cols == a->w.cols, "out must have the columns of the right operand");
    Status status = check_gemm(g);
    if (status || size_of(&g->out) == 0)
        return status;
    const bool lie_along = matrix_of(&g->x).col_stride == 1 && a->w.row_stride == 1;
    if (g->x.cols == 0 || (g->out.rows <= FEW_ROWS && lie_along))
        return run_gemm(g, few_rows_task);
    cut_into_blocks(a);
    return pool_run(matmul_task, a, a->row_blocks * a->col_blocks, gemm_cycles(g),
                    sizeof(MatmulScratch));
}

KERNEL(matmul, MatmulArgs,
       GEMM_PARAMS(MatmulArgs, MATRIX),
       IN(MatmulArgs, w, FLOAT32, MATRIX));
