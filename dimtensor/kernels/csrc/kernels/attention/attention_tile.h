/* What attention and its gradient do to tiles of scores, which have a query in each lane. */

/* A tile of the scores, which is held transposed: a panel [keys][queries]. */
typedef struct {
    isize first_key, keys, first_query, queries;
    isize lane; /* where its first query is in the panel */
} Span;

/* How many queries from `first_query` on do not see `key`, as it is ahead; may be negative. */
INLINE isize blind_queries(const Problem *p, isize key, isize first_query) {
    return key - place_of(p, first_query) - keys_ahead(p);
}

/* Tiles follow the diagonal in stairs, leaving out queries that see none of their keys. */
enum { STAIR = LANES };

/* The end of the keys that have a score in the given lane of a panel of queries. */
INLINE isize stair_end(const Head *h, isize first_query, isize queries, isize lane) {
    return end_key_for(h, first_query + min(round_up(lane + 1, STAIR), queries) - 1);
}

INLINE Span span_from(const Head *h, isize key, isize limit, isize first_query, isize queries) {
    isize lane = max(blind_queries(h->p, key, first_query), 0) / STAIR * STAIR;
    isize keys = min(limit, stair_end(h, first_query, queries, lane) - key);
    return (Span){key, keys, first_query + lane, queries - lane, lane};
}

/* Loops over the tiles, of at most `limit` keys, that a panel of queries needs. */
#define EACH_SPAN(span, h, limit, first_query, queries)                                      \
    for (Span span = span_from(h, h->first_key, limit, first_query, queries); span.keys > 0; \
         span = span_from(h, span.first_key + span.keys, limit, first_query, queries))

/* Adds the bias to a tile of scores, and sets those of hidden keys to -inf. */
static void hide_scores(const Head *h, float *scores, Span span) {
    const vec hidden = v_set(-INFINITY);
    const bool has_offsets = h->mask || h->bias.data;
    const bool by_key_alone = !h->mask_query_stride && !h->bias.row_stride; /* as for padding */
    float offsets[PANEL];
    if (has_offsets)
        memset(offsets, 0, sizeof offsets);
    isize key = span.first_key;
    if (!has_offsets && !h->key_mask && !h->p->window) /* only the diagonal hides */
        key += min(max(1 - blind_queries(h->p, key, span.first_query), 0), span.keys);
    scores += (key - span.first_key) * PANEL;
    for (; key < span.first_key + span.keys; key++, scores += PANEL) {
        if (has_offsets) {
            for (isize i = 0; i < (by_key_alone ? 1 : span.queries); i++)
                offsets[i] = score_offset(h, span.first_query + i, key);
            for (isize i = 0; i < span.queries; i += LANES) {
                vec offset = by_key_alone ? v_set(offsets[0]) : v_load(offsets + i);
                vec sum = v_load(scores + i) + offset;
                v_store(scores + i, v_select(v_equal(offset, hidden), hidden, sum));
            }
        }
        isize blind = blind_queries(h->p, key, span.first_query);
        blind = key_is_shown(h, key) ? blind : span.queries;
        for (isize i = 0; i < blind; i += LANES) {
            vmask is_blind = v_less(v_counting(), v_set((float)(blind - i)));
            v_store(scores + i, v_select(is_blind, hidden, v_load(scores + i)));
        }
        if (!h->p->window)
            continue;
        isize last = key + h->p->window - 1 - place_of(h->p, span.first_query); /* that sees it */
        for (isize i = max(last + 1, 0) / LANES * LANES; i < span.queries; i += LANES) {
            vmask is_past = v_less(v_set((float)(last - i)), v_counting());
            v_store(scores + i, v_select(is_past, hidden, v_load(scores + i)));
        }
    }
}

/* Fills a tile of `scores`, from `q`, the panel of scaled queries. */
static void score_span(const Head *h, float *scores, const float *q, Span span) {
    multiply_panel(scores + span.lane, matrix_from(h->k, span.first_key, 0), q + span.lane,
                   span.keys, h->p->depth, span.queries, SET, NO_PREFETCH);
    hide_scores(h, scores + span.lane, span);
}

/* A running softmax for LANES queries. `peak` starts finite, so that -inf - peak is never NaN. */
typedef struct {
    vec peak, total;
} Running;

#define RUNNING_START ((Running){v_set(-FLT_MAX), v_zero()})

/* Turns one vector's width of a panel of scores into exp(score - peak), and returns the factor by
 * which what was summed under the earlier peak must shrink. */
INLINE vec absorb_scores(Running *running, float *scores, isize keys) {
    vec peak = running->peak, total = v_zero();
    isize j = 0;
    for (; j + 4 <= keys; j += 4) { /* in fours, which shortens the chain of dependencies */
        const float *four = scores + j * PANEL;
        peak = v_max(v_max(v_max(v_load(four), v_load(four + PANEL)),
                           v_max(v_load(four + 2 * PANEL), v_load(four + 3 * PANEL))), peak);
    }
    for (; j < keys; j++)
        peak = v_max(v_load(scores + j * PANEL), peak);
    for (j = 0; j < keys; j++) {
        vec weight = v_exp_negative(v_load(scores + j * PANEL) - peak);
        v_store(scores + j * PANEL, weight);
        total += weight;
    }
    vec shrink = v_exp_negative(running->peak - peak);
    *running = (Running){peak, v_fma(running->total, shrink, total)};
    return shrink;
}

/* 1 / total, or 0 for a query with nothing to attend to. */
INLINE vec normaliser(vec total) {
    return v_select(v_equal(total, v_zero()), v_zero(), 1.0f / total);
}

INLINE void scale_column(float *panel, isize rows, vec factor) {
    for (isize i = 0; i < rows; i++)
        v_store(panel + i * PANEL, v_load(panel + i * PANEL) * factor);
}

/* The panel [D][queries] of queries times the scale. */
static void fill_queries(const Head *h, float *q, isize first_query, isize queries) {
    fill_panel(q, transposed(matrix_from(h->q, first_query, 0)), h->p->depth, queries);
    for (isize i = 0; i < queries; i += LANES)
        scale_column(q + i, h->p->depth, v_set((float)h->p->scale));
}

static bool has_nan(Matrix m, isize rows, isize cols) {
    vec found = v_zero();
    for (isize row = 0; row < rows; row++)
        EACH_VECTOR(i, n, cols, {
            vec value = v_load_n(row_at(m, row) + i, n);
            found = v_select(v_equal(value, value), found, value);
        });
    return isnan(v_sum(found));
}
