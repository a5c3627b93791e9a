/* Appends to a cache, and attends to all that it then holds.
 *
 *     k, v          [B, G, S, D], [B, G, S, Dv]     the new keys and values
 *     keys, values  the same, with more room than S; `past` positions are filled
 *
 * The rest is as in attention.h, where K is past + S. */

typedef struct {
    Array out, keys, values;
    Problem p;
    int64_t past;
} CachedAttentionArgs;

/* Copies one head's key and value at one position. */
static void append_row(const void *args, isize row) {
    const CachedAttentionArgs *a = args;
    for (int i = 0; i < 2; i++) {
        const Array *new = i ? &a->p.v : &a->p.k, *room = i ? &a->values : &a->keys;
        const float *from = (float *)new->data + offset_of(new, new->shape, 3, row);
        float *to = (float *)room->data + offset_of(room, new->shape, 3, row);
        to += a->past * room->strides[2];
        EACH_VECTOR(j, n, new->cols, v_store_n(to + j, n, v_load_n(from + j, n)));
    }
}

static bool has_room(const Array *room, const Array *new, int64_t past) {
    return room->rank == 4 && new->rank == 4 && same_axes(room, new, 2) &&
           room->cols == new->cols && past >= 0 && past <= room->shape[2] - new->shape[2];
}

static Array filled_part(Array room, isize length) {
    room.shape[2] = length;
    room.rows = room.shape[0] * room.shape[1] * length;
    return room;
}

static Status cached_attention(void *args) {
    CachedAttentionArgs *a = args;
    Problem *p = &a->p;
    REQUIRE(has_room(&a->keys, &p->k, a->past) && has_room(&a->values, &p->v, a->past) &&
                same_axes(&p->k, &p->v, 3) && same_axes(&a->keys, &a->values, 3),
            "the cache must be [B, G, room, D], with room for the new keys and values");
    Status status = each_row(append_row, a, p->k.rows, p->k.cols + p->v.cols);
    const isize length = a->past + p->k.shape[2];
    p->k = filled_part(a->keys, length);
    p->v = filled_part(a->values, length);
    return status ? status : attention(&(AttentionArgs){.out = a->out, .p = *p});
}

KERNEL(cached_attention, CachedAttentionArgs,
       OUT(CachedAttentionArgs, out, FLOAT32, VECTORS),
       PROBLEM_PARAMS(CachedAttentionArgs),
       OUT(CachedAttentionArgs, keys, FLOAT32, VECTORS),
       OUT(CachedAttentionArgs, values, FLOAT32, VECTORS),
       INT(CachedAttentionArgs, past));
