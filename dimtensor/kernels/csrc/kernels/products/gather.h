/* Reads rows of a packed matrix back: out[i] = weights[ids[i]]. As in pack.h, out is `wide` or
 * `narrow`, as suits the format; or `wide` for 16 bits, which are then widened. */

typedef struct {
    Array wide, narrow, packed, ids;
    int64_t format, outputs;
    const Array *out;
    atomic_bool *out_of_range;
} GatherArgs;

INLINE float widened_at(const char *weight, const Format format) {
    uint16_t lanes[LANES] = {0};
    memcpy(lanes, weight, sizeof *lanes);
    return (format == AS_BFLOAT16 ? v_load_bfloat16(lanes) : v_load_float16(lanes))[0];
}

INLINE void gather_output(const GatherArgs *a, isize row, isize id, const Format format) {
    const isize inputs = a->out->cols, lane = id % PANEL, size = plain_bytes(format);
    for (isize start = 0; start < inputs; start += GROUP) {
        const char *group = group_at(&a->packed, format, id / PANEL, start);
        const char *from = group + lane * size;
        isize at = row * inputs + start;
        for (isize k = 0; k < min(GROUP, inputs - start); k++, at++)
            if (has_levels(format))
                ((float *)a->out->data)[at] =
                    (float)level_at(group, lane, k, format) * scale_at(group, lane);
            else if (a->out == &a->wide && size == 2)
                ((float *)a->out->data)[at] = widened_at(from + k * PANEL * size, format);
            else
                memcpy((char *)a->out->data + at * size, from + k * PANEL * size, size);
    }
}

static void gather_row(const void *args, isize row) {
    const GatherArgs *a = args;
    int64_t id = read_index(&a->ids, row);
    if (id < 0 || id >= a->outputs)
        atomic_store(a->out_of_range, true);
    else
        WITH_FORMAT(a->format, gather_output, a, row, id)
}

static Status gather(void *args) {
    GatherArgs *a = args;
    const Array *out = a->out =
        a->narrow.data ? plain_array(&a->wide, &a->narrow, a->format) : &a->wide;
    REQUIRE(out && out->data && out->rank == a->ids.rank + 1 && same_axes(out, &a->ids, a->ids.rank),
            "out must have the format's type, and a row for each id");
    atomic_bool out_of_range = false;
    a->out_of_range = &out_of_range;
    Status status = check_packed(&a->packed, a->format, a->outputs, out->cols);
    if (!status)
        status = each_row(gather_row, a, out->rows, out->cols);
    return out_of_range ? DECLINED : status;
}

KERNEL(gather, GatherArgs,
       MAYBE_OUT(GatherArgs, wide, FLOAT32, DENSE),
       MAYBE_OUT(GatherArgs, narrow, UINT16, DENSE),
       IN(GatherArgs, ids, INT64, DENSE),
       INT(GatherArgs, outputs),
       IN(GatherArgs, packed, UINT8, DENSE),
       INT(GatherArgs, format));
