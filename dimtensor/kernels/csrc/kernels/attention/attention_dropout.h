/* Dropout of attention's weights, with no mask in memory. Each query and each key has 32 random
 * bits, and the fate of a weight is a hash of its two: so the gradient finds the same mask again,
 * in any order. matmul/scores.py computes the same hash. */

typedef int32_t vints __attribute__((vector_size(sizeof(vec))));

/* What a weight is multiplied by, in each lane: 0, or 1 / (1 - dropout). */
INLINE vec dropout_factors(const Problem *p, vbits query_seeds, uint32_t key_seed) {
    vbits bits = (query_seeds ^ key_seed) * 0x2c1b3c6du;
    bits = (bits ^ (bits >> 16)) * 0x297a2d39u;
    return (vec)(((vints)bits >= p->lowest_kept) & (vints)v_set(p->kept_scale));
}

/* Applies dropout to one vector's width of a panel [keys][queries]. */
INLINE void drop_column(const Head *h, float *column, isize first_key, isize keys,
                        isize first_query) {
    if (!h->query_seeds)
        return;
    vbits seeds = {0};
    memcpy(&seeds, h->query_seeds + first_query,
           (size_t)min(LANES, h->p->queries - first_query) * sizeof(uint32_t));
    for (isize key = first_key; key < first_key + keys; key++, column += PANEL)
        v_store(column, v_load(column) * dropout_factors(h->p, seeds, h->key_seeds[key]));
}

/* Applies dropout to one query's weights for the listed keys. */
static void drop_listed(const Head *h, float *weights, const isize *keys, isize count,
                        isize query) {
    if (!h->query_seeds)
        return;
    const vbits seeds = (vbits){0} + h->query_seeds[query];
    for (isize i = 0; i < count; i++)
        weights[i] *= dropout_factors(h->p, seeds, h->key_seeds[keys[i]])[0];
}
