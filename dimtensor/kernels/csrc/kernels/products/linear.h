/* The linear layer on packed weights: see gemm.h for the tasks, and packed.h for the layout.
 *
 * With many rows, each block of narrow weights is widened once into scratch memory. With a few, as
 * in decoding, time goes into reading the weights, which are widened in registers as they pass.
 * Weights of 8 and 4 bits go to integer_linear.h, unless the rows are short. */

/* A shorter row has too few groups to tell outliers by, and little to gain from integers. */
enum { FEWEST_ROUNDED = 4 * GROUP };

/* sums[rows][PANEL] = x[rows][depth] @ the panel that starts at `group`. */
INLINE void stream_rows(float *sums, Matrix x, const char *group, isize depth, const int rows,
                        const Format format) {
    const int row_bytes = PANEL * weight_bits(format) / 8;
    UNROLL for (int j = 0; j < rows * PANEL_VECTORS; j++)
        v_store(sums + j * LANES, v_zero());
    for (isize start = 0; start < depth; start += GROUP, group += panel_bytes(format, GROUP)) {
        vec part[FEW_ROWS][PANEL_VECTORS];
        UNROLL for (int i = 0; i < rows; i++)
            UNROLL for (int j = 0; j < PANEL_VECTORS; j++)
                part[i][j] = v_zero();
        uintptr_t ahead = (uintptr_t)group + AHEAD_BYTES;
        for (isize k = 0, count = min(GROUP, depth - start); k < count; k++, ahead += row_bytes) {
            if (format == AS_FLOAT32) { /* where more prefetching gains nothing, or loses */
                prefetch(ahead - AHEAD_BYTES / 2);
            } else {
                UNROLL for (int line = 0; line < row_bytes; line += CACHE_LINE)
                    prefetch_near(ahead + line);
            }
            UNROLL for (int j = 0; j < PANEL_VECTORS; j++) {
                vec w = load_weights(group, k, j, format);
                UNROLL for (int i = 0; i < rows; i++)
                    part[i][j] = v_fma(v_set(x.data[i * x.row_stride + start + k]), w, part[i][j]);
            }
        }
        UNROLL for (int i = 0; i < rows; i++)
            UNROLL for (int j = 0; j < PANEL_VECTORS; j++) {
                float *sum = sums + i * PANEL + j * LANES;
                v_store(sum, part[i][j] + v_load(sum));
            }
    }
}

INLINE void stream_panel(float *sums, Matrix x, const char *panel, isize depth, isize rows,
                         const Format format) {
    switch (rows) {
    case 1: stream_rows(sums, x, panel, depth, 1, format); break;
    case 2: stream_rows(sums, x, panel, depth, 2, format); break;
    case 3: stream_rows(sums, x, panel, depth, 3, format); break;
    default: stream_rows(sums, x, panel, depth, FEW_ROWS, format);
    }
}

INLINE void widen_block(float *wide, const char *group, isize depth, const Format format) {
    for (isize start = 0; start < depth; start += GROUP, group += panel_bytes(format, GROUP))
        for (isize k = 0; k < min(GROUP, depth - start); k++, wide += PANEL)
            UNROLL for (int j = 0; j < PANEL_VECTORS; j++)
                v_store(wide + j * LANES, load_weights(group, k, j, format));
}

static void multiply_many_rows(const LinearArgs *a, GemmScratch *scratch, Block block) {
    isize inputs = a->gemm.x.cols;
    isize step = round_up(ceil_div(inputs, ceil_div(inputs, DEPTH_BLOCK)), GROUP);
    for (isize k = 0; k < inputs; k += step) {
        isize depth = min(step, inputs - k), bytes = panel_bytes(a->format, depth);
        const char *stored = group_at(&a->packed, a->format, block.col / PANEL, k);
        const float *weights = (const float *)stored;
        if (a->format != AS_FLOAT32) {
            WITH_FORMAT(a->format, widen_block, scratch->weights, stored, depth)
            weights = scratch->weights;
        }
        Prefetch next = {(uintptr_t)stored + bytes, bytes};
        if (k + depth == inputs && block.rows == a->gemm.out.rows) {
            uintptr_t after = lookahead_after(block.col / PANEL, a->packed.rows, pool_threads());
            next.start = after ? after : next.start;
        }
        multiply_block(&a->gemm, block, scratch->sums, weights, k, depth, next);
    }
}

static void linear_task(const void *args, isize index, void *memory) {
    const LinearArgs *a = args;
    const Gemm *g = &a->gemm;
    GemmScratch *scratch = memory;
    Block block = block_of(g, index);
    prefetch_block(&g->bias, (Block){0, 1, block.col, block.cols});
    if (g->out.rows > FEW_ROWS || has_levels(a->format)) {
        for (isize row = block.row; row < block.row + block.rows; row++)
            reclaim(&g->out, row * g->out.row_stride + block.col, block.cols);
        multiply_many_rows(a, scratch, block);
        return;
    }
    prefetch_epilogue(g, block);
    Matrix x = matrix_from(matrix_of(&g->x), block.row, 0);
    const char *panel = group_at(&a->packed, a->format, block.col / PANEL, 0);
    WITH_FLOATS(a->format, stream_panel, scratch->sums, x, panel, g->x.cols, block.rows)
    finish_block(g, block, scratch->sums);
}

static Status linear(void *args) {
    LinearArgs *a = args;
    Status status = check_packed(&a->packed, a->format, a->gemm.out.cols, a->gemm.x.cols);
    if (status)
        return status;
    lookahead_record(a->packed.data, a->packed.rows, a->packed.cols);
    if (has_levels(a->format) && a->gemm.x.cols >= FEWEST_ROUNDED && size_of(&a->gemm.out))
        return (status = check_gemm(&a->gemm)) ? status : integer_linear(a);
    return run_gemm(&a->gemm, linear_task);
}

KERNEL(linear, LinearArgs,
       GEMM_PARAMS(LinearArgs, ROWS),
       IN(LinearArgs, packed, UINT8, DENSE),
       INT(LinearArgs, format));
