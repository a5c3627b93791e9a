/* What the attention kernels share: their inputs, and which keys a query attends to.
 *
 *     q [*B, H, Q, D]    k [*B, G, K, D]    v [*B, G, K, Dv]    result [*B, H, Q, Dv]
 *     mask and bias [*B, H, Q, K] or [Q, K]    key_mask [*B, K]
 *     query_seeds [*B, H, Q] and key_seeds [K], for attention_dropout.h; or absent
 *
 * Query head h uses key head h / (H / G). Axes of size 1 in the masks and the bias stretch. A key
 * is hidden from a query by a false mask, by a bias of -inf, or by where it is. Query i stands at
 * key i + K - Q: under `causal` it sees no later key, and with a `window` other than 0 only those
 * that are less than that away. */

typedef struct {
    Array q, k, v, mask, key_mask, bias, query_seeds, key_seeds;
    int64_t causal, window;
    double scale, dropout;
    int32_t lowest_kept; /* of the hashes */
    float kept_scale;
    int batch_rank;
    isize batches, heads, groups, queries, keys, depth, value_depth;
} Problem;

#define PROBLEM_PARAMS(Args)                                                                   \
    IN(Args, p.q, FLOAT32, VECTORS), IN(Args, p.k, FLOAT32, VECTORS),                          \
    IN(Args, p.v, FLOAT32, VECTORS), MAYBE_IN(Args, p.mask, BOOL, STRIDED),                    \
    MAYBE_IN(Args, p.key_mask, BOOL, STRIDED), MAYBE_IN(Args, p.bias, FLOAT32, STRIDED),       \
    INT(Args, p.causal), INT(Args, p.window), NUMBER(Args, p.scale),                           \
    MAYBE_IN(Args, p.query_seeds, INT32, DENSE), MAYBE_IN(Args, p.key_seeds, INT32, DENSE),    \
    NUMBER(Args, p.dropout)

static Status check_dropout(Problem *p) {
    const Array *seeds = &p->query_seeds;
    REQUIRE(seeds->rank == p->q.rank - 1 && same_axes(seeds, &p->q, seeds->rank) &&
                p->key_seeds.data && absent_or_vector(&p->key_seeds, p->keys),
            "there must be a seed for each query and each key");
    REQUIRE(p->dropout >= 0 && p->dropout <= 1, "dropout must be from 0 to 1");
    p->lowest_kept = (int32_t)min((isize)(p->dropout * 0x1p32) + INT32_MIN, INT32_MAX);
    p->kept_scale = p->dropout < 1 ? (float)(1 / (1 - p->dropout)) : 0.0f;
    return DONE;
}

/* Checks the shapes of the inputs and of `result`, and fills in the sizes. */
static Status check_problem(Problem *p, const Array *result) {
    int rank = p->q.rank, b = p->batch_rank = rank - 3;
    REQUIRE(b >= 0 && p->k.rank == rank && p->v.rank == rank,
            "q, k and v must have one rank, of at least 3");
    REQUIRE(same_axes(&p->q, &p->k, b) && p->q.cols == p->k.cols,
            "q and k must have the same batch axes and head size");
    REQUIRE(same_axes(&p->k, &p->v, rank - 1), "k and v must agree on all but the last axis");
    REQUIRE(result->rank == rank && same_axes(result, &p->q, rank - 1) && result->cols == p->v.cols,
            "the result must have the leading axes of q and the head size of v");
    p->heads = p->q.shape[b], p->queries = p->q.shape[b + 1], p->depth = p->q.cols;
    p->groups = p->k.shape[b], p->keys = p->k.shape[b + 1], p->value_depth = p->v.cols;
    REQUIRE(p->groups ? p->heads % p->groups == 0 : p->heads == 0,
            "the number of key heads must divide the number of query heads");
    isize shape[MAX_RANK];
    memcpy(shape, p->q.shape, (size_t)rank * sizeof(isize));
    shape[rank - 1] = p->keys;
    if (p->mask.data && p->mask.rank == 2)
        raise_rank(&p->mask, rank);
    if (p->bias.data && p->bias.rank == 2)
        raise_rank(&p->bias, rank);
    REQUIRE(!p->mask.data || stretches_to(&p->mask, rank, shape), "mask must fit [*B, H, Q, K]");
    REQUIRE(!p->bias.data || stretches_to(&p->bias, rank, shape), "bias must fit [*B, H, Q, K]");
    shape[b] = p->keys;
    REQUIRE(!p->key_mask.data || stretches_to(&p->key_mask, b + 1, shape),
            "key_mask must fit [*B, K]");
    /* A broadcast array can claim any size; this keeps sums of scratch sizes from overflowing. */
    REQUIRE(max(p->keys, max(p->depth, p->value_depth)) <= INT32_MAX / PANEL, DECLINED);
    REQUIRE(p->window >= 0, "window cannot be negative");
    if (p->window >= max(p->queries, p->keys))
        p->window = 0; /* it hides nothing */
    p->batches = 1;
    for (int axis = 0; axis < b; axis++)
        p->batches *= shape[axis];
    return p->query_seeds.data ? check_dropout(p) : DONE;
}

/* By one query, at most. */
INLINE isize keys_seen(const Problem *p) {
    return p->window ? min(p->keys, p->causal ? p->window : 2 * p->window) : p->keys;
}

INLINE double problem_cycles(const Problem *p) {
    double pairs = (double)p->q.rows * (double)keys_seen(p);
    /* A lone query is bound by reading the keys, which costs as much as a few queries. */
    return pairs * (double)(p->depth + p->value_depth) / (p->queries < 4 ? 4 : FMAS_PER_CYCLE);
}

INLINE isize head_offset(const Problem *p, const Array *array, isize batch, isize head) {
    int b = p->batch_rank;
    return offset_of(array, p->q.shape, b, batch) + head * array->strides[b];
}

/* The last two axes of a float32 array, for one head. */
INLINE Matrix head_matrix(const Problem *p, const Array *array, isize batch, isize head) {
    return (Matrix){(float *)array->data + head_offset(p, array, batch, head),
                    array->strides[p->batch_rank + 1], array->strides[p->batch_rank + 2]};
}

/* One query head's view of the problem. */
typedef struct {
    const Problem *p;
    Matrix q, k, v, bias;
    const uint8_t *mask, *key_mask;
    const uint32_t *query_seeds, *key_seeds;
    isize mask_query_stride, mask_key_stride, key_mask_stride;
    isize first_key, end_key; /* key_mask hides every key outside these, so padding costs nothing */
} Head;

INLINE bool key_is_shown(const Head *h, isize key) {
    return !h->key_mask || h->key_mask[key * h->key_mask_stride];
}

static Head head_of(const Problem *p, isize batch, isize head) {
    isize group = head / (p->heads / p->groups);
    int b = p->batch_rank;
    Head h = {.p = p, .q = head_matrix(p, &p->q, batch, head), .end_key = p->keys,
              .k = head_matrix(p, &p->k, batch, group), .v = head_matrix(p, &p->v, batch, group)};
    if (p->bias.data)
        h.bias = head_matrix(p, &p->bias, batch, head);
    if (p->mask.data) {
        h.mask = (uint8_t *)p->mask.data + head_offset(p, &p->mask, batch, head);
        h.mask_query_stride = p->mask.strides[b + 1];
        h.mask_key_stride = p->mask.strides[b + 2];
    }
    if (p->key_mask.data) {
        h.key_mask = (uint8_t *)p->key_mask.data + offset_of(&p->key_mask, p->q.shape, b, batch);
        h.key_mask_stride = p->key_mask.strides[b];
    }
    if (p->query_seeds.data) {
        h.query_seeds = (uint32_t *)p->query_seeds.data + (batch * p->heads + head) * p->queries;
        h.key_seeds = p->key_seeds.data;
    }
    while (h.end_key > 0 && !key_is_shown(&h, h.end_key - 1))
        h.end_key--;
    while (h.first_key < h.end_key && !key_is_shown(&h, h.first_key))
        h.first_key++;
    return h;
}

/* The view of the head that comes `step` after this one, in the same group. */
INLINE Head later_head(Head h, isize step) {
    const Problem *p = h.p;
    h.q.data += step * p->q.strides[p->batch_rank];
    if (h.bias.data)
        h.bias.data += step * p->bias.strides[p->batch_rank];
    if (h.mask)
        h.mask += step * p->mask.strides[p->batch_rank];
    if (h.query_seeds)
        h.query_seeds += step * p->queries;
    return h;
}

/* Whether the heads of a group differ in nothing but their queries. */
INLINE bool heads_are_alike(const Problem *p) {
    return !(p->mask.data && p->mask.strides[p->batch_rank]) &&
           !(p->bias.data && p->bias.strides[p->batch_rank]) && !p->query_seeds.data;
}

/* The key at which a query stands. */
INLINE isize place_of(const Problem *p, isize query) {
    return query + p->keys - p->queries;
}

/* How many keys after its own a query sees, at most. */
INLINE isize keys_ahead(const Problem *p) {
    return p->causal ? 0 : p->window ? p->window - 1 : p->queries;
}

/* No key before this one is attended to by `query`, or by any query after it. */
INLINE isize first_key_for(const Head *h, isize query) {
    const isize window = h->p->window;
    return window ? max(h->first_key, place_of(h->p, query) - window + 1) : h->first_key;
}

/* The view of the queries from this one on, whose windows have left the first keys behind. */
INLINE Head from_query(Head h, isize query) {
    h.first_key = first_key_for(&h, query);
    return h;
}

/* No key from this one on is attended to by `query`, or by any query before it. */
INLINE isize end_key_for(const Head *h, isize query) {
    return min(h->end_key, place_of(h->p, query) + keys_ahead(h->p) + 1);
}

/* What mask and bias add to a score: -inf if they hide the key. */
INLINE float score_offset(const Head *h, isize query, isize key) {
    static const float shown[] = {-INFINITY, 0.0f}; /* a table, as masks defeat branch prediction */
    if (!h->mask)
        return h->bias.data ? *matrix_from(h->bias, query, key).data : 0.0f;
    bool attend = h->mask[query * h->mask_query_stride + key * h->mask_key_stride];
    return h->bias.data && attend ? *matrix_from(h->bias, query, key).data : shown[attend];
}
