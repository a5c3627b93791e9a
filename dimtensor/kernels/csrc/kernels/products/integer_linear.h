/* The linear layer on int8 and int4 weights. Its tasks are those of gemm.h.
 *
 * A thread rounds a block of rows into its scratch memory, and keeps them for its next tasks, which
 * mostly take the same rows to other panels. With many rows it unpacks each panel there too. */

enum { ROUNDED_BYTES = 3 << 19 }; /* about the most that the pieces of a block take */

/* Which rows this thread's scratch memory holds. */
static _Thread_local struct {
    uint64_t call;
    isize row;
} rounded;

typedef struct {
    float *sums;    /* [TILE_ROWS][PANEL] */
    char *unpacked; /* a panel */
    Extra **bounds; /* row i has the extras from bounds[i] to bounds[i + 1] */
    char *pieces;   /* [tiles][groups][rows of the tile] */
    Extra *extras;
    size_t bytes;
} IntegerScratch;

INLINE void *take_bytes(uintptr_t *next, isize bytes) {
    *next += bytes;
    return (void *)(*next - bytes);
}

INLINE IntegerScratch lay_out(void *memory, const Gemm *g, Format format) {
    const isize groups = ceil_div(g->x.cols, GROUP), rows = min(g->block_rows, g->x.rows);
    uintptr_t next = (uintptr_t)memory;
    IntegerScratch s;
    s.sums = take_bytes(&next, TILE_ROWS * PANEL * sizeof(float));
    s.unpacked = take_bytes(&next, rows > FEW_ROWS ? groups * unpacked_group_bytes(format) : 0);
    s.bounds = take_bytes(&next, (rows + 1) * sizeof(Extra *));
    s.pieces = take_bytes(&next, rows * groups * piece_bytes(format));
    s.extras = take_bytes(&next, rows * groups * sizeof(Extra));
    s.bytes = next - (uintptr_t)memory;
    return s;
}

INLINE void round_block(const IntegerScratch *s, const Array *x, Block block, const Format format) {
    const isize size = piece_bytes(format), groups = ceil_div(x->cols, GROUP);
    s->bounds[0] = s->extras;
    for (isize i = 0; i < block.rows; i++) {
        isize first = i - i % TILE_ROWS, height = min(TILE_ROWS, block.rows - first);
        s->bounds[i + 1] = round_row(s->pieces + (first * groups + i - first) * size, height * size,
                                     s->bounds[i], row_of(x, block.row + i), x->cols, format);
    }
}

INLINE void add_extras(float *sums, Extra *const *bounds, const Array *x, Block tile,
                       const char *panel, const Format format) {
    for (isize i = 0; i < tile.rows; i++, sums += PANEL)
        for (const Extra *extra = bounds[i]; extra < bounds[i + 1]; extra++) {
            const char *group = panel + extra->group * panel_bytes(format, GROUP);
            const isize start = extra->group * GROUP;
            if (extra->as_floats)
                multiply_floats(sums, row_of(x, tile.row + i) + start, group,
                                min(GROUP, x->cols - start), format);
            else if (!takes_shorts(format))
                multiply_group(sums, extra->piece, group, 1, true, format);
        }
}

/* A few rows prefetch a little ahead. The tiles of many share out the next panel. After the last
 * panel of a thread's share comes its share of the next matrix. */
INLINE void plan_prefetch(IntegerTile *t, const LinearArgs *a, Block block, const char *panel,
                          const Format format) {
    t->end = (uintptr_t)panel + a->packed.cols;
    t->ahead = block.rows > FEW_ROWS ? t->end : (uintptr_t)panel + AHEAD_BYTES;
    t->ahead_step = ceil_div(panel_bytes(format, GROUP), ceil_div(block.rows, TILE_ROWS));
    if (block.rows == a->gemm.out.rows) {
        uintptr_t after = lookahead_after(block.col / PANEL, a->packed.rows, pool_threads());
        t->jump = after ? after - t->end : 0;
    }
}

INLINE void multiply_rounded(const LinearArgs *a, Block block, void *memory, const Format format) {
    const Gemm *g = &a->gemm;
    const IntegerScratch s = lay_out(memory, g, format);
    const char *panel = group_at(&a->packed, format, block.col / PANEL, 0), *unpacked = panel;
    IntegerTile t = {.sums = s.sums, .groups = ceil_div(g->x.cols, GROUP)};
    if (rounded.call != a->call || rounded.row != block.row) {
        round_block(&s, &g->x, block, format);
        rounded.call = a->call, rounded.row = block.row;
    }
    if (block.rows > FEW_ROWS && needs_unpacking(format)) {
        unpack_panel(s.unpacked, panel, t.groups, format);
        unpacked = s.unpacked;
    }
    prefetch_block(&g->bias, (Block){0, 1, block.col, block.cols});
    plan_prefetch(&t, a, block, panel, format);
    for (isize i = 0; i < block.rows; i += TILE_ROWS, t.ahead += t.groups * t.ahead_step) {
        Block tile = {block.row + i, min(TILE_ROWS, block.rows - i), block.col, block.cols};
        prefetch_epilogue(g, tile);
        t.pieces = s.pieces + i * t.groups * piece_bytes(format);
        t.weights = tile.rows > FEW_ROWS ? unpacked : panel;
        multiply_integers(&t, tile.rows, format);
        add_extras(s.sums, s.bounds + i, &g->x, tile, panel, format);
        finish_block(g, tile, s.sums);
    }
}

static void integer_task(const void *args, isize index, void *memory) {
    const LinearArgs *a = args;
    WITH_LEVELS(a->format, multiply_rounded, a, block_of(&a->gemm, index), memory)
}

static Status integer_linear(LinearArgs *a) {
    static _Atomic uint64_t calls;
    Gemm *g = &a->gemm;
    const isize rows = g->out.rows, row_bytes = ceil_div(g->x.cols, GROUP) * piece_bytes(a->format);
    isize blocks = ceil_div(rows, max(TILE_ROWS, min(ROW_BLOCK, ROUNDED_BYTES / row_bytes)));
    /* A thread with rows of its own need not round the others'. */
    blocks = max(blocks, min(round_up(blocks, pool_threads()), rows / MIN_ROW_BLOCK));
    const isize tasks = cut_rows(g, blocks);
    a->call = ++calls;
    return pool_run(integer_task, a, tasks, gemm_cycles(g), lay_out(NULL, g, a->format).bytes);
}
