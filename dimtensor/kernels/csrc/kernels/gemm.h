/* What the packed and the plain linear layer share: out = activation(x @ W + bias) + residual.
 *
 * A task computes one block of rows for one panel of outputs. It sums into a panel in its scratch
 * memory, DEPTH_BLOCK inputs at a time, and then writes that to `out` through the epilogue. A block
 * of weights stays in the cache while every row of the block passes over it. */

enum {
    ROW_BLOCK = 48 * TILE_ROWS,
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

typedef struct {
    float sums[ROW_BLOCK * PANEL];
    float weights[DEPTH_BLOCK * PANEL];
} GemmScratch;

typedef struct {
    isize row, rows, col, cols;
} Block;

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

static void finish_block(const Gemm *g, Block block, float *sums) {
    if (g->x.cols == 0)
        memset(sums, 0, (size_t)block.rows * PANEL * sizeof(float));
    WITH_ACTIVATION(g->activation, finish_rows, g, block, sums)
}

/* Checks everything but the weights, and runs `task`, whose arguments begin with `g`. */
static Status run_gemm(Gemm *g, Task *task) {
    const Array *out = &g->out;
    REQUIRE(out->rank > 0 && out->rank == g->x.rank && same_axes(out, &g->x, out->rank - 1),
            "out must have the leading axes of x");
    REQUIRE(absent_or_vector(&g->bias, out->cols), "bias must have one value for each output");
    REQUIRE(!g->residual.data || same_shape(&g->residual, out),
            "residual must have the shape of the result");
    REQUIRE(is_activation(g->activation), "unknown activation");
    if (size_of(out) == 0)
        return DONE;
    g->panels = ceil_div(out->cols, PANEL);
    isize wanted = ceil_div(pool_threads() * TASKS_PER_THREAD, g->panels);
    isize blocks = max(ceil_div(out->rows, ROW_BLOCK), min(wanted, out->rows / MIN_ROW_BLOCK));
    g->block_rows = round_up(ceil_div(out->rows, blocks), TILE_ROWS);
    blocks = ceil_div(out->rows, g->block_rows);
    /* However few the rows, reading the weights costs as much as a few. */
    double products = (double)max(out->rows, 4) * (double)out->cols * (double)g->x.cols;
    return pool_run(task, g, blocks * g->panels, products / FMAS_PER_CYCLE, sizeof(GemmScratch));
}
