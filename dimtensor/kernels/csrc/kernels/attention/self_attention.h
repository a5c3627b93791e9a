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
    REQUIRE(keys->data || a->past == 0, "only a cache has a past");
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
    Array out = heads_in(&a->out, 0, heads, depth);
    Problem p = {.q = heads_in(&a->projected, 0, heads, depth),
                 .k = heads_in(&a->projected, heads, groups, depth),
                 .v = heads_in(&a->projected, heads + groups, groups, depth),
                 .key_mask = a->key_mask, .causal = a->causal, .window = a->window,
                 .scale = a->scale};
    reclaim(&a->out, 0, size_of(&a->out));
    if (a->keys.data)
        return cached_attention(&(CachedAttentionArgs){out, a->keys, a->values, p, a->past});
    return attention(&(AttentionArgs){.out = out, .p = p});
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
