/* Writes rows of a plain matrix [outputs][inputs] into a packed one; packed.h has the layout.
 *
 * Plain weights come as `wide` (float32) or as `narrow` (the bits of 16-bit floats); levels.h
 * writes the other formats. A task takes the rows that fall into one panel, and with `consume` then
 * gives their memory back to the system. */

typedef struct {
    Array packed, wide, narrow;
    int64_t format, outputs, first_row, consume;
    const Array *plain;
} PackArgs;

/* Of `wide` and `narrow`, the one that suits the format, if exactly that one was given. */
INLINE const Array *plain_array(const Array *wide, const Array *narrow, Format format) {
    const Array *plain = plain_bytes(format) == 2 ? narrow : wide;
    return plain->data && !(wide->data && narrow->data) ? plain : NULL;
}

/* One output's weights for one group of inputs. */
INLINE void pack_group(char *group, isize lane, const char *plain, isize stride, isize count,
                       const Format format) {
    const isize size = plain_bytes(format);
    for (isize k = 0; k < count; k++)
        memcpy(group + (k * PANEL + lane) * size, plain + k * stride * size, size);
}

/* Hands the whole pages of a range back to the system, which may replace them with zeros. */
static void release_pages(const void *start, isize bytes) {
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    uintptr_t first = ((uintptr_t)start + page - 1) / page * page;
    uintptr_t end = ((uintptr_t)start + (uintptr_t)bytes) / page * page;
    if (first < end)
        madvise((void *)first, end - first, MADV_DONTNEED);
}

INLINE void pack_panel(const PackArgs *a, isize panel, const Format format) {
    const Array *plain = a->plain;
    const isize size = plain_bytes(format);
    isize first = max(panel * PANEL - a->first_row, 0);
    isize end = min((panel + 1) * PANEL - a->first_row, plain->rows);
    const char *data = plain->data;
    for (isize k = 0; k < plain->cols; k += GROUP)
        for (isize row = first; row < end; row++)
            pack_group(group_at(&a->packed, format, panel, k), (a->first_row + row) % PANEL,
                       data + (row * plain->strides[0] + k * plain->strides[1]) * size,
                       plain->strides[1], min(GROUP, plain->cols - k), format);
    if (a->consume && plain->strides[0] == plain->cols && plain->strides[1] == 1)
        release_pages(data + first * plain->cols * size, (end - first) * plain->cols * size);
}

static void pack_task(const void *args, isize index, void *scratch) {
    (void)scratch;
    const PackArgs *a = args;
    WITH_FLOATS(a->format, pack_panel, a, a->first_row / PANEL + index)
}

static Status pack(void *args) {
    PackArgs *a = args;
    const Array *plain = a->plain = plain_array(&a->wide, &a->narrow, a->format);
    REQUIRE(plain && plain->rank == 2, "the weights must be a matrix of the format's type");
    REQUIRE(!has_levels(a->format), "the format is written as levels");
    Status status = check_packed(&a->packed, a->format, a->outputs, plain->cols);
    if (status)
        return status;
    REQUIRE(a->first_row >= 0 && a->first_row <= a->outputs - plain->rows,
            "the rows lie outside the packed matrix");
    if (size_of(plain) == 0)
        return DONE;
    isize panels = ceil_div(a->first_row + plain->rows, PANEL) - a->first_row / PANEL;
    return pool_run(pack_task, a, panels, (double)size_of(plain), 0);
}

KERNEL(pack, PackArgs,
       UPDATED(PackArgs, packed, UINT8, DENSE),
       MAYBE_IN(PackArgs, wide, FLOAT32, STRIDED),
       MAYBE_IN(PackArgs, narrow, UINT16, STRIDED),
       INT(PackArgs, format),
       INT(PackArgs, outputs),
       INT(PackArgs, first_row),
       INT(PackArgs, consume));
