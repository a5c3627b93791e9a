/* The gradients of attention with respect to q, k and v. Nothing is saved by the forward pass.
 *
 * A task owns one key head, so it alone adds to that head's dk and dv. For each PANEL queries it
 * holds two panels [K][queries], which keeps memory linear in K:
 *
 *     P  = softmax(k @ q.T * scale + bias)        dv  += P @ grad
 *     dP = v @ grad.T                             dk  += dS @ q
 *     dS = P * (dP - sum(P * dP)) * scale         dq.T = k.T @ dS
 *
 * Dropout multiplies dP by its factors before that, and P for dv alone.
 *
 * A weight of 0 does not stop a hidden NaN, so the kernel declines if a gradient has one. */

enum { BACKWARD_KEY_BLOCK = 2 * KEY_BLOCK };

typedef struct {
    Array dq, dk, dv, grad;
    Problem p;
    atomic_bool *found_nan;
} AttentionBackwardArgs;

/* Panels in a task's scratch memory. */
typedef struct {
    float *q, *grad, *dq; /* transposed: [D][queries], [Dv][queries], [D][queries] */
    float *weights, *ds;  /* P, and dP that becomes dS: [K][queries] */
    float *dk, *dv;       /* for each PANEL features, [K][features] */
    float *block;         /* some of q or grad: [queries][features] */
} Panels;

/* Lays the panels out in `scratch`, unless it is NULL, and returns the bytes that they take. */
static size_t lay_out_panels(Panels *s, const Problem *p, float *scratch) {
    const struct {
        float **panel;
        isize rows;
    } parts[] = {
        {&s->q, p->depth},
        {&s->grad, p->value_depth},
        {&s->dq, p->depth},
        {&s->weights, p->keys},
        {&s->ds, p->keys},
        {&s->dk, ceil_div(p->depth, PANEL) * p->keys},
        {&s->dv, ceil_div(p->value_depth, PANEL) * p->keys},
        {&s->block, PANEL},
    };
    isize floats = 0;
    for (size_t i = 0; i < sizeof parts / sizeof *parts; floats += parts[i++].rows * PANEL)
        *parts[i].panel = scratch ? scratch + floats : NULL;
    return (size_t)floats * sizeof(float);
}

/* Turns scores into P and dP into dS, for one vector's width of queries. */
static void softmax_gradient(float *weights, float *ds, isize keys, float scale) {
    Running running = RUNNING_START;
    absorb_scores(&running, weights, keys);
    vec factor = normaliser(running.total), expected = v_zero();
    for (isize j = 0; j < keys * PANEL; j += PANEL)
        expected = v_fma(v_load(weights + j), v_load(ds + j), expected);
    expected *= factor;
    for (isize j = 0; j < keys * PANEL; j += PANEL) {
        vec weight = v_load(weights + j) * factor;
        v_store(weights + j, weight);
        v_store(ds + j, weight * (v_load(ds + j) - expected) * scale);
    }
}

/* sums[keys][width] += tile[keys][queries] @ rows[queries][width], within the span. */
static void add_to_keys(const Head *h, float *sums, const float *tile, Matrix rows, isize width,
                        Span span, float *block) {
    for (isize col = 0; col < width; col += PANEL, sums += h->p->keys * PANEL) {
        isize cols = min(PANEL, width - col);
        fill_panel(block, matrix_from(rows, span.first_query, col), span.queries, cols);
        multiply_panel(sums + span.first_key * PANEL, panel_matrix(tile), block, span.keys,
                       span.queries, cols, CONTINUE, NO_PREFETCH);
    }
}

/* Adds these queries' share to s->dk and s->dv, and leaves their dq in s->dq. */
static void backward_block(const Head *h, const Panels *s, Matrix grad, isize first,
                           isize queries) {
    const Problem *p = h->p;
    fill_queries(h, s->q, first, queries);
    fill_panel(s->grad, transposed(matrix_from(grad, first, 0)), p->value_depth, queries);
    memset(s->dq, 0, (size_t)p->depth * PANEL * sizeof(float));
    EACH_SPAN(span, h, BACKWARD_KEY_BLOCK, first, queries) {
        isize at = span.first_key * PANEL;
        score_span(h, s->weights + at, s->q, span);
        multiply_panel(s->ds + at + span.lane, matrix_from(h->v, span.first_key, 0),
                       s->grad + span.lane, span.keys, p->value_depth, span.queries, SET,
                       NO_PREFETCH);
    }
    for (isize i = 0; i < queries; i += LANES) {
        isize at = h->first_key * PANEL + i, keys = stair_end(h, first, queries, i) - h->first_key;
        drop_column(h, s->ds + at, h->first_key, keys, first + i);
        softmax_gradient(s->weights + at, s->ds + at, keys, (float)p->scale);
        drop_column(h, s->weights + at, h->first_key, keys, first + i);
    }
    EACH_SPAN(span, h, BACKWARD_KEY_BLOCK, first, queries) {
        isize at = span.first_key * PANEL + span.lane;
        add_to_keys(h, s->dv, s->weights + at, grad, p->value_depth, span, s->block);
        add_to_keys(h, s->dk, s->ds + at, h->q, p->depth, span, s->block);
        multiply_panel(s->dq + span.lane, transposed(matrix_from(h->k, span.first_key, 0)),
                       s->ds + at, p->depth, span.keys, span.queries, CONTINUE, NO_PREFETCH);
    }
}

static void store_key_sums(Matrix out, const float *sums, isize keys, isize width) {
    for (isize col = 0; col < width; col += PANEL)
        for (isize key = 0; key < keys; key++, sums += PANEL)
            memcpy((float *)row_at(out, key) + col, sums,
                   (size_t)min(PANEL, width - col) * sizeof(float));
}

static void attention_backward_task(const void *args, isize index, void *scratch) {
    const AttentionBackwardArgs *a = args;
    const Problem *p = &a->p;
    const isize batch = index / p->groups, group = index % p->groups, share = p->heads / p->groups;
    Panels s;
    lay_out_panels(&s, p, scratch);
    memset(s.dk, 0, (size_t)(s.block - s.dk) * sizeof(float)); /* dk and dv */
    bool found_nan = false;
    for (isize head = group * share; head < (group + 1) * share; head++) {
        Head h = head_of(p, batch, head);
        Matrix grad = head_matrix(p, &a->grad, batch, head);
        Matrix dq = head_matrix(p, &a->dq, batch, head);
        for (isize first = 0; first < p->queries; first += PANEL) {
            if (interrupted())
                return;
            isize queries = min(PANEL, p->queries - first);
            h = from_query(h, first);
            backward_block(&h, &s, grad, first, queries);
            store_transposed((float *)row_at(dq, first), dq.row_stride, s.dq, p->depth, queries);
        }
        found_nan |= has_nan(dq, p->queries, p->depth);
    }
    Matrix dk = head_matrix(p, &a->dk, batch, group), dv = head_matrix(p, &a->dv, batch, group);
    store_key_sums(dk, s.dk, p->keys, p->depth);
    store_key_sums(dv, s.dv, p->keys, p->value_depth);
    if (found_nan || has_nan(dk, p->keys, p->depth) || has_nan(dv, p->keys, p->value_depth))
        atomic_store(a->found_nan, true);
}

static Status attention_backward(void *args) {
    AttentionBackwardArgs *a = args;
    Problem *p = &a->p;
    Status status = check_problem(p, &a->grad);
    if (status)
        return status;
    REQUIRE(same_shape(&a->dq, &p->q) && same_shape(&a->dk, &p->k) && same_shape(&a->dv, &p->v),
            "each gradient must have the shape of its input");
    if (size_of(&a->dq) + size_of(&a->dk) + size_of(&a->dv) == 0)
        return DONE;
    atomic_bool found_nan = false;
    a->found_nan = &found_nan;
    status = pool_run(attention_backward_task, a, p->batches * p->groups, 3 * problem_cycles(p),
                      lay_out_panels(&(Panels){0}, p, NULL));
    return found_nan ? DECLINED : status;
}

KERNEL(attention_backward, AttentionBackwardArgs,
       OUT(AttentionBackwardArgs, dq, FLOAT32, VECTORS),
       OUT(AttentionBackwardArgs, dk, FLOAT32, VECTORS),
       OUT(AttentionBackwardArgs, dv, FLOAT32, VECTORS),
       IN(AttentionBackwardArgs, grad, FLOAT32, VECTORS),
       PROBLEM_PARAMS(AttentionBackwardArgs));
