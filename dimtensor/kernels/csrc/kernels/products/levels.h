/* Copies rows between a packed int8 or int4 matrix and the form that depends on no CPU:
 *
 *     levels   [rows][inputs] signed bytes
 *     scales   [rows][groups] bfloat16
 *
 * A task takes the rows that fall into one panel. */

typedef struct {
    Array packed, levels, scales;
    int64_t format, outputs, first_row;
    bool writing;
} LevelsArgs;

INLINE void write_group(char *group, isize lane, const int8_t *levels, const Format format) {
    const int per_word = 32 / weight_bits(format);
    for (int first = 0; first < GROUP; first += per_word) {
        uint32_t word = 0;
        UNROLL for (int k = 0; k < per_word; k++)
            word |= ((unsigned)(levels[first + k] + level_bias(format)) & level_mask(format))
                    << level_shift(k, format);
        *(uint32_t *)(group + word_offset(lane, first, format)) = word;
    }
}

INLINE void copy_levels(const LevelsArgs *a, isize panel, const Format format) {
    const isize inputs = a->levels.cols, first = max(panel * PANEL - a->first_row, 0);
    const isize end = min((panel + 1) * PANEL - a->first_row, a->levels.rows);
    for (isize start = 0; start < inputs; start += GROUP) {
        char *group = group_at(&a->packed, format, panel, start);
        const isize count = min(GROUP, inputs - start);
        for (isize row = first; row < end; row++) {
            const isize lane = (a->first_row + row) % PANEL;
            int8_t *levels = (int8_t *)a->levels.data + row * a->levels.row_stride + start;
            uint16_t *scale =
                (uint16_t *)a->scales.data + row * a->scales.row_stride + start / GROUP;
            if (a->writing) {
                int8_t padded[GROUP] = {0};
                write_group(group, lane, count < GROUP ? memcpy(padded, levels, count) : levels,
                            format);
                ((uint16_t *)group)[lane] = *scale;
            } else {
                for (isize k = 0; k < count; k++)
                    levels[k] = (int8_t)level_at(group, lane, k, format);
                *scale = ((const uint16_t *)group)[lane];
            }
        }
    }
}

static void levels_task(const void *args, isize index, void *scratch) {
    (void)scratch;
    const LevelsArgs *a = args;
    WITH_LEVELS(a->format, copy_levels, a, a->first_row / PANEL + index)
}

static Status run_levels(LevelsArgs *a, bool writing) {
    const Array *levels = &a->levels;
    REQUIRE(levels->rank == 2 && a->scales.rank == 2 && a->scales.rows == levels->rows &&
                a->scales.cols == ceil_div(levels->cols, GROUP),
            "there must be a scale for each group of levels");
    Status status = check_packed(&a->packed, a->format, a->outputs, levels->cols);
    if (status)
        return status;
    REQUIRE(has_levels(a->format), "the format has no levels");
    REQUIRE(a->first_row >= 0 && a->first_row <= a->outputs - levels->rows,
            "the rows lie outside the packed matrix");
    if (size_of(levels) == 0)
        return DONE;
    a->writing = writing;
    isize panels = ceil_div(a->first_row + levels->rows, PANEL) - a->first_row / PANEL;
    return pool_run(levels_task, a, panels, (double)size_of(levels), 0);
}

static Status write_levels(void *args) { return run_levels(args, true); }
static Status read_levels(void *args) { return run_levels(args, false); }

KERNEL(write_levels, LevelsArgs,
       UPDATED(LevelsArgs, packed, UINT8, DENSE),
       IN(LevelsArgs, levels, UINT8, ROWS),
       IN(LevelsArgs, scales, UINT16, ROWS),
       INT(LevelsArgs, format),
       INT(LevelsArgs, outputs),
       INT(LevelsArgs, first_row));

KERNEL(read_levels, LevelsArgs,
       OUT(LevelsArgs, levels, UINT8, ROWS),
       OUT(LevelsArgs, scales, UINT16, ROWS),
       IN(LevelsArgs, packed, UINT8, DENSE),
       INT(LevelsArgs, format),
       INT(LevelsArgs, outputs),
       INT(LevelsArgs, first_row));
