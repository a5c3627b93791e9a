/* The micro-kernel of matmul.h. It is that of tile.h for operands that are in no cache nearby, as
 * in training, where each is used once: it fetches the next tile's rows of A and its own of `out`
 * while it multiplies, and goes from the registers straight to `out`.
 *
 *     out [rows][PANEL] = A [rows][depth] @ B [depth][PANEL] + each of the addends that is there */

enum { LINE_FLOATS = CACHE_LINE / sizeof(float), ADDENDS = 3 };

typedef struct {
    Matrix a, b, out;
    Matrix addends[ADDENDS]; /* earlier sums, the bias and the residual, in this order */
    isize depth;
} PlainTile;

INLINE void prefetch_float(const float *start, isize offset) {
    prefetch_near((uintptr_t)start + (uintptr_t)offset * sizeof(float));
}

/* The tile from `row` on. */
INLINE void multiply_plain_tile(const PlainTile *t, isize row, const int rows) {
    vec c[TILE_ROWS][PANEL_VECTORS];
    UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int j = 0; j < PANEL_VECTORS; j++)
            c[i][j] = v_zero();

    const Matrix a = matrix_from(t->a, row, 0), b = t->b, residual = t->addends[ADDENDS - 1];
    /* A row is owed one cache line for each LINE_FLOATS steps. In a transposed A so many rows share
     * each line, and take turns. */
    isize ahead[TILE_ROWS];
    UNROLL for (int i = 0; i < rows; i++)
        ahead[i] = a.row_stride == 1 ? 2 * LINE_FLOATS + i + (row + i) % LINE_FLOATS * a.col_stride
                                     : (rows + i) * a.row_stride;
    for (isize k = 0, line = 0; k < t->depth; line++) {
        UNROLL for (int i = 0; i < rows; i++)
            prefetch_float(a.data, ahead[i] + k * a.col_stride);
        for (int j = 0; line < rows && j < PANEL; j += LINE_FLOATS) {
            prefetch_float(t->out.data, (row + line) * t->out.row_stride + j);
            if (residual.data)
                prefetch_float(residual.data, (row + line) * residual.row_stride + j);
        }
        const isize end = min(k + LINE_FLOATS, t->depth);
        UNROLL_BY_4 for (; k < end; k++) {
            vec weights[PANEL_VECTORS];
            UNROLL for (int j = 0; j < PANEL_VECTORS; j++)
                weights[j] = v_load(row_at(b, k) + j * LANES);
            UNROLL for (int i = 0; i < rows; i++) {
                vec x = v_set(*matrix_from(a, i, k).data);
                UNROLL for (int j = 0; j < PANEL_VECTORS; j++)
                    c[i][j] = v_fma(x, weights[j], c[i][j]);
            }
        }
    }

    UNROLL for (int n = 0; n < ADDENDS; n++)
        if (t->addends[n].data)
            UNROLL for (int i = 0; i < rows; i++)
                UNROLL for (int j = 0; j < PANEL_VECTORS; j++)
                    c[i][j] += v_load(row_at(t->addends[n], row + i) + j * LANES);
    const Matrix out = t->out;
    UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int j = 0; j < PANEL_VECTORS; j++)
            v_store((float *)row_at(out, row + i) + j * LANES, c[i][j]);
}

#define PLAIN_TILE(n) \
    static void plain_tile_##n(const PlainTile *t, isize row) { multiply_plain_tile(t, row, n); }
PLAIN_TILE(1) PLAIN_TILE(2) PLAIN_TILE(3) PLAIN_TILE(4) PLAIN_TILE(5) PLAIN_TILE(6)

/* For any number of rows, in tiles that differ in height by at most 1. */
static void multiply_plain(const PlainTile *t, isize rows) {
    static void (*const functions[TILE_ROWS])(const PlainTile *, isize) = {
        plain_tile_1, plain_tile_2, plain_tile_3, plain_tile_4, plain_tile_5, plain_tile_6};
    const isize tiles = ceil_div(rows, TILE_ROWS), shortest = rows / tiles, taller = rows % tiles;
    for (isize i = 0, row = 0; i < tiles; row += shortest + (i++ < taller))
        functions[shortest + (i < taller) - 1](t, row);
}
