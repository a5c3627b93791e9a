/* Rounds rows of activations to levels, for a product with int8 or int4 weights.
 *
 * Each GROUP inputs of a row become a Piece: a scale, and levels of 8 or 16 bits (see dots.h). Two
 * kinds of group get an Extra as well, which the product adds after all the row's pieces:
 *
 *   - One with an outlier, which makes 8-bit levels too coarse for the other inputs. What they
 *     missed is rounded again, into a second piece.
 *   - One that is not finite, or so huge or tiny that its scale could leave float32's range. Its
 *     piece is zero, and the product takes the group as floats.
 *
 * All of this depends on the row alone. */

/* An outlier is this many times the row's typical magnitude, the geometric mean over its groups of
 * their mean magnitudes. About a tenth of a transformer's groups then have one. Weights of 4 bits
 * are so coarse themselves that only the worst outliers matter. */
#define OUTLIER_RATIO(format) ((format) == AS_INT4 ? 24.0f : 12.0f)
#define SMALLEST_ROUNDED 0x1p-100f
#define LARGEST_ROUNDED 0x1p100f

typedef struct {
    float scale;
    int32_t offset; /* see sum_offset */
    int32_t words[]; /* one for each step */
} Piece;

INLINE isize piece_bytes(Format format) {
    return sizeof(Piece) + group_steps(format) * sizeof(int32_t);
}

typedef struct {
    isize group;
    bool as_floats;
    _Alignas(Piece) char piece[sizeof(Piece) + GROUP]; /* the second one, unless `as_floats` */
} Extra;

typedef struct {
    vec vectors[GROUP / LANES];
} Floats;

INLINE Floats load_group(const float *x, isize count) {
    Floats group;
    if (count >= GROUP) {
        UNROLL for (int j = 0; j < GROUP / LANES; j++)
            group.vectors[j] = v_load(x + j * LANES);
    } else {
        UNROLL for (int j = 0; j < GROUP / LANES; j++)
            group.vectors[j] =
                j * LANES < count ? v_load_n(x + j * LANES, count - j * LANES) : v_zero();
    }
    return group;
}

/* Fills in `piece` from floats of at most `largest`, and returns what it misses of them. */
INLINE Floats round_group(Piece *piece, Floats group, float largest, const Format format) {
    const float limit = takes_shorts(format) ? INT16_MAX : INT8_MAX;
    const vec rounder = v_set(0x1.8p23f); /* adding it leaves an integer in the lowest bits */
    const vec inverse = v_set(limit / largest);
    const float scale = piece->scale = largest * (1 / limit);
    vint levels[GROUP / LANES];
    vec total = v_zero();
    UNROLL for (int j = 0; j < GROUP / LANES; j++) {
        vec shifted = v_fma(group.vectors[j], inverse, rounder), level = shifted - rounder;
        levels[j] = (vint)((vbits)shifted - (vbits)rounder);
        total = j ? total + level : level;
        group.vectors[j] = v_fma(level, v_set(-scale), group.vectors[j]);
    }
    store_steps(piece->words, levels, format);
    piece->offset = sum_offset((int32_t)lrintf(v_sum(total)), format);
    return group;
}

/* Puts the largest magnitude of each group into its piece's scale, or NaN if the group is not to be
 * rounded. Returns the row's typical magnitude. */
INLINE float measure_row(char *pieces, isize stride, const float *x, isize inputs) {
    uint64_t logarithms = 0, counted = 0; /* a float's bits are near enough to its logarithm */
    uint32_t bits;
    for (isize start = 0; start < inputs; start += GROUP, pieces += stride) {
        Floats group = load_group(x + start, inputs - start);
        vec top = v_abs(group.vectors[0]), sum = top;
        UNROLL for (int j = 1; j < GROUP / LANES; j++) {
            top = v_max(top, v_abs(group.vectors[j]));
            sum += v_abs(group.vectors[j]);
        }
        float total = v_sum(sum), largest = v_largest(top);
        if (total > SMALLEST_ROUNDED && total < LARGEST_ROUNDED) {
            float mean = total / GROUP;
            memcpy(&bits, &mean, sizeof bits);
            logarithms += bits, counted++;
        } else if (total != 0) {
            largest = NAN;
        }
        ((Piece *)pieces)->scale = largest;
    }
    float typical;
    bits = counted ? (uint32_t)(logarithms / counted) : 0;
    memcpy(&typical, &bits, sizeof typical);
    return typical;
}

/* Writes a row's pieces, `stride` bytes apart, and its extras. Returns the end of those. */
INLINE Extra *round_row(char *pieces, isize stride, Extra *extra, const float *x, isize inputs,
                        const Format format) {
    const float outlier = OUTLIER_RATIO(format) * measure_row(pieces, stride, x, inputs);
    for (isize start = 0; start < inputs; start += GROUP, pieces += stride) {
        Piece *piece = (Piece *)pieces;
        const float largest = piece->scale;
        if (!(largest > 0)) {
            memset(piece, 0, piece_bytes(format));
            if (isnan(largest))
                *extra++ = (Extra){.group = start / GROUP, .as_floats = true};
            continue;
        }
        Floats missed = round_group(piece, load_group(x + start, inputs - start), largest, format);
        if (!takes_shorts(format) && largest > outlier) {
            extra->group = start / GROUP, extra->as_floats = false;
            round_group((Piece *)extra++->piece, missed, piece->scale / 2, format);
        }
    }
    return extra;
}
