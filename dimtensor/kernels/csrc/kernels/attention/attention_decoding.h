/* Shares attention for a few queries among threads. There may be fewer key heads than threads, so
 * a task takes one stretch of one key head's keys, for all the rows that use them:
 *
 *     partials [*B][G][stretches][Q][H / G]
 *
 * The stretches depend on the number of keys alone, so that the order of each sum is fixed. */

enum { SPLIT_KEYS = 32 }; /* fewer are one stretch */

typedef struct {
    const Problem *p;
    const Array *out;
    Partial *partials;
    isize share, stretches; /* the query heads, and the stretches, of one key head */
} Decoding;

/* A power of two, which most pools divide evenly. Each has a price, so they grow in length too. */
INLINE isize stretches_for(isize keys) {
    isize count = 1;
    while (count < MOST_PARTIALS && keys >= SPLIT_KEYS * count * count * count)
        count *= 2;
    return count;
}

static void stretch_task(const void *args, isize index, void *scratch) {
    (void)scratch;
    const Decoding *d = args;
    const Problem *p = d->p;
    const isize key_head = index / d->stretches, stretch = index % d->stretches;
    const Head h = head_of(p, key_head / p->groups, key_head % p->groups * d->share);
    const isize start = first_key_for(&h, 0), keys = max(h.end_key - start, 0);
    const isize used = min(stretches_for(keys), d->stretches); /* so padding changes no bit */
    const isize length = round_up(ceil_div(keys, used), KEYS_TOGETHER);
    const isize first = start + stretch * length;
    gather_rows(partial_at(d->partials, p, index * p->queries * d->share), &h,
                (Rows){0, p->queries, d->share}, first, min(first + length, h.end_key));
}

static void finish_key_head(const void *args, isize key_head) {
    const Decoding *d = args;
    const Problem *p = d->p;
    const isize rows = p->queries * d->share;
    Partial *partials = partial_at(d->partials, p, key_head * d->stretches * rows);
    for (isize head = 0; head < d->share; head++) {
        const Matrix out = head_matrix(p, d->out, key_head / p->groups,
                                       key_head % p->groups * d->share + head);
        for (isize query = 0; query < p->queries; query++)
            finish_row((float *)row_at(out, query), p,
                       partial_at(partials, p, query * d->share + head), d->stretches, rows);
    }
}

static Status attend_few_queries(const Problem *p, const Array *out) {
    Decoding d = {p, out, NULL, p->heads / p->groups, stretches_for(keys_seen(p))};
    const isize key_heads = p->batches * p->groups;
    d.partials = aligned_alloc(CACHE_LINE, (size_t)(out->rows * d.stretches * partial_bytes(p)));
    REQUIRE(d.partials, NO_MEMORY);
    Status status = pool_run(stretch_task, &d, key_heads * d.stretches, problem_cycles(p), 0);
    if (!status)
        status = each_row(finish_key_head, &d, key_heads, size_of(out) / key_heads);
    free(d.partials);
    return status;
}
