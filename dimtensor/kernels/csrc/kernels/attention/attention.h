/* softmax(q @ k.T * scale + bias) @ v, without ever holding more than a tile of the scores.
 *
 * A task takes up to PANEL queries of one head, and works transposed, with a query in each lane:
 *
 *     scores [keys][queries]  =  k [keys][D]       @  q.T [D][queries]
 *     sums   [Dv][queries]   +=  v.T [Dv][keys]    @  exp(scores - peak) [keys][queries]
 *
 * So k and v are the micro-kernel's unpacked operand, read where they lie, and the running softmax
 * needs no sum across lanes. */

enum {
    KEY_BLOCK = 22 * TILE_ROWS, /* 128 keys fit */
    ROWS_PER_FETCH = LANES / 2,
    FEW_QUERIES = 3, /* up to so many are quicker as rows, and more where heads share keys */
};

typedef struct {
    Array out;
    Problem p;
    isize blocks; /* of queries, in a head */
} AttentionArgs;

/* The same block's rows in the next head. Heads often lie side by side, each in a few cache lines
 * of a long row, and the processor foresees no such pattern. */
typedef struct {
    Matrix q, k, v, out;
    isize row, end; /* the queries that are still to be fetched */
} Upcoming;

static void fetch_upcoming(Upcoming *next, const Problem *p, isize rows) {
    for (const isize end = min(next->row + rows, next->end); next->row < end; next->row++) {
        prefetch_floats(row_at(next->q, next->row), p->depth);
        prefetch_floats(row_at(next->out, next->row), p->value_depth);
        const isize key = place_of(p, next->row);
        if (next->k.data && key >= 0) {
            prefetch_floats(row_at(next->k, key), p->depth);
            prefetch_floats(row_at(next->v, key), p->value_depth);
        }
    }
}

static Upcoming upcoming_head(const AttentionArgs *a, isize index, isize first, isize queries) {
    const Problem *p = &a->p;
    const isize batch = index / p->heads, head = index % p->heads, share = p->heads / p->groups;
    if (batch == p->batches)
        return (Upcoming){0};
    Upcoming next = {.q = head_matrix(p, &p->q, batch, head), .row = first, .end = first + queries,
                     .out = head_matrix(p, &a->out, batch, head)};
    if (head % share == 0) {
        next.k = head_matrix(p, &p->k, batch, head / share);
        next.v = head_matrix(p, &p->v, batch, head / share);
    }
    return next;
}

/* Divides the sums by their totals. False if one of them is not finite. */
INLINE bool normalise_sums(float *sums, isize rows, const Running *running, isize queries) {
    vbits flaws = {0};
    for (isize i = 0; i < queries; i += LANES) {
        const vec factor = normaliser(running[i / LANES].total);
        for (float *sum = sums + i; sum < sums + rows * PANEL; sum += PANEL) {
            const vec value = v_load(sum) * factor;
            v_store(sum, value);
            flaws |= (vbits)(value - value);
        }
    }
    return v_sum((vec)flaws) == 0;
}

/* False if a result may be NaN. */
static bool attend_block(const Head *h, isize first_query, isize queries, Matrix out,
                         Upcoming *next, float *scratch) {
    const Problem *p = h->p;
    float *scores = scratch, *q = scores + KEY_BLOCK * PANEL, *sums = q + p->depth * PANEL;
    fill_queries(h, q, first_query, queries);
    Running running[PANEL_VECTORS];
    for (int i = 0; i < PANEL_VECTORS; i++)
        running[i] = RUNNING_START;
    Update update = SET;
    if (end_key_for(h, first_query) <= h->first_key) { /* the first tile may leave queries out */
        memset(sums, 0, (size_t)p->value_depth * PANEL * sizeof(float));
        update = ADD;
    }
    EACH_SPAN(span, h, KEY_BLOCK, first_query, queries) {
        fetch_upcoming(next, p, ROWS_PER_FETCH);
        score_span(h, scores, q, span);
        for (isize i = span.lane; i < queries; i += LANES) {
            fetch_upcoming(next, p, ROWS_PER_FETCH);
            const vec shrink = absorb_scores(&running[i / LANES], scores + i, span.keys);
            if (update == ADD)
                scale_column(sums + i, p->value_depth, shrink);
            drop_column(h, scores + i, span.first_key, span.keys, first_query + i);
        }
        fetch_upcoming(next, p, ROWS_PER_FETCH);
        multiply_panel(sums + span.lane, transposed(matrix_from(h->v, span.first_key, 0)),
                       scores + span.lane, p->value_depth, span.keys, span.queries, update,
                       NO_PREFETCH);
        update = ADD;
    }
    fetch_upcoming(next, p, queries);
    const bool finite = normalise_sums(sums, p->value_depth, running, queries);
    store_transposed((float *)out.data, out.row_stride, sums, p->value_depth, queries);
    return finite;
}

static void attention_task(const void *args, isize index, void *scratch) {
    const AttentionArgs *a = args;
    const Problem *p = &a->p;
    isize batch = index / a->blocks / p->heads, head = index / a->blocks % p->heads;
    isize first = index % a->blocks * PANEL, queries = min(PANEL, p->queries - first);
    Head h = from_query(head_of(p, batch, head), first);
    Matrix out = matrix_from(head_matrix(p, &a->out, batch, head), first, 0);
    Upcoming next = upcoming_head(a, index / a->blocks + 1, first, queries);
    if (queries > FEW_QUERIES && attend_block(&h, first, queries, out, &next, scratch))
        return;
    /* A tile gives a hidden value the weight 0, which does not stop a NaN: do such rows again. */
    for (isize i = 0; i < queries; i++)
        if (queries <= FEW_QUERIES || has_nan(matrix_from(out, i, 0), 1, p->value_depth))
            attend_row(&h, first + i, (float *)row_at(out, i), scratch);
}

static Status attend_all(AttentionArgs *a) {
    const Problem *p = &a->p;
    if (p->queries <= (p->heads > p->groups ? max(LANES / 2, FEW_QUERIES) : FEW_QUERIES))
        return attend_few_queries(p, &a->out);
    a->blocks = ceil_div(p->queries, PANEL);
    size_t scratch = (size_t)(KEY_BLOCK + p->depth + p->value_depth) * PANEL * sizeof(float);
    isize tasks = p->batches * p->heads * a->blocks;
    return pool_run(attention_task, a, tasks, problem_cycles(p), scratch);
}

/* How many of a prompt's first queries are padding, which sees no key. */
static isize padding_of(const Problem *p, isize batch) {
    return min(max(head_of(p, batch, 0).first_key - place_of(p, 0), 0), p->queries);
}

/* Makes an array start at a query of a batch. */
static void advance(Array *array, const Problem *p, isize batch, isize query, isize item_bytes) {
    if (array->data) {
        isize offset = offset_of(array, p->q.shape, p->batch_rank, batch);
        offset += query ? query * array->strides[p->batch_rank + 1] : 0;
        array->data = (char *)array->data + offset * item_bytes;
    }
}

/* One prompt without its padding, so that each sum has the order that it has for the prompt alone.
 * A quantized layer would turn a change in the last bit into a whole level. */
static Status attend_unpadded(const AttentionArgs *a, isize batch) {
    const Problem *p = &a->p;
    const isize padding = padding_of(p, batch);
    for (isize head = 0; head < p->heads; head++)
        for (isize query = 0; query < padding; query++)
            memset((float *)row_at(head_matrix(p, &a->out, batch, head), query), 0,
                   (size_t)p->value_depth * sizeof(float));
    if (padding == p->queries)
        return DONE;
    AttentionArgs one = *a;
    advance(&one.out, p, batch, padding, sizeof(float));
    advance(&one.p.q, p, batch, padding, sizeof(float));
    advance(&one.p.bias, p, batch, padding, sizeof(float));
    advance(&one.p.mask, p, batch, padding, sizeof(bool));
    advance(&one.p.k, p, batch, 0, sizeof(float));
    advance(&one.p.v, p, batch, 0, sizeof(float));
    advance(&one.p.key_mask, p, batch, 0, sizeof(bool));
    one.p.batches = 1, one.p.queries -= padding;
    one.out.rows = one.p.q.rows = p->heads * one.p.queries;
    return attend_all(&one);
}

static bool has_padded_prompt(const Problem *p) {
    if (p->causal && p->key_mask.data && !p->query_seeds.data)
        for (isize batch = 0; batch < p->batches; batch++)
            if (padding_of(p, batch))
                return true;
    return false;
}

static Status attention(void *args) {
    AttentionArgs *a = args;
    Status status = check_problem(&a->p, &a->out);
    if (status || size_of(&a->out) == 0)
        return status;
    if (!has_padded_prompt(&a->p))
        return attend_all(a);
    for (isize batch = 0; batch < a->p.batches && !status; batch++)
        status = attend_unpadded(a, batch);
    return status;
}

KERNEL(attention, AttentionArgs,
       OUT(AttentionArgs, out, FLOAT32, VECTORS),
       PROBLEM_PARAMS(AttentionArgs));
