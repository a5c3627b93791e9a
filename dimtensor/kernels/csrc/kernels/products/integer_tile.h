/* The micro-kernel of int8 and int4 products: sums = pieces @ a panel of levels.
 *
 *     pieces    [groups][rows] Pieces; see rounding.h
 *     weights   for up to FEW_ROWS a packed panel, and for more an unpacked one: for each group,
 *               its scales as they were and then [steps][PANEL] words from unpack_for_many
 *     sums      [rows][PANEL] floats
 *
 * The registers hold a group's integer sums. Every variant scales and adds them in the same way, so
 * a row's result does not depend on the height of its tile. */

typedef struct {
    float *sums;
    const char *pieces, *weights;
    isize groups;
    uintptr_t ahead; /* each group prefetches `ahead_step` bytes from here on, */
    isize ahead_step;
    uintptr_t end, jump; /* and from `end` on, `jump` bytes further */
} IntegerTile;

INLINE isize unpacked_group_bytes(Format format) {
    return SCALES_BYTES + group_steps(format) * PANEL * sizeof(int32_t);
}

INLINE vint load_words(const char *words, int j) {
    return (vint)v_load((const float *)words + j * LANES);
}

/* Shorts have room to drop their bias when a panel is unpacked, which saves adding the offset. */
INLINE vint unpack_for_many(vint packed, int step, const Format format) {
    vint weights = unpack_step(packed, step, format);
    return takes_shorts(format) ? (vint)((vshorts)weights - (uint16_t)level_bias(format)) : weights;
}

INLINE void unpack_panel(char *to, const char *group, isize groups, const Format format) {
    for (; groups > 0; groups--) {
        memcpy(to, group, SCALES_BYTES);
        to += SCALES_BYTES, group += SCALES_BYTES;
        for (int i = 0; i < group_steps(format); i += packed_steps(format), group += PANEL * QUAD)
            UNROLL for (int step = 0; step < packed_steps(format); step++)
                UNROLL for (int j = 0; j < PANEL_VECTORS; j++, to += sizeof(vec))
                    v_store((float *)to, (vec)unpack_for_many(load_words(group, j), step, format));
    }
}

INLINE void multiply_group(float *sums, const char *pieces, const char *group, const int rows,
                           const bool packed, const Format format) {
#define PIECE(i) ((const Piece *)(pieces + (i) * piece_bytes(format)))
    vint dots[TILE_ROWS][PANEL_VECTORS];
    UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int j = 0; j < PANEL_VECTORS; j++)
            dots[i][j] = v_set_int(packed || !takes_shorts(format) ? PIECE(i)->offset : 0);
    const char *words = group + SCALES_BYTES;
    const int together = packed ? packed_steps(format) : 1;
    UNROLL for (int first = 0; first < group_steps(format); first += together) {
        UNROLL for (int step = 0; step < together; step++) {
            vint w[PANEL_VECTORS];
            UNROLL for (int j = 0; j < PANEL_VECTORS; j++) {
                w[j] = load_words(words, j);
                w[j] = packed ? unpack_step(w[j], step, format) : w[j];
            }
            UNROLL for (int i = 0; i < rows; i++) {
                vint x = v_set_int(PIECE(i)->words[first + step]);
                UNROLL for (int j = 0; j < PANEL_VECTORS; j++)
                    dots[i][j] = add_step(dots[i][j], w[j], x, format);
            }
        }
        words += PANEL * QUAD;
    }
    vec scales[PANEL_VECTORS];
    UNROLL for (int j = 0; j < PANEL_VECTORS; j++)
        scales[j] = load_scales(group, j);
    UNROLL for (int i = 0; i < rows; i++) {
        vec scale = v_set(PIECE(i)->scale);
        UNROLL for (int j = 0; j < PANEL_VECTORS; j++) {
            float *sum = sums + i * PANEL + j * LANES;
            v_store(sum, v_fma(end_steps(dots[i][j], format) * scale, scales[j], v_load(sum)));
        }
    }
#undef PIECE
}

INLINE void multiply_integer_tile(const IntegerTile *tile, const int rows, const Format format) {
    const bool packed = rows <= FEW_ROWS;
    IntegerTile t = *tile;
    UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int j = 0; j < PANEL_VECTORS; j++)
            v_store(t.sums + i * PANEL + j * LANES, v_zero());
    for (uintptr_t until = t.ahead; t.groups > 0; t.groups--) {
        const uintptr_t jump = t.ahead < t.end ? 0 : t.jump;
        for (until += t.ahead_step; t.ahead < until; t.ahead += CACHE_LINE) /* slower if unrolled */
            packed ? prefetch_near(t.ahead + jump) : prefetch(t.ahead + jump);
        if (rows > 2) /* the sums cannot stay in registers: keep the compiler from trying */
            __asm__("" : "+r"(t.sums) : : "memory");
        multiply_group(t.sums, t.pieces, t.weights, rows, packed, format);
        t.pieces += rows * piece_bytes(format);
        t.weights += packed ? panel_bytes(format, GROUP) : unpacked_group_bytes(format);
    }
}

INLINE void choose_integer_tile(const IntegerTile *tile, isize rows, const Format format) {
    switch (rows) {
    case 1: multiply_integer_tile(tile, 1, format); break;
    case 2: multiply_integer_tile(tile, 2, format); break;
    case 3: multiply_integer_tile(tile, 3, format); break;
    case 4: multiply_integer_tile(tile, 4, format); break;
    case 5: multiply_integer_tile(tile, 5, format); break;
    default: multiply_integer_tile(tile, TILE_ROWS, format);
    }
}

NOINLINE void multiply_integers(const IntegerTile *tile, isize rows, Format format) {
    WITH_LEVELS(format, choose_integer_tile, tile, rows)
}

/* A row's sums += x @ a packed group, in floats. */
INLINE void multiply_floats(float *sums, const float *x, const char *group, isize count,
                            const Format format) {
    for (isize k = 0; k < count; k++)
        UNROLL for (int j = 0; j < PANEL_VECTORS; j++) {
            vec w = load_weights(group, k, j, format);
            v_store(sums + j * LANES, v_fma(v_set(x[k]), w, v_load(sums + j * LANES)));
        }
}
