/* Rounds the rows of a matrix to levels and scales. _rounding.py has the method, and the same steps
 * in NumPy: the two agree bit for bit, so each sum here has its order and no product is fused.
 *
 *     weights, levels        [rows][inputs]; the levels are signed bytes
 *     scales                 [rows][groups] bfloat16
 *     reaches                the levels to try for a group's largest weight
 *     importance             [inputs]
 *     directions, remedies   [inputs][DIRECTIONS], or both absent
 *
 * A task takes LANES rows, one in each lane. */

enum { DIRECTIONS = 16, BFLOAT16_SHIFT = 16 };

typedef struct {
    Array levels, scales, weights, reaches, importance, directions, remedies;
    int64_t lowest, highest, largest_scale; /* the last as the bits of a bfloat16 */
} QuantizeArgs;

/* A compiler may fuse `a * b` into the next sum, but not this. */
INLINE vec rounded_product(vec a, vec b) { return v_fma(a, b, v_zero()); }

/* Adds the second half of the terms to the first, until one is left. */
INLINE vec sum_by_halves(vec *terms, const int count) {
    UNROLL for (int half = count / 2; half; half /= 2) {
        UNROLL for (int i = 0; i < half; i++)
            terms[i] += terms[i + half];
    }
    return terms[0];
}

/* A NaN gets the lowest. */
INLINE vec nearest_level(const QuantizeArgs *a, vec x) {
    const float rounder = 0x1.8p23f;
    const vec lowest = v_set((float)a->lowest), highest = v_set((float)a->highest);
    x = v_select(v_less(lowest, x), x, lowest);
    return (v_select(v_less(x, highest), x, highest) + rounder) - rounder;
}

/* The nearest bfloat16; but a subnormal, which has too few bits to come close, goes up. */
INLINE vec nearest_scale(const QuantizeArgs *a, vec x) {
    const vec size = v_abs(x);
    const vec limit = (vec)((vbits)v_zero() + ((uint32_t)a->largest_scale << BFLOAT16_SHIFT));
    vec near = (vec)(((vbits)size + 0x8000) & 0xffff0000);
    vec up = (vec)(((vbits)size + 0xffff) & 0xffff0000);
    vec scale = v_select(v_less(size, v_set(0x1p-126f)), up, near);
    scale = v_select(v_less(size, limit), scale, limit);
    return v_select(v_less(x, v_zero()), -scale, scale);
}

/* Where the levels are symmetric, it has no sign. */
INLINE vec largest_weight(const QuantizeArgs *a, const vec group[GROUP]) {
    vec top = v_zero();
    for (int k = 0; k < GROUP; k++)
        top = v_select(v_less(v_abs(top), v_abs(group[k])), group[k], top);
    return a->lowest == -a->highest ? v_abs(top) : top;
}

static vec best_scale(const QuantizeArgs *a, const vec group[GROUP], const float *importance) {
    const float *reaches = a->reaches.data;
    const vec top = largest_weight(a, group);
    vec best = nearest_scale(a, top / reaches[0]), least = v_set(INFINITY);
    if (a->reaches.cols == 1)
        return best;
    vec shares[GROUP], misses[GROUP];
    for (int k = 0; k < GROUP; k++)
        shares[k] = group[k] / top;
    for (isize i = 0; i < a->reaches.cols; i++) {
        const vec scale = nearest_scale(a, top / reaches[i]), reach = top / scale;
        for (int k = 0; k < GROUP; k++) {
            vec exact = rounded_product(shares[k], reach), miss = exact - nearest_level(a, exact);
            misses[k] = rounded_product(miss * miss, v_set(importance[k]));
        }
        vec error = sum_by_halves(misses, GROUP) / (reach * reach);
        best = v_select(v_less(error, least), scale, best);
        least = v_select(v_less(error, least), error, least);
    }
    return best;
}

/* The value for this input that best makes up for the `drift` that earlier ones have left. */
INLINE vec remedied(const QuantizeArgs *a, vec weight, isize input, const vec drift[DIRECTIONS]) {
    if (!a->remedies.data)
        return weight;
    vec terms[DIRECTIONS];
    UNROLL for (int i = 0; i < DIRECTIONS; i++)
        terms[i] = rounded_product(drift[i], v_set(row_of(&a->remedies, input)[i]));
    return weight - sum_by_halves(terms, DIRECTIONS);
}

INLINE int8_t *level_of(const QuantizeArgs *a, isize row, isize input) {
    return (int8_t *)a->levels.data + row * a->levels.row_stride + input;
}

INLINE uint16_t *scale_of(const QuantizeArgs *a, isize row, isize input) {
    return (uint16_t *)a->scales.data + row * a->scales.row_stride + input / GROUP;
}

static void quantize_group(const QuantizeArgs *a, isize first, isize start, vec drift[DIRECTIONS]) {
    const isize rows = min(LANES, a->weights.rows - first);
    const isize count = min(GROUP, a->weights.cols - start);
    vec group[GROUP] = {0}, aims[GROUP] = {0};
    float importance[GROUP] = {0};
    for (isize k = 0; k < count; k += LANES) {
        for (isize row = 0; row < rows; row++)
            group[k + row] = v_load_n(row_of(&a->weights, first + row) + start + k, count - k);
        v_transpose(group + k);
    }
    for (isize k = 0; k < count; k++) {
        aims[k] = remedied(a, group[k], start + k, drift);
        importance[k] = row_of(&a->importance, 0)[start + k];
    }
    const vec scale = best_scale(a, aims, importance);
    vint levels[GROUP];
    for (isize k = 0; k < count; k++) {
        vec level = nearest_level(a, remedied(a, group[k], start + k, drift) / scale);
        level = v_select(v_equal(scale, v_zero()), v_zero(), level);
        levels[k] = __builtin_convertvector(level, vint);
        if (a->directions.data) {
            const vec error = rounded_product(level, scale) - group[k];
            UNROLL for (int i = 0; i < DIRECTIONS; i++)
                drift[i] += rounded_product(error, v_set(row_of(&a->directions, start + k)[i]));
        }
    }
    for (isize row = 0; row < rows; row++) {
        int8_t *out = level_of(a, first + row, start);
        for (isize k = 0; k < count; k++)
            out[k] = (int8_t)levels[k][row];
        *scale_of(a, first + row, start) = (uint16_t)(((vbits)scale)[row] >> BFLOAT16_SHIFT);
    }
}

/* Whether some scale holds a group's weights as they are. With `write`, they are then stored. */
static bool fit_group(const QuantizeArgs *a, isize row, isize start, bool write) {
    const float *weights = row_of(&a->weights, row) + start;
    const isize count = min(GROUP, a->weights.cols - start);
    float top = 0;
    for (isize k = 0; k < count; k++)
        top = fabsf(top) < fabsf(weights[k]) ? weights[k] : top;
    top = a->lowest == -a->highest ? -fabsf(top) : top;
    for (int64_t reach = a->lowest; reach < 0; reach++) {
        const float scale = top == 0 ? 0 : top / (float)reach;
        uint32_t bits;
        memcpy(&bits, &scale, sizeof bits);
        bool fits = !(uint16_t)bits && (bits & ~SIGN_BIT) >> BFLOAT16_SHIFT <= a->largest_scale;
        int8_t levels[GROUP];
        for (isize k = 0; fits && k < count; k++) {
            const float level = scale == 0 ? 0 : rintf(weights[k] / scale);
            fits = level >= a->lowest && level <= a->highest && level * scale == weights[k];
            levels[k] = fits ? (int8_t)level : 0;
        }
        if (fits && write) {
            memcpy(level_of(a, row, start), levels, count);
            *scale_of(a, row, start) = (uint16_t)(bits >> BFLOAT16_SHIFT);
        }
        if (fits)
            return true;
    }
    return false;
}

static bool fit_row(const QuantizeArgs *a, isize row, bool write) {
    for (isize start = 0; start < a->weights.cols; start += GROUP)
        if (!fit_group(a, row, start, write))
            return false;
    return true;
}

static void quantize_task(const void *args, isize index, void *scratch) {
    (void)scratch;
    const QuantizeArgs *a = args;
    const isize first = index * LANES;
    vec drift[DIRECTIONS] = {0};
    for (isize start = 0; start < a->weights.cols; start += GROUP)
        quantize_group(a, first, start, drift);
    for (isize row = first; row < min(first + LANES, a->weights.rows); row++)
        if (fit_row(a, row, false))
            fit_row(a, row, true);
}

static Status quantize(void *args) {
    const QuantizeArgs *a = args;
    const Array *weights = &a->weights, *directions = &a->directions;
    REQUIRE(weights->rank == 2 && same_shape(weights, &a->levels) && a->scales.rank == 2 &&
                a->scales.rows == weights->rows && a->scales.cols == ceil_div(weights->cols, GROUP),
            "there must be a level for each weight of a matrix, and a scale for each group");
    REQUIRE(a->reaches.rank == 1 && a->reaches.cols > 0, "there must be a list of reaches");
    REQUIRE(absent_or_vector(&a->importance, weights->cols), "each input needs its importance");
    REQUIRE(!directions->data == !a->remedies.data, "directions and remedies go together");
    REQUIRE(!directions->data ||
                (directions->rank == 2 && directions->rows == weights->cols &&
                 directions->cols == DIRECTIONS && same_shape(directions, &a->remedies)),
            "each input needs its directions and remedies");
    REQUIRE(-INT8_MAX <= a->lowest && a->lowest < 0 && 0 < a->highest && a->highest <= INT8_MAX &&
                0 < a->largest_scale && a->largest_scale <= INT16_MAX,
            "the levels or the scales are out of range");
    if (size_of(weights) == 0)
        return DONE;
    const double cycles = (double)size_of(weights) * (double)(2 + a->reaches.cols);
    return pool_run(quantize_task, a, ceil_div(weights->rows, LANES), cycles, 0);
}

KERNEL(quantize, QuantizeArgs,
       OUT(QuantizeArgs, levels, UINT8, ROWS),
       OUT(QuantizeArgs, scales, UINT16, ROWS),
       IN(QuantizeArgs, weights, FLOAT32, ROWS),
       IN(QuantizeArgs, reaches, FLOAT32, DENSE),
       IN(QuantizeArgs, importance, FLOAT32, DENSE),
       MAYBE_IN(QuantizeArgs, directions, FLOAT32, DENSE),
       MAYBE_IN(QuantizeArgs, remedies, FLOAT32, DENSE),
       INT(QuantizeArgs, lowest),
       INT(QuantizeArgs, highest),
       INT(QuantizeArgs, largest_scale));
