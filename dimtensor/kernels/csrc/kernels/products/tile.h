/* The micro-kernel under every matrix product: C (+)= A @ B, with a tile of C held in registers.
 *
 *     A   [rows][depth], with any strides: it is read a float at a time, so it is never packed
 *     B   [depth][PANEL], a panel
 *     C   [rows][PANEL], a panel
 *
 * A panel is a matrix whose rows are PANEL numbers apart, however few of them are in use. Only the
 * vectors that cover the first `cols` columns are read and written. */

enum { PANEL = PANEL_VECTORS * LANES, TILE_ROWS = 6, FMAS_PER_CYCLE = 16 };

typedef struct {
    const float *data;
    isize row_stride, col_stride;
} Matrix;

INLINE Matrix matrix_from(Matrix m, isize row, isize col) {
    return (Matrix){m.data + row * m.row_stride + col * m.col_stride, m.row_stride, m.col_stride};
}
INLINE const float *row_at(Matrix m, isize row) { return m.data + row * m.row_stride; }
INLINE Matrix transposed(Matrix m) { return (Matrix){m.data, m.col_stride, m.row_stride}; }
INLINE Matrix panel_matrix(const float *panel) { return (Matrix){panel, PANEL, 1}; }

/* Memory to be brought into the cache during a product, because the next one will need it. */
typedef struct {
    uintptr_t start;
    isize bytes;
} Prefetch;

#define NO_PREFETCH ((Prefetch){0, 0})

/* What becomes of C. */
typedef enum {
    SET,      /* it is the product */
    ADD,      /* the product is added to it, which keeps the digits of a sum of many products */
    CONTINUE, /* each step of depth is added to it, which is quicker when there are few */
} Update;

typedef struct {
    Matrix a;
    const float *b;
    float *c;
    isize depth;
    Update update;
    uintptr_t ahead; /* each step of depth prefetches `ahead_step` bytes from here on */
    isize ahead_step;
} Tile;

/* `lines` is how many cache lines each step of depth prefetches. */
INLINE void multiply_tile(const Tile *tile, const int rows, const int vectors, const int lines) {
    vec c[TILE_ROWS][PANEL_VECTORS];
    UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int j = 0; j < vectors; j++)
            c[i][j] = tile->update == CONTINUE ? v_load(tile->c + i * PANEL + j * LANES) : v_zero();

    const Matrix a = tile->a;
    const float *b = tile->b, *end = b + tile->depth * PANEL;
    uintptr_t ahead = tile->ahead;
    for (isize k = 0; b < end; b += PANEL, k += a.col_stride, ahead += tile->ahead_step) {
        vec row[PANEL_VECTORS];
        UNROLL for (int j = 0; j < vectors; j++)
            row[j] = v_load(b + j * LANES);
        UNROLL for (int j = 0; j < lines; j++)
            prefetch(ahead + j * CACHE_LINE);
        UNROLL for (int i = 0; i < rows; i++) {
            vec x = v_set(a.data[i * a.row_stride + k]);
            UNROLL for (int j = 0; j < vectors; j++)
                c[i][j] = v_fma(x, row[j], c[i][j]);
        }
    }

    float *out = tile->c;
    if (tile->update == ADD) {
        UNROLL for (int i = 0; i < rows; i++)
            UNROLL for (int j = 0; j < vectors; j++)
                c[i][j] += v_load(out + i * PANEL + j * LANES);
    }
    UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int j = 0; j < vectors; j++)
            v_store(out + i * PANEL + j * LANES, c[i][j]);
}

/* One function for each height of tile, in the variants below. */
typedef void TileFunction(const Tile *tile);

#define TILE_FUNCTION(name, rows, vectors, lines) \
    static void name##_##rows(const Tile *tile) { multiply_tile(tile, rows, vectors, lines); }
#define TILE_FUNCTIONS(name, ...)                                                      \
    TILE_FUNCTION(name, 1, __VA_ARGS__) TILE_FUNCTION(name, 2, __VA_ARGS__)            \
    TILE_FUNCTION(name, 3, __VA_ARGS__) TILE_FUNCTION(name, 4, __VA_ARGS__)            \
    TILE_FUNCTION(name, 5, __VA_ARGS__) TILE_FUNCTION(name, 6, __VA_ARGS__)            \
    static TileFunction *const name[TILE_ROWS] = {name##_1, name##_2, name##_3,        \
                                                  name##_4, name##_5, name##_6}

_Static_assert(PANEL_VECTORS <= 4, "every width of tile needs its functions");
TILE_FUNCTIONS(one_vector_tiles, 1, 0);
TILE_FUNCTIONS(two_vector_tiles, 2, 0);
TILE_FUNCTIONS(short_tiles, PANEL_VECTORS - 1, 0);
TILE_FUNCTIONS(full_tiles, PANEL_VECTORS, 0);
TILE_FUNCTIONS(prefetching_tiles, PANEL_VECTORS, 1);
TILE_FUNCTIONS(streaming_tiles, PANEL_VECTORS, PANEL * (int)sizeof(float) / CACHE_LINE);

INLINE TileFunction *const *choose_tiles(isize cols, isize ahead_step) {
    isize vectors = ceil_div(cols, LANES);
    if (vectors < PANEL_VECTORS)
        return vectors == 1 ? one_vector_tiles : vectors == 2 ? two_vector_tiles : short_tiles;
    if (ahead_step == 0)
        return full_tiles;
    return ahead_step <= CACHE_LINE ? prefetching_tiles : streaming_tiles;
}

/* c (+)= a @ b, for any number of rows. */
static void multiply_panel(float *c, Matrix a, const float *b, isize rows, isize depth, isize cols,
                           Update update, Prefetch next) {
    if (rows == 0)
        return;
    isize tiles = ceil_div(rows, TILE_ROWS);
    isize step = next.bytes ? ceil_div(next.bytes, tiles * depth) : 0;
    TileFunction *const *functions = choose_tiles(cols, step);
    Tile tile = {a, b, c, depth, update, next.start, step};
    /* Tiles differ in height by at most 1, as a very short one cannot keep the FMA units busy. */
    isize shortest = rows / tiles, taller = rows % tiles;
    for (isize i = 0, row = 0; i < tiles; i++) {
        isize height = shortest + (i < taller);
        tile.a = matrix_from(a, row, 0);
        tile.c = c + row * PANEL;
        functions[height - 1](&tile);
        tile.ahead += depth * step;
        row += height;
    }
}

/* block[j] = column j of `rows` x `cols` floats, with zeros beyond them. */
INLINE void load_transposed(vec block[LANES], const float *from, isize stride, isize rows,
                            isize cols) {
    if (rows >= LANES) {
        UNROLL for (int r = 0; r < LANES; r++)
            block[r] = v_load_n(from + r * stride, cols);
    } else {
        UNROLL for (int r = 0; r < LANES; r++)
            block[r] = r < rows ? v_load_n(from + r * stride, cols) : v_zero();
    }
    v_transpose(block);
}

/* Stores the first `cols` floats of the block's first `rows` vectors. */
INLINE void store_block(float *to, isize stride, const vec block[LANES], isize rows, isize cols) {
    if (rows >= LANES) {
        UNROLL for (int r = 0; r < LANES; r++)
            v_store_n(to + r * stride, cols, block[r]);
    } else {
        UNROLL for (int r = 0; r < LANES; r++)
            if (r < rows)
                v_store_n(to + r * stride, cols, block[r]);
    }
}

/* to[j][i] = from[i][j] for a `rows` x `cols` matrix; both have contiguous rows. With `pad`, each
 * row of `to` is filled up to a whole vector with zeros. */
static void transpose_floats(float *to, isize to_stride, const float *from, isize from_stride,
                             isize rows, isize cols, bool pad) {
    for (isize i = 0; i < rows; i += LANES)
        EACH_VECTOR(j, n, cols, {
            vec block[LANES];
            load_transposed(block, from + i * from_stride + j, from_stride, rows - i, n);
            if (pad || rows - i >= LANES)
                store_block(to + j * to_stride + i, to_stride, block, n, LANES);
            else
                store_block(to + j * to_stride + i, to_stride, block, n, rows - i);
        });
}

/* Copies a matrix into a panel, with zeros up to a whole vector. */
static void fill_panel(float *panel, Matrix m, isize rows, isize cols) {
    if (m.col_stride == 1) {
        for (isize i = 0; i < rows; i++)
            EACH_VECTOR(j, n, cols,
                        v_store(panel + i * PANEL + j, v_load_n(m.data + i * m.row_stride + j, n)));
    } else if (m.row_stride == 1) {
        transpose_floats(panel, PANEL, m.data, m.col_stride, cols, rows, true);
    } else {
        for (isize i = 0; i < rows; i++)
            for (isize j = 0; j < round_up(cols, LANES); j++)
                panel[i * PANEL + j] = j < cols ? *matrix_from(m, i, j).data : 0.0f;
    }
}

/* out[j][i] = panel[i][j] */
static void store_transposed(float *out, isize stride, const float *panel, isize rows, isize cols) {
    transpose_floats(out, stride, panel, PANEL, rows, cols, false);
}
