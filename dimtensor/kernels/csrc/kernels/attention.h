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
    KEY_BLOCK = 16 * TILE_ROWS,
    FEW_QUERIES = 3, /* up to so many are quicker one by one */
};

typedef struct {
    Array out;
    Problem p;
    isize blocks; /* of queries, in a head */
} AttentionArgs;

static void attend_block(const Head *h, isize first_query, isize queries, float *out, isize stride,
                         float *scratch) {
    const Problem *p = h->p;
    float *scores = scratch, *q = scores + KEY_BLOCK * PANEL, *sums = q + p->depth * PANEL;
    fill_queries(h, q, first_query, queries);
    memset(sums, 0, (size_t)p->value_depth * PANEL * sizeof(float));
    Running running[PANEL_VECTORS];
    for (int i = 0; i < PANEL_VECTORS; i++)
        running[i] = RUNNING_START;

    EACH_SPAN(span, h, KEY_BLOCK, first_query, queries) {
        score_span(h, scores, q, span);
        for (isize i = span.lane; i < queries; i += LANES) {
            scale_column(sums + i, p->value_depth,
                         absorb_scores(&running[i / LANES], scores + i, span.keys));
            drop_column(h, scores + i, span.first_key, span.keys, first_query + i);
        }
        multiply_panel(sums + span.lane, transposed(matrix_from(h->v, span.first_key, 0)),
                       scores + span.lane, p->value_depth, span.keys, span.queries, ADD,
                       NO_PREFETCH);
    }
    for (isize i = 0; i < queries; i += LANES)
        scale_column(sums + i, p->value_depth, normaliser(running[i / LANES].total));
    store_transposed(out, stride, sums, p->value_depth, queries);
}

static void attention_task(const void *args, isize index, void *scratch) {
    const AttentionArgs *a = args;
    const Problem *p = &a->p;
    isize batch = index / a->blocks / p->heads, head = index / a->blocks % p->heads;
    isize first = index % a->blocks * PANEL, queries = min(PANEL, p->queries - first);
    Head h = from_query(head_of(p, batch, head), first);
    Matrix result = matrix_from(head_matrix(p, &a->out, batch, head), first, 0);
    float *out = (float *)result.data;
    if (queries > FEW_QUERIES) {
        attend_block(&h, first, queries, out, result.row_stride, scratch);
        if (!has_nan(result, queries, p->value_depth))
            return;
    }
    /* A tile gives a hidden value the weight 0, which does not stop a NaN: do such rows again. */
    for (isize i = 0; i < queries; i++)
        if (queries <= FEW_QUERIES || has_nan(matrix_from(result, i, 0), 1, p->value_depth))
            attend_row(&h, first + i, out + i * result.row_stride);
}

static Status attention(void *args) {
    AttentionArgs *a = args;
    Problem *p = &a->p;
    Status status = check_problem(p, &a->out);
    if (status || size_of(&a->out) == 0)
        return status;
    a->blocks = ceil_div(p->queries, PANEL);
    size_t scratch = (size_t)(KEY_BLOCK + p->depth + p->value_depth) * PANEL * sizeof(float);
    isize tasks = p->batches * p->heads * a->blocks;
    return pool_run(attention_task, a, tasks, problem_cycles(p), scratch);
}

KERNEL(attention, AttentionArgs,
       OUT(AttentionArgs, out, FLOAT32, VECTORS),
       PROBLEM_PARAMS(AttentionArgs));
