/* What the three products of a convolution share. All arrays are dense:
 *
 *     images     [batch][channels][height][width]
 *     weight     [outputs][channels / groups][kernel height][kernel width]
 *     responses  [batch][outputs][places down][places across]
 *
 * The places of the whole batch are counted in one row, and taken PANEL at a time. Unfolding them
 * gives a panel with a row for each channel and tap of the kernel, in the order of the weight. So
 * each product is `multiply_panel` on a piece in the cache, and no more is ever unfolded. */

enum {
    SLAB_ROWS = 256, /* of the unfolded panel, unless one channel has more taps */
    MOST_TAPS = 4096,
    LARGEST_SETTING = 1 << 24, /* keeps the arithmetic on positions far from overflow */
};

typedef struct {
    int64_t stride, padding, dilation;
} Slide;

typedef struct {
    Array images, weight, responses;
    Slide down, across;
    isize groups, channels, outputs; /* the last two of each group */
    isize taps, places;              /* of one channel, and of one image */
    isize slab_groups, slab_channels, slabs;
} Convolution;

#define SLIDE(Args, axis) \
    INT(Args, conv.axis.stride), INT(Args, conv.axis.padding), INT(Args, conv.axis.dilation)
#define SLIDE_PARAMS(Args) SLIDE(Args, down), SLIDE(Args, across)

/* The channels that are unfolded together: some of one group, or all of several. */
typedef struct {
    isize group, groups;
    isize channel, channels; /* within each group */
    isize depth;             /* the rows that each group has in the panel */
} Slab;

INLINE Slab slab_of(const Convolution *c, isize index) {
    isize in_group = ceil_div(c->channels, c->slab_channels);
    isize group = index / in_group * c->slab_groups, channel = index % in_group * c->slab_channels;
    isize channels = min(c->slab_channels, c->channels - channel);
    return (Slab){group, min(c->slab_groups, c->groups - group), channel, channels,
                  channels * c->taps};
}

INLINE isize unfolded_floats(const Convolution *c) {
    return c->slab_groups * c->slab_channels * c->taps * PANEL;
}

/* Where the slab's part of its group `i` starts in the weight. */
INLINE isize weight_offset(const Convolution *c, Slab slab, isize i) {
    return ((slab.group + i) * c->outputs * c->channels + slab.channel) * c->taps;
}

/* That part, as [outputs][depth]. */
INLINE Matrix weights_of(const Convolution *c, Slab slab, isize i) {
    return (Matrix){(float *)c->weight.data + weight_offset(c, slab, i), c->channels * c->taps, 1};
}

INLINE float *plane_of(const Array *array, isize image, isize channel) {
    isize plane = image * array->shape[1] + channel;
    return (float *)array->data + plane * array->shape[2] * array->cols;
}

/* The places of one panel, as runs that each lie in one row of one image. */
typedef struct {
    isize cols, count;
    struct Run {
        isize col, length, image, y, x;
    } runs[PANEL];
} Places;

static void find_places(Places *p, const Convolution *c, isize first, isize end) {
    const isize height = c->responses.shape[2], width = c->responses.cols;
    p->cols = min(PANEL, end - first);
    p->count = 0;
    for (isize col = 0, row = first / width, x = first % width; col < p->cols; row++, x = 0) {
        isize length = min(width - x, p->cols - col);
        p->runs[p->count++] = (struct Run){col, length, row / height, row % height, x};
        col += length;
    }
}

typedef enum { TO_PANEL, FROM_PANEL, ADD_FROM_PANEL } Move;

/* Moves `length` floats of each of `count` rows. In the planes they are `step` apart. */
INLINE void move_rows(float *panel, isize panel_stride, float *planes, isize plane_stride,
                      isize count, isize length, isize step, const Move move) {
    if (step == 1) {
        EACH_VECTOR(j, n, length, for (isize i = 0; i < count; i++) {
            float *near = panel + i * panel_stride + j, *far = planes + i * plane_stride + j;
            if (move == TO_PANEL)
                v_store_n(near, n, v_load_n(far, n));
            else if (move == FROM_PANEL)
                v_store_n(far, n, v_load_n(near, n));
            else
                v_store_n(far, n, v_load_n(far, n) + v_load_n(near, n));
        });
        return;
    }
    for (isize i = 0; i < count; i++, panel += panel_stride, planes += plane_stride)
        for (isize j = 0; j < length; j++) {
            if (move == TO_PANEL)
                panel[j] = planes[j * step];
            else
                planes[j * step] = panel[j] + (move == FROM_PANEL ? 0.0f : planes[j * step]);
        }
}

/* Between a panel and `count` outputs of the responses. */
INLINE void move_responses(float *panel, const Convolution *c, const Places *p, isize output,
                           isize count, const Move move) {
    for (const struct Run *run = p->runs; run < p->runs + p->count; run++) {
        float *row = plane_of(&c->responses, run->image, output) + run->y * c->responses.cols;
        move_rows(panel + run->col, PANEL, row + run->x, c->places, count, run->length, 1, move);
    }
}

INLINE isize position(Slide slide, isize place, isize tap) {
    return place * slide.stride - slide.padding + tap * slide.dilation;
}

/* How many steps it takes to cover a distance. A division would be most of a short run's time. */
INLINE isize steps_over(isize distance, isize step) {
    return step == 1 ? distance : ceil_div(distance, step);
}

/* Between an unfolded panel and the images. What falls on the padding is left alone. */
INLINE void move_images(float *panel, const Convolution *c, const Places *p, Slab slab,
                        const Move move) {
    const isize height = c->images.shape[2], width = c->images.cols, step = c->across.stride;
    const isize channel = slab.group * c->channels + slab.channel;
    for (isize tap_y = 0; tap_y < c->weight.shape[2]; tap_y++)
        for (isize tap_x = 0; tap_x < c->weight.cols; tap_x++, panel += PANEL)
            for (const struct Run *run = p->runs; run < p->runs + p->count; run++) {
                isize y = position(c->down, run->y, tap_y), x = position(c->across, run->x, tap_x);
                isize first = x < 0 ? steps_over(-x, step) : 0, end = run->length;
                if (x + (end - 1) * step >= width)
                    end = steps_over(width - x, step);
                if (y < 0 || y >= height || first >= end)
                    continue;
                float *row = plane_of(&c->images, run->image, channel) + y * width;
                move_rows(panel + run->col + first, c->taps * PANEL, row + (x + first * step),
                          height * width, slab.groups * slab.channels, end - first, step, move);
            }
}

static void unfold(float *panel, const Convolution *c, const Places *p, Slab slab) {
    memset(panel, 0, slab.groups * slab.depth * PANEL * sizeof(float));
    move_images(panel, c, p, slab, TO_PANEL);
}

static Status check_slide(const Convolution *c, Slide s, int axis) {
    REQUIRE(s.stride > 0 && s.padding >= 0 && s.dilation > 0, "a setting is out of range");
    if (max(s.stride, max(s.padding, s.dilation)) > LARGEST_SETTING)
        return DECLINED;
    isize span = s.dilation * (c->weight.shape[axis] - 1) + 1;
    isize room = c->images.shape[axis] + 2 * s.padding - span;
    REQUIRE(room >= 0 && c->responses.shape[axis] == room / s.stride + 1,
            "the responses must have one item for each place of the kernel");
    return DONE;
}

/* Checks the arguments, and fills in the rest of `c`. */
static Status prepare_convolution(Convolution *c) {
    const Array *images = &c->images, *weight = &c->weight, *responses = &c->responses;
    REQUIRE(images->rank == 4 && weight->rank == 4 && responses->rank == 4, "four axes are needed");
    c->taps = weight->shape[2] * weight->cols;
    if (!size_of(images) || !size_of(weight) || !size_of(responses) || c->taps > MOST_TAPS)
        return DECLINED;
    REQUIRE(same_axes(images, responses, 1), "the batches differ");
    REQUIRE(responses->shape[1] == weight->shape[0], "the outputs differ");
    c->channels = weight->shape[1];
    c->groups = images->shape[1] / c->channels;
    REQUIRE(images->shape[1] % c->channels == 0 && weight->shape[0] % c->groups == 0,
            "the channels and the outputs must form whole groups");
    c->outputs = weight->shape[0] / c->groups;
    c->places = responses->shape[2] * responses->cols;
    isize fitting = max(SLAB_ROWS / c->taps, 1), in_group = ceil_div(c->channels, fitting);
    c->slab_channels = ceil_div(c->channels, in_group);
    c->slab_groups = min(max(fitting / c->channels, 1), c->groups);
    c->slabs = ceil_div(c->groups, c->slab_groups) * in_group;
    Status status = check_slide(c, c->down, 2);
    return status ? status : check_slide(c, c->across, 3);
}

INLINE double convolution_cycles(const Convolution *c) {
    double products = (double)size_of(&c->responses) * (double)(c->channels * c->taps);
    return products / FMAS_PER_CYCLE + (double)size_of(&c->responses);
}

/* Runs tasks whose scratch memory is an unfolded panel, and then `rows` more rows of PANEL. */
static Status run_convolution(const Convolution *c, Task *task, isize count, isize rows) {
    return pool_run(task, c, count, convolution_cycles(c),
                    (unfolded_floats(c) + rows * PANEL) * sizeof(float));
}
