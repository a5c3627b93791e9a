/* Convolutions whose groups have few outputs, such as depthwise ones. A matrix product would spend
 * its time unfolding them, so here each lane of a vector takes a group of its own:
 *
 *     window   [channels][rows][pitch] vectors: a band of each group's images, with their padding
 *     weights  [outputs][channels * taps] vectors
 *
 * Tables say where in the window each pixel, each place and each tap is. So any kernel size,
 * stride and dilation can run the same loop of aligned loads.
 * A sequence is an image of one column. */

enum {
    MOST_OUTPUTS = 8,       /* of a group */
    BAND_BYTES = 128 << 10, /* of a window, unless it takes more rows for this: */
    ROWS_PER_OVERLAP = 8,   /* the rows that two bands share are read twice */
    MOST_BYTES = 2 << 20,   /* of a window, and of the weights */
    PLACES_TOGETHER = LANES < 8 ? LANES : 8,
};

typedef struct {
    isize size, kernel, places;
    Slide slide;
} Axis;

typedef struct {
    const Convolution *c;
    Axis down, across;
    isize depth;       /* channels * taps */
    isize band, bands; /* the rows of places in a band, and the bands of an image */
    isize rows, pitch;
    /* A sheet is the groups of one image, or of as many as fit in a vector. A block is up to LANES
     * of them. */
    isize sheet, sheets, blocks;
    int32_t *pixels, *places, *taps; /* in floats; the first two for any band */
} Depthwise;

INLINE Axis axis_of(const Convolution *c, int axis) {
    return (Axis){c->images.shape[axis], c->weight.shape[axis], c->responses.shape[axis],
                  axis == 2 ? c->down : c->across};
}

INLINE isize overhang(Axis axis) { return (axis.kernel - 1) * axis.slide.dilation; }

INLINE isize window_floats(const Depthwise *d) { return d->rows * d->pitch * LANES; }

/* Fills in all but the tables. False if the matrix product suits the convolution better. */
static bool plan_depthwise(Depthwise *d, const Convolution *c) {
    const isize all_groups = c->images.shape[0] * c->groups, vector = sizeof(vec);
    *d = (Depthwise){c, axis_of(c, 2), axis_of(c, 3), .depth = c->channels * c->taps};
    if (c->outputs > MOST_OUTPUTS || (c->groups == 1 && c->channels > 1) ||
        all_groups <= LANES / 8 || c->outputs * d->depth > MOST_BYTES / vector)
        return false;
    if (d->down.size == 1 && d->down.slide.padding == 0)
        d->down = axis_of(c, 3), d->across = axis_of(c, 2);
    d->pitch = d->across.size + 2 * d->across.slide.padding;
    const isize stride = d->down.slide.stride, overlap = overhang(d->down);
    const isize most_rows = MOST_BYTES / vector / c->channels / d->pitch;
    if (most_rows < overlap + stride)
        return false;
    const isize rows = max(BAND_BYTES / vector / c->channels / d->pitch,
                           ROWS_PER_OVERLAP * overlap + stride);
    d->bands = ceil_div(d->down.places, (min(rows, most_rows) - overlap) / stride);
    d->band = ceil_div(d->down.places, d->bands);
    d->rows = d->band * stride + overlap;
    d->sheet = c->groups * min(max(LANES / c->groups, 1), c->images.shape[0]);
    d->sheets = ceil_div(all_groups, d->sheet);
    d->blocks = ceil_div(d->sheet, LANES);
    return true;
}

/* Lists the points of a grid in the window, row by row, and returns the end of the list. */
static int32_t *list_grid(int32_t *list, const Depthwise *d, isize first, isize rows, isize down,
                          isize cols, isize across) {
    for (isize y = 0; y < rows; y++)
        for (isize x = 0; x < cols; x++)
            *list++ = (int32_t)((first + y * down * d->pitch + x * across) * LANES);
    return list;
}

/* Runs tasks whose arguments begin with `d`. Their scratch memory is a window and `vectors`. */
static Status run_depthwise(Depthwise *d, Task *task, isize count, isize vectors) {
    const Convolution *c = d->c;
    const Axis down = d->down, across = d->across;
    const isize entries = d->rows * across.size + d->band * across.places + d->depth;
    d->pixels = malloc((size_t)entries * sizeof(int32_t));
    REQUIRE(d->pixels, NO_MEMORY);
    d->places = list_grid(d->pixels, d, across.slide.padding, d->rows, 1, across.size, 1);
    int32_t *end = d->taps = list_grid(d->places, d, 0, d->band, down.slide.stride, across.places,
                                       across.slide.stride);
    for (isize channel = 0; channel < c->channels; channel++)
        end = list_grid(end, d, channel * d->rows * d->pitch, down.kernel, down.slide.dilation,
                        across.kernel, across.slide.dilation);
    const size_t scratch = (size_t)(c->channels * d->rows * d->pitch + vectors) * sizeof(vec);
    const Status status = pool_run(task, d, count, convolution_cycles(c), scratch);
    free(d->pixels);
    return status;
}

/* One band of one block. */
typedef struct {
    isize group, lanes; /* counted through the whole batch; the last sheet may be short of lanes */
    isize top;          /* the row of the images at which the window starts; may be negative */
    isize place, places;
} Band;

INLINE Band band_of(const Depthwise *d, isize sheet, isize block, isize band) {
    const isize group = sheet * d->sheet + block * LANES, row = band * d->band;
    const isize end = min((sheet + 1) * d->sheet, d->c->images.shape[0] * d->c->groups);
    return (Band){group, min(LANES, end - group), position(d->down.slide, row, 0),
                  row * d->across.places, min(d->band, d->down.places - row) * d->across.places};
}

/* Spreads each group's `length` floats of a weight or a bias over as many vectors. */
static void spread_groups(float *to, const Depthwise *d, Band band, const float *from,
                          isize length) {
    const isize groups = d->c->groups;
    transpose_floats(to, LANES, from + band.group % groups * length, length,
                     min(band.lanes, groups), length, true);
    for (isize lane = groups; lane < band.lanes; lane++)
        for (isize i = 0; i < length; i++)
            to[i * LANES + lane] = to[i * LANES + lane - groups];
}

INLINE float *responses_of(const Depthwise *d, Band band, isize output) {
    const Convolution *c = d->c;
    return (float *)c->responses.data + (band.group * c->outputs + output) * c->places + band.place;
}

/* Between the first `rows` rows of a window and the images. The padding is left alone. */
INLINE void move_window(float *window, const Depthwise *d, Band band, isize rows, const Move move) {
    const isize channels = d->c->channels, width = d->across.size, plane = d->down.size * width;
    const isize first = max(band.top, 0), end = min(band.top + rows, d->down.size);
    for (isize channel = 0; first < end && channel < channels; channel++) {
        float *image = (float *)d->c->images.data + (band.group * channels + channel) * plane;
        float *near = window + channel * window_floats(d), *far = image + first * width;
        const int32_t *pixels = d->pixels + (first - band.top) * width;
        EACH_VECTOR(i, n, (end - first) * width, {
            vec block[LANES];
            if (move == TO_PANEL)
                load_transposed(block, far + i, channels * plane, band.lanes, n);
            UNROLL for (int j = 0; j < LANES; j++) {
                if (move != TO_PANEL)
                    block[j] = j < n ? v_load(near + pixels[i + j]) : v_zero();
                else if (j < n)
                    v_store(near + pixels[i + j], block[j]);
            }
            if (move != TO_PANEL) {
                v_transpose(block);
                store_block(far + i, channels * plane, block, band.lanes, n);
            }
        });
    }
}

INLINE void clear_vectors(float *p, isize count) {
    memset(p, 0, (size_t)count * sizeof(vec));
}

static void fill_window(float *window, const Depthwise *d, Band band) {
    const isize rows = d->rows - d->down.slide.stride + 1, padding = d->across.slide.padding;
    const isize first = min(max(-band.top, 0), rows);
    const isize end = min(max(d->down.size - band.top, first), rows);
    for (isize channel = 0; channel < d->c->channels; channel++) {
        float *plane = window + channel * window_floats(d);
        clear_vectors(plane, first * d->pitch);
        clear_vectors(plane + end * d->pitch * LANES, (rows - end) * d->pitch);
        for (isize x = 0; x < padding; x++)
            for (isize y = first; y < end; y++) {
                v_store(plane + (y * d->pitch + x) * LANES, v_zero());
                v_store(plane + ((y + 1) * d->pitch - 1 - x) * LANES, v_zero());
            }
    }
    move_window(window, d, band, rows, TO_PANEL);
}
