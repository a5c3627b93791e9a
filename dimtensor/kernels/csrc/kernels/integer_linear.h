/* The linear layer on int8 and int4 weights. Its tasks are those of gemm.h.
 *
 * A thread rounds a block of rows into its scratch memory, and keeps them for its next tasks, which
 * mostly take the same rows to other panels. With many rows it unpacks each panel there too. */

enum {
    ROUNDED_BYTES = 3 << 19, /* the most that a block's pieces take, if it has more than a tile */
    AHEAD = 4096,
};

/* The parts of a thread's scratch memory. */
typedef struct {
    float *sums;    /* [TILE_ROWS][PANEL] */
    char *unpacked; /* a panel */
    Extra **ends;   /* of each row's extras, after an entry for where the first row's begin */
    Extra *extras;
    char *pieces; /* [tiles][groups][rows of the tile] */
} IntegerScratch;

/* Returns how many bytes the parts take. */
INLINE size_t lay_out(IntegerScratch *s, void *memory, const LinearArgs *a) {
    const isize groups = ceil_div(a->gemm.x.cols, GROUP), rows = min(a->gemm.block_rows, a->gemm.x.rows);
    const isize unpacked = TILE_ROWS * PANEL * sizeof(float);
    const isize ends = unpacked + (rows > FEW_ROWS ? groups * unpacked_group_bytes(a->format) : 0);
    const isize pieces = ends + (rows + 1) * sizeof(Extra *);
    const isize extras = pieces + rows * groups * piece_bytes(a->format);
    char *m = memory;
    if (s)
        *s = (IntegerScratch){memory, m + unpacked, (Extra **)(m + ends), (Extra *)(m + extras), m + pieces};
    return extras + rows * groups * sizeof(Extra);
}

/* Which rows this thread's scratch memory holds. */
static _Thread_local struct {
    uint64_t call;
    isize row;
} rounded;

INLINE void round_block(const IntegerScratch *s, const Array *x, Block block, const Format format) {
    const isize size = piece_bytes(format), groups = ceil_div(x->cols, GROUP);
    s->ends[0] = s->extras;
    for (isize i = 0; i < block.rows; i++) {
        isize first = i - i % TILE_ROWS, height = min(TILE_ROWS, block.rows - first);
        s->ends[i + 1] = round_row(s->pieces + (first * groups + i - first) * size, height * size,
                                   s->ends[i], row_of(x, block.row + i), x->cols, format);
    }
}

INLINE void add_extras(float *sums, Extra *const *ends, const Array *x, Block tile,
                       const char *panel, const Format format) {
    for (isize i = 0; i < tile.rows; i++, sums += PANEL)
        for (const Extra *extra = ends[i]; extra < ends[i + 1]; extra++) {
            const char *group = panel + extra->group * panel_bytes(format, GROUP);
            const isize start = extra->group * GROUP;
            if (extra->as_floats)
                multiply_floats(sums, row_of(x, tile.row + i) + start, group,
                                min(GROUP, x->cols - start), format);
            else if (!takes_shorts(format))
                multiply_group(sums, extra->piece, group, 1, true, format);
        }
}

static void integer_task(const void *args, isize index, void *memory) {
    const LinearArgs *a = args;
    const Gemm *g = &a->gemm;
    const Format format = a->format;
    const Block block = block_of(g, index);
    const isize groups = ceil_div(g->x.cols, GROUP), tiles = ceil_div(block.rows, TILE_ROWS);
    const char *panel = group_at(&a->packed, format, block.col / PANEL, 0), *unpacked = panel;
    IntegerScratch s;
    lay_out(&s, memory, a);
    if (rounded.call != a->call || rounded.row != block.row) {
        WITH_LEVELS(format, round_block, &s, &g->x, block)
        rounded.call = a->call, rounded.row = block.row;
    }
    if (block.rows > FEW_ROWS && needs_unpacking(format)) {
        WITH_LEVELS(format, unpack_panel, s.unpacked, panel, groups)
        unpacked = s.unpacked;
    }
    prefetch_block(&g->bias, (Block){0, 1, block.col, block.cols});
    IntegerTile t = {.sums = s.sums, .groups = groups};
    t.ahead = (uintptr_t)panel + (block.rows > FEW_ROWS ? a->packed.cols : AHEAD);
    t.ahead_step = ceil_div(panel_bytes(format, GROUP), tiles);
    for (isize i = 0; i < block.rows; i += TILE_ROWS, t.ahead += groups * t.ahead_step) {
        Block tile = {block.row + i, min(TILE_ROWS, block.rows - i), block.col, block.cols};
        prefetch_block(&g->out, tile);
        prefetch_block(&g->residual, tile);
        t.pieces = s.pieces + i * groups * piece_bytes(format);
        t.weights = tile.rows > FEW_ROWS ? unpacked : panel;
        multiply_integers(&t, tile.rows, format);
        WITH_LEVELS(format, add_extras, s.sums, s.ends + i, &g->x, tile, panel)
        finish_block(g, tile, s.sums);
    }
}

static Status integer_linear(LinearArgs *a) {
    static _Atomic uint64_t calls;
    Gemm *g = &a->gemm;
    const isize rows = g->out.rows, threads = pool_threads();
    isize row_bytes = ceil_div(g->x.cols, GROUP) * piece_bytes(a->format);
    isize blocks = ceil_div(rows, max(TILE_ROWS, min(ROW_BLOCK, ROUNDED_BYTES / row_bytes)));
    /* A thread with rows of its own need not round the others'. */
    blocks = max(blocks, min(round_up(blocks, threads), rows / MIN_ROW_BLOCK));
    isize tasks = cut_rows(g, blocks);
    a->call = ++calls;
    return pool_run(integer_task, a, tasks, gemm_cycles(g), lay_out(NULL, NULL, a));
}
