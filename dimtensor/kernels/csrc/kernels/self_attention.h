/* All of an attention layer between its two linear maps: it splits the heads, turns the queries and
 * keys, appends to the cache, attends and merges the heads.
 *
 *     projected     [B, S, (H + 2G) * D]   queries, keys and values; turned in place
 *     keys, values  [B, G, room, D]        a cache, of which `past` positions are filled; or absent
 *     cos, sin      as rotary.h takes them for [B, H, S, D]; or absent
 *     key_mask      [B, past + S]; or absent
 *     out           [B, S, H * D] */

typedef struct {
    Array out, projected, keys, values, cos, sin, key_mask;
    int64_t heads, groups, past, causal, window;
    double scale;
    isize depth;
} SelfAttentionArgs;

/* A view [B, count, S, depth] of some of the heads that lie side by side in `rows`. */
static Array heads_in(const Array *rows, isize first, isize count, isize depth) {
    const isize batches = rows->shape[0], length = rows->shape[1];
    return (Array){.data = (float *)rows->data + first * depth, .rank = 4,
                   .rows = batches * count * length, .cols = depth,
                   .shape = {batches, count, length, depth},
                   .strides = {rows->strides[0], depth, rows->strides[1], 1}};
}

static Array filled_part(Array cache, isize length) {
    cache.shape[2] = length;
    cache.rows = cache.shape[0] * cache.shape[1] * length;
    return cache;
}

static void append_position(const void *args, isize row) {
    const SelfAttentionArgs *a = args;
    const isize batch = row / a->out.shape[1], position = a->past + row % a->out.shape[1];
    const float *from = row_of(&a->projected, row) + a->heads * a->depth;
    const Array *caches[] = {&a->keys, &a->values};
    for (int i = 0; i < 2; i++) {
        const isize *strides = caches[i]->strides;
        float *to = (float *)caches[i]->data + batch * strides[0] + position * strides[2];
        for (isize group = 0; group < a->groups; group++, from += a->depth)
            EACH_VECTOR(j, n, a->depth,
                        v_store_n(to + group * strides[1] + j, n, v_load_n(from + j, n)));
    }
}

static Status check_self_attention(SelfAttentionArgs *a) {
    const Array *out = &a->out, *keys = &a->keys;
    REQUIRE(out->rank == 3 && a->projected.rank == 3 && same_axes(out, &a->projected, 2),
            "out and projected must be [B, S, features]");
    REQUIRE(size_of(out) > 0, DECLINED);
    REQUIRE(a->groups > 0 && a->groups <= a->heads && out->cols % a->heads == 0,
            "the heads do not divide the features");
    a->depth = out->cols / a->heads;
    REQUIRE(a->projected.cols == (a->heads + 2 * a->groups) * a->depth,
            "projected must hold every head's queries, keys and values");
    REQUIRE(!a->cos.data == !a->sin.data && !keys->data == !a->values.data,
            "cos and sin come together, as do keys and values");
    if (!keys->data)
        return a->past == 0 ? DONE : "only a cache has a past";
    REQUIRE(keys->rank == 4 && same_shape(keys, &a->values) && keys->shape[0] == out->shape[0] &&
                keys->shape[1] == a->groups && keys->cols == a->depth,
            "the cache must be [B, G, room, D]");
    REQUIRE(a->past >= 0 && a->past <= keys->shape[2] - out->shape[1], "the cache has no room");
    return DONE;
}

static Status self_attention(void *args) {
    SelfAttentionArgs *a = args;
    Status status = check_self_attention(a);
    if (status)
        return status;
    const isize heads = a->heads, groups = a->groups, depth = a->depth;
    if (a->cos.data) {
        Array turned = heads_in(&a->projected, 0, heads + groups, depth);
        if ((status = rotary(&(RotaryArgs){turned, turned, a->cos, a->sin, 0})))
            return status;
    }
    AttentionArgs inner = {
        .out = heads_in(&a->out, 0, heads, depth),
        .p = {.q = heads_in(&a->projected, 0, heads, depth),
              .k = heads_in(&a->projected, heads, groups, depth),
              .v = heads_in(&a->projected, heads + groups, groups, depth),
              .key_mask = a->key_mask, .causal = a->causal, .window = a->window, .scale = a->scale},
    };
    if (a->keys.data) {
        if ((status = each_row(append_position, a, a->out.rows, 2 * groups * depth)))
            return status;
        inner.p.k = filled_part(a->keys, a->past + a->out.shape[1]);
        inner.p.v = filled_part(a->values, a->past + a->out.shape[1]);
    }
    reclaim(&a->out, 0, size_of(&a->out));
    return attention(&inner);
}

KERNEL(self_attention, SelfAttentionArgs,
       OUT(SelfAttentionArgs, out, FLOAT32, DENSE),
       OUT(SelfAttentionArgs, projected, FLOAT32, DENSE),
       MAYBE_OUT(SelfAttentionArgs, keys, FLOAT32, VECTORS),
       MAYBE_OUT(SelfAttentionArgs, values, FLOAT32, VECTORS),
       MAYBE_IN(SelfAttentionArgs, cos, FLOAT32, VECTORS),
       MAYBE_IN(SelfAttentionArgs, sin, FLOAT32, VECTORS),
       MAYBE_IN(SelfAttentionArgs, key_mask, BOOL, STRIDED),
       INT(SelfAttentionArgs, heads),
       INT(SelfAttentionArgs, groups),
       INT(SelfAttentionArgs, past),
       INT(SelfAttentionArgs, causal),
       INT(SelfAttentionArgs, window),
       NUMBER(SelfAttentionArgs, scale));
