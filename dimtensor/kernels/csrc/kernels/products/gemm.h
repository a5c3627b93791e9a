/* What the packed and the plain linear layer share: out = activation(x @ W + bias) + residual.
 *
 * A task computes one block of rows for one panel of outputs. It sums into a panel in its scratch
 * memory, up to DEPTH_BLOCK inputs at a time, and writes that to `out` through the epilogue. Those
 * inputs' weights stay in the cache while every row of the block passes over them. */

enum {
    FEW_ROWS = 4, /* with no more, a product is bound by reading its weights */
    AHEAD_BYTES = 8192, /* how far such a product prefetches, to cover the latency of memory */
    ROW_BLOCK = 32 * TILE_ROWS,
    DEPTH_BLOCK = 16 * GROUP,
    TASKS_PER_THREAD = 4, /* when there are few panels, rows are split until there are as many */
    MIN_ROW_BLOCK = 8 * TILE_ROWS,
};

typedef struct {
    Array out, x, bias, residual; /* [..., outputs], [..., inputs], [outputs], [..., outputs] */
    int64_t activation;
    isize panels, block_rows;
} Gemm;

#define GEMM_PARAMS(Args, x_layout)                                                    \
    OUT(Args, gemm.out, FLOAT32, ROWS), IN(Args, gemm.x, FLOAT32, x_layout),           \
    MAYBE_IN(Args, gemm.bias, FLOAT32, DENSE), MAYBE_IN(Args, gemm.residual, FLOAT32, ROWS), \
    INT(Args, gemm.activation)

/* A product with a packed matrix. */
typedef struct {
    Gemm gemm;
    Array packed;
    int64_t format;
    uint64_t call; /* for integer_linear.h, a number that no other call has */
} LinearArgs;

typedef struct {
    float sums[ROW_BLOCK * PANEL];
    float weights[DEPTH_BLOCK * PANEL];
} GemmScratch;

typedef struct {
    isize row, rows, col, cols;
} Block;

INLINE Matrix matrix_of(const Array *array) {
    return (Matrix){array->data, array->row_stride, array->strides[array->rank - 1]};
}

INLINE Block block_of(const Gemm *g, isize task) {
    isize row = task / g->panels * g->block_rows, col = task % g->panels * PANEL;
    return (Block){row, min(g->block_rows, g->out.rows - row), col, min(PANEL, g->out.cols - col)};
}

INLINE void finish_rows(const Gemm *g, Block block, const float *sums, const Activation kind) {
    const float *bias = g->bias.data ? (float *)g->bias.data + block.col : NULL;
    for (isize row = block.row; row < block.row + block.rows; row++, sums += PANEL) {
        float *out = row_of(&g->out, row) + block.col;
        const float *residual = g->residual.data ? row_of(&g->residual, row) + block.col : NULL;
        EACH_VECTOR(j, n, block.cols, {
            vec y = v_load(sums + j);
            y = activate(bias ? y + v_load_n(bias + j, n) : y, kind);
            v_store_n(out + j, n, residual ? y + v_load_n(residual + j, n) : y);
        });
    }
}

static void finish_block(const Gemm *g, Block block, const float *sums) {
    WITH_ACTIVATION(g->activation, finish_rows, g, block, sums)
}

INLINE void prefetch_block(const Array *array, Block block) {
    for (isize row = block.row; array->data && row < block.row + block.rows; row++)
        for (isize col = 0; col < block.cols; col += CACHE_LINE / sizeof(float))
            prefetch((uintptr_t)(row_of(array, row) + block.col + col));
}

/* Fetches what finish_block will touch. */
INLINE void prefetch_epilogue(const Gemm *g, Block block) {
    for (isize row = block.row; row < block.row + block.rows; row++)
        for (isize col = 0; col < block.cols; col += CACHE_LINE / sizeof(float))
            prefetch_to_write((uintptr_t)(row_of(&g->out, row) + block.col + col));
    prefetch_block(&g->residual, block);
}

/* Adds inputs `k` to `k + depth` to the block's sums. After the last of them each tile is finished
 * at once, so that its traffic to memory overlaps the next tile's arithmetic. */
static void multiply_block(const Gemm *g, Block block, float *sums, const float *weights, isize k,
                           isize depth, Prefetch next) {
    Matrix x = matrix_from(matrix_of(&g->x), 0, k);
    const bool last = k + depth == g->x.cols;
    const isize tiles = ceil_div(block.rows, TILE_ROWS);
    next.bytes /= tiles;
    for (isize i = 0; i < tiles; i++, next.start += next.bytes) {
        isize first = block.rows * i / tiles, end = block.rows * (i + 1) / tiles;
        Block tile = {block.row + first, end - first, block.col, block.cols};
        /* Sums that need not outlive their tile all use the same hot rows. */
        float *tile_sums = sums + (last && k == 0 ? 0 : first * PANEL);
        if (last) {
            prefetch_block(&g->out, tile);
            prefetch_block(&g->residual, tile);
        }
        multiply_panel(tile_sums, matrix_from(x, tile.row, 0), weights, tile.rows, depth, tile.cols,
                       k ? ADD : SET, next);
        if (last)
            finish_block(g, tile, tile_sums);
    }
}

/* The task of a product with no inputs. */
static void epilogue_task(const void *args, isize index, void *scratch) {
    memset(scratch, 0, sizeof(GemmScratch));
    finish_block(args, block_of(args, index), scratch);
}

/* Checks everything but the weights. */
static Status check_gemm(const Gemm *g) {
    const Array *out = &g->out;
    REQUIRE(out->rank > 0 && out->rank == g->x.rank && same_axes(out, &g->x, out->rank - 1),
            "out must have the leading axes of x");
    REQUIRE(absent_or_vector(&g->bias, out->cols), "bias must have one value for each output");
    REQUIRE(!g->residual.data || same_shape(&g->residual, out),
            "residual must have the shape of the result");
    REQUIRE(is_activation(g->activation), "unknown activation");
    return DONE;
}

/* Cuts the rows into about so many blocks, and returns the number of tasks. */
static isize cut_rows(Gemm *g, isize blocks) {
    g->panels = ceil_div(g->out.cols, PANEL);
    g->block_rows = round_up(ceil_div(g->out.rows, blocks), TILE_ROWS);
    return ceil_div(g->out.rows, g->block_rows) * g->panels;
}

/* However few the rows, reading the weights costs as much as a few. */
static double gemm_cycles(const Gemm *g) {
    return (double)max(g->out.rows, FEW_ROWS) * (double)g->out.cols * (double)g->x.cols /
           FMAS_PER_CYCLE;
}

/* Checks `g`, and runs `task`, whose arguments begin with it. */
static Status run_gemm(Gemm *g, Task *task) {
    const Array *out = &g->out;
    Status status = check_gemm(g);
    if (status || size_of(out) == 0)
        return status;
    isize wanted = ceil_div(pool_threads() * TASKS_PER_THREAD, ceil_div(out->cols, PANEL));
    isize blocks = max(ceil_div(out->rows, ROW_BLOCK), min(wanted, out->rows / MIN_ROW_BLOCK));
    return pool_run(g->x.cols ? task : epilogue_task, g, cut_rows(g, blocks), gemm_cycles(g),
                    sizeof(GemmScratch));
}
