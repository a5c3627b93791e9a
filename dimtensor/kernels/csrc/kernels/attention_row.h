/* Attention for one query, as in decoding: a dot product for each key, a running softmax over
 * blocks of keys, and a weighted sum of values. It never reads a hidden key or its value. */

enum {
    ROW_KEY_BLOCK = 256,
    KEYS_AHEAD = 16,   /* how far ahead keys are prefetched; values are, as their keys are read */
    VALUE_VECTORS = 4, /* how much of the weighted sum is held in registers */
};

/* Some of the keys that a query attends to. */
typedef struct {
    isize count;
    isize keys[ROW_KEY_BLOCK];
    float scores[ROW_KEY_BLOCK];
} KeyList;

INLINE void prefetch_floats(const float *p, isize rows_ahead, isize stride) {
    prefetch((uintptr_t)p + (uintptr_t)rows_ahead * (uintptr_t)stride * sizeof(float));
}

static void score_keys(KeyList *list, const Head *h, isize query, isize first, isize end) {
    const float *q = row_at(h->q, query), scale = (float)h->p->scale;
    const isize depth = h->p->depth;
    isize count = 0;
    for (isize key = first; key < end; key++) {
        float offset = score_offset(h, query, key);
        if (offset == -INFINITY || !key_is_shown(h, key))
            continue;
        const float *k = row_at(h->k, key);
        vec dot = v_zero();
        EACH_VECTOR(i, n, depth, {
            prefetch_floats(k + i, KEYS_AHEAD, h->k.row_stride);
            prefetch((uintptr_t)row_at(h->v, key) + (uintptr_t)i * sizeof(float));
            dot = v_fma(v_load_n(q + i, n), v_load_n(k + i, n), dot);
        });
        list->keys[count] = key;
        list->scores[count++] = v_sum(dot) * scale + offset;
    }
    list->count = count;
}

/* out = out * shrink + the listed values, weighted by their scores; for `vectors` vectors, of
 * which the last has `n` floats. */
INLINE void add_values(float *out, float shrink, const KeyList *list, Matrix v, const int vectors,
                       isize n) {
    vec sums[VALUE_VECTORS];
    UNROLL for (int j = 0; j < vectors; j++)
        sums[j] = v_zero();
    for (isize i = 0; i < list->count; i++) {
        const float *value = row_at(v, list->keys[i]);
        UNROLL for (int j = 0; j < vectors; j++)
            sums[j] = v_fma(v_set(list->scores[i]), v_load_n(value + j * LANES, n), sums[j]);
    }
    UNROLL for (int j = 0; j < vectors; j++)
        v_store_n(out + j * LANES, n, v_fma(v_load_n(out + j * LANES, n), v_set(shrink), sums[j]));
}

static void attend_row(const Head *h, isize query, float *out) {
    const isize width = h->p->value_depth, end = end_key_for(h, query);
    float peak = -FLT_MAX;
    double total = 0;
    memset(out, 0, (size_t)width * sizeof(float));
    for (isize first = from_query(*h, query).first_key; first < end; first += ROW_KEY_BLOCK) {
        KeyList list;
        score_keys(&list, h, query, first, min(first + ROW_KEY_BLOCK, end));
        float higher = fmaxf(peak, row_max(list.scores, list.count));
        float shrink = v_exp_negative(v_set(peak - higher))[0];
        total = total * shrink + sum_exp(list.scores, list.scores, list.count, higher);
        peak = higher;
        drop_listed(h, list.scores, list.keys, list.count, query);
        isize i = 0;
        for (; i + VALUE_VECTORS * LANES <= width; i += VALUE_VECTORS * LANES)
            add_values(out + i, shrink, &list, matrix_from(h->v, 0, i), VALUE_VECTORS, LANES);
        for (; i < width; i += LANES)
            add_values(out + i, shrink, &list, matrix_from(h->v, 0, i), 1, width - i);
    }
    scale_floats(out, out, width, total == 0 ? 0.0f : (float)(1 / total));
}
