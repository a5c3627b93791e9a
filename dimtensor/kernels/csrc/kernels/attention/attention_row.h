/* Attention for a few queries, as in decoding: a dot product for each key, a running softmax over
 * blocks of keys, and a weighted sum of values. It never reads a hidden key or its value.
 *
 * A row is one query of one head. All the rows that share a key head take their turn at a block
 * while it is in the first-level cache, and the next block is fetched meanwhile. The rows of a
 * bundle, which are one query's in neighbouring heads, share each load as well. */

enum {
    ROW_KEY_BLOCK = 32,
    KEYS_TOGETHER = 4, /* as many as `v_store_sums` takes */
    VALUE_VECTORS = 4, /* how much of a weighted sum is held in registers */
    BUNDLE = REGISTERS < 32 ? 3 : 4,
    MOST_PARTIALS = 16, /* of one row */
};

/* Some queries of some heads. Their Partials lie side by side, as [queries][heads]. */
typedef struct {
    isize first_query, queries, heads;
} Rows;

/* What a row has gathered from some of the keys, each weighted by exp(score - peak). */
typedef struct {
    vec total;  /* its lanes add up to the sum of the weights */
    float peak; /* starts finite, so that -inf - peak is never NaN */
    _Alignas(CACHE_LINE) float sums[];
} Partial;

INLINE isize partial_bytes(const Problem *p) {
    return (isize)sizeof(Partial) + round_up(p->value_depth * (isize)sizeof(float), CACHE_LINE);
}

INLINE Partial *partial_at(Partial *first, const Problem *p, isize i) {
    return (Partial *)((char *)first + i * partial_bytes(p));
}

/* The keys of a block that a query attends to, and what the bias adds to their scores. */
typedef struct {
    isize count;
    isize keys[ROW_KEY_BLOCK + KEYS_TOGETHER]; /* the last is repeated, to make up the number */
    float offsets[ROW_KEY_BLOCK];
} KeyList;

static void list_keys(KeyList *list, const Head *h, isize query, isize first, isize end) {
    first = max(first, first_key_for(h, query)), end = min(end, end_key_for(h, query));
    isize count = 0;
    if (h->mask || h->bias.data || h->key_mask) {
        for (isize key = first; key < end; key++) {
            const float offset = score_offset(h, query, key);
            list->keys[count] = key, list->offsets[count] = offset;
            count += offset != -INFINITY && key_is_shown(h, key);
        }
    } else {
        for (; count < end - first; count++)
            list->keys[count] = first + count;
    }
    for (isize i = count; i % KEYS_TOGETHER; i++)
        list->keys[i] = list->keys[i - 1];
    list->count = count;
}

/* Prefetches the next keys and values at an even pace, so that memory never waits for arithmetic.
 * It serves rows that follow each other, as in a cache. */
typedef struct {
    uintptr_t keys, values;
    isize lines; /* of each, for every KEYS_TOGETHER keys or values that are used */
} Feed;

INLINE void feed(Feed *f) {
    for (isize i = 0; i < f->lines; i++, f->keys += CACHE_LINE, f->values += CACHE_LINE) {
        prefetch_near(f->keys);
        prefetch_near(f->values);
    }
}

/* Prefetches a block's keys and values all at once. */
INLINE void fetch_block(const Head *h, isize first, isize end) {
    for (isize key = first; key < min(first + ROW_KEY_BLOCK, end); key++) {
        prefetch_floats(row_at(h->k, key), h->p->depth);
        prefetch_floats(row_at(h->v, key), h->p->value_depth);
    }
}

/* Starts on the block at `first`, while the one before is gone through `passes` times. */
INLINE Feed start_feed(const Head *h, isize first, isize end, isize passes) {
    const isize size = sizeof(float), depth = h->p->depth, width = h->p->value_depth;
    if (h->k.row_stride != depth || h->v.row_stride != width) {
        fetch_block(h, first, end);
        return (Feed){0};
    }
    return (Feed){(uintptr_t)h->k.data + (uintptr_t)(first * depth * size),
                  (uintptr_t)h->v.data + (uintptr_t)(first * width * size),
                  ceil_div(KEYS_TOGETHER * max(depth, width) * size, passes * CACHE_LINE)};
}

typedef float Scores[BUNDLE][ROW_KEY_BLOCK];

/* The dot products of the listed keys with the rows of `q`. */
INLINE void score_keys(Scores scores, const Head *h, Matrix q, const KeyList *list, Feed *ahead,
                       const int rows) {
    for (isize at = 0; at < list->count; at += KEYS_TOGETHER) {
        vec dots[BUNDLE][KEYS_TOGETHER];
        const float *keys[KEYS_TOGETHER];
        UNROLL for (int j = 0; j < KEYS_TOGETHER; j++) {
            keys[j] = row_at(h->k, list->keys[at + j]);
            UNROLL for (int r = 0; r < rows; r++)
                dots[r][j] = v_zero();
        }
        feed(ahead);
        EACH_VECTOR(i, n, h->p->depth, {
            UNROLL for (int j = 0; j < KEYS_TOGETHER; j++) {
                const vec key = v_load_n(keys[j] + i, n);
                UNROLL for (int r = 0; r < rows; r++)
                    dots[r][j] = v_fma(v_load_n(row_at(q, r) + i, n), key, dots[r][j]);
            }
        });
        UNROLL for (int r = 0; r < rows; r++)
            v_store_sums(scores[r] + at, dots[r]);
    }
}

/* Turns one row's dot products into weights, and returns the factor by which what was summed under
 * the earlier peak must shrink. */
static vec weigh_keys(float *scores, Partial *row, const Head *h, const KeyList *list) {
    const isize count = list->count, padded = round_up(count, LANES);
    const float scale = (float)h->p->scale;
    vec peaks = v_set(row->peak), total = v_zero();
    EACH_VECTOR(i, n, count, {
        vec score = v_load_n(scores + i, n) * scale;
        if (h->bias.data)
            score += v_load_n(list->offsets + i, n);
        score = v_first(score, n, -INFINITY);
        v_store(scores + i, score);
        peaks = v_max(score, peaks);
    });
    const float peak = v_largest(peaks);
    for (isize i = 0; i < padded; i += LANES) {
        const vec weight = v_exp_negative(v_load(scores + i) - peak);
        v_store(scores + i, weight);
        total += weight;
    }
    const vec shrink = v_exp_negative(v_set(row->peak - peak));
    row->total = v_fma(row->total, shrink, total), row->peak = peak;
    return shrink;
}

/* sums = sums * shrink + the listed values, weighted; for `vectors` vectors from `col` on, each of
 * which has `n` floats. */
INLINE void add_values(Partial *const *partials, const vec *shrink, Scores weights, Matrix v,
                       isize col, const KeyList *list, Feed *ahead, const int rows,
                       const int vectors, isize n) {
    vec sums[BUNDLE][VALUE_VECTORS];
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int j = 0; j < vectors; j++)
            sums[r][j] = v_zero();
    for (isize i = 0; i < list->count; i++) {
        if (i % KEYS_TOGETHER == 0)
            feed(ahead);
        const float *value = row_at(v, list->keys[i]) + col;
        UNROLL for (int j = 0; j < vectors; j++) {
            const vec x = v_load_n(value + j * LANES, n);
            UNROLL for (int r = 0; r < rows; r++)
                sums[r][j] = v_fma(v_set(weights[r][i]), x, sums[r][j]);
        }
    }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int j = 0; j < vectors; j++) {
            float *sum = partials[r]->sums + col + j * LANES;
            v_store(sum, v_fma(v_load(sum), shrink[r], sums[r][j]));
        }
}

/* How many times `absorb_bundle` goes through the values. */
INLINE isize value_passes(isize width) {
    return width / (VALUE_VECTORS * LANES) + ceil_div(width % (VALUE_VECTORS * LANES), LANES);
}

INLINE void absorb_bundle(Partial *first, const Head *h, isize query, const KeyList *list,
                          Feed *shared, const int rows) {
    const Problem *p = h->p;
    const Matrix q = {row_at(h->q, query), p->q.strides[p->batch_rank], 1};
    _Alignas(CACHE_LINE) Scores scores;
    Partial *partials[BUNDLE];
    vec shrink[BUNDLE];
    Feed ahead = *shared;
    score_keys(scores, h, q, list, &ahead, rows);
    for (int r = 0; r < rows; r++) {
        partials[r] = partial_at(first, p, r);
        shrink[r] = weigh_keys(scores[r], partials[r], h, list);
    }
    drop_listed(h, scores[0], list->keys, list->count, query);
    isize col = 0;
    for (; col + VALUE_VECTORS * LANES <= p->value_depth; col += VALUE_VECTORS * LANES)
        add_values(partials, shrink, scores, h->v, col, list, &ahead, rows, VALUE_VECTORS, LANES);
    for (; col < p->value_depth; col += LANES)
        add_values(partials, shrink, scores, h->v, col, list, &ahead, rows, 1,
                   p->value_depth - col);
    *shared = ahead;
}

static void absorb_keys(Partial *first, const Head *h, isize query, const KeyList *list,
                        Feed *ahead, isize rows) {
    if (rows == 1)
        absorb_bundle(first, h, query, list, ahead, 1);
    else if (rows == 2)
        absorb_bundle(first, h, query, list, ahead, 2);
    else if (rows == 3 || BUNDLE == 3)
        absorb_bundle(first, h, query, list, ahead, 3);
    else
        absorb_bundle(first, h, query, list, ahead, BUNDLE);
}

/* Fills the rows' Partials from the keys `first` to `end`. `h` is the first of their heads. */
static void gather_rows(Partial *partials, const Head *h, Rows rows, isize first, isize end) {
    const Problem *p = h->p;
    memset(partials, 0, (size_t)(rows.queries * rows.heads * partial_bytes(p)));
    for (isize i = 0; i < rows.queries * rows.heads; i++)
        partial_at(partials, p, i)->peak = -FLT_MAX;
    const bool alike = heads_are_alike(p);
    const isize bundles = alike ? ceil_div(rows.heads, BUNDLE) : rows.heads;
    const isize bundle = ceil_div(rows.heads, bundles);
    const isize passes = rows.queries * bundles * (1 + value_passes(p->value_depth));
    fetch_block(h, first, end);
    for (; first < end; first += ROW_KEY_BLOCK) {
        Feed ahead = start_feed(h, first + ROW_KEY_BLOCK, end, passes);
        for (isize i = 0; i < rows.queries; i++) {
            const isize query = rows.first_query + i;
            KeyList list;
            for (isize head = 0; head < rows.heads; head += bundle) {
                const Head own = later_head(*h, head);
                if (head == 0 || !alike)
                    list_keys(&list, &own, query, first, min(first + ROW_KEY_BLOCK, end));
                absorb_keys(partial_at(partials, p, i * rows.heads + head), &own, query, &list,
                            &ahead, min(bundle, rows.heads - head));
            }
        }
    }
}

/* A row's result, from `count` Partials that lie `step` apart. */
static void finish_row(float *out, const Problem *p, Partial *partials, isize count, isize step) {
    float peak = -FLT_MAX, shrink[MOST_PARTIALS];
    vec totals = v_zero();
    for (isize i = 0; i < count; i++) {
        shrink[i] = partial_at(partials, p, i * step)->peak;
        peak = shrink[i] > peak ? shrink[i] : peak;
    }
    for (isize i = 0; i < count; i++) {
        shrink[i] = v_exp_negative(v_set(shrink[i] - peak))[0];
        totals = v_fma(partial_at(partials, p, i * step)->total, v_set(shrink[i]), totals);
    }
    const float total = v_sum(totals), factor = total == 0 ? 0.0f : 1 / total;
    EACH_VECTOR(j, n, p->value_depth, {
        vec sum = v_zero();
        for (isize i = 0; i < count; i++)
            sum = v_fma(v_load(partial_at(partials, p, i * step)->sums + j), v_set(shrink[i]), sum);
        v_store_n(out + j, n, sum * factor);
    });
}

/* One row, from all of its keys. */
static void attend_row(const Head *h, isize query, float *out, Partial *scratch) {
    gather_rows(scratch, h, (Rows){query, 1, 1}, first_key_for(h, query), end_key_for(h, query));
    finish_row(out, h->p, scratch, 1, 0);
}
