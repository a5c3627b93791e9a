/* The two adjoints of depthwise.h, through the same window and tables. */

enum { DEPTHWISE_WEIGHT_TASKS = 16 };

/* Adds to the window what PLACES_TOGETHER responses, of which `n` exist, were made from. */
INLINE void scatter(float *window, const Depthwise *d, const vec *responses, const int32_t *places,
                    isize n, const float *weights) {
    float *corners[PLACES_TOGETHER];
    UNROLL for (int j = 0; j < PLACES_TOGETHER; j++)
        corners[j] = window + (j < n ? places[j] : 0);
    const int32_t *taps = d->taps;
    for (isize t = 0, depth = d->depth; n > 0 && t < depth; t++) {
        const vec weight = v_load(weights + t * LANES);
        const isize tap = taps[t];
        UNROLL for (int j = 0; j < PLACES_TOGETHER; j++)
            if (j < n)
                v_store(corners[j] + tap, v_fma(weight, responses[j], v_load(corners[j] + tap)));
    }
}

/* A task takes one block from top to bottom, and carries over the rows in which bands overlap. */
static void depthwise_images_task(const void *args, isize index, void *scratch) {
    const Depthwise *d = args;
    const Convolution *c = d->c;
    const isize done = d->band * d->down.slide.stride, carried = d->rows - done;
    float *window = scratch, *weights = window + c->channels * window_floats(d);
    for (isize b = 0; b < d->bands && !interrupted(); b++) {
        const Band band = band_of(d, index / d->blocks, index % d->blocks, b);
        if (b == 0)
            spread_groups(weights, d, band, c->weight.data, c->outputs * d->depth);
        for (isize channel = 0; channel < c->channels; channel++) {
            float *plane = window + channel * window_floats(d);
            const isize kept = b ? carried * d->pitch : 0;
            memmove(plane, plane + done * d->pitch * LANES, (size_t)kept * sizeof(vec));
            clear_vectors(plane + kept * LANES, d->rows * d->pitch - kept);
        }
        for (isize output = 0; output < c->outputs; output++) {
            const float *given = responses_of(d, band, output);
            EACH_VECTOR(i, n, band.places, {
                vec responses[LANES];
                load_transposed(responses, given + i, c->outputs * c->places, band.lanes, n);
                UNROLL for (int j = 0; j < LANES; j += PLACES_TOGETHER)
                    scatter(window, d, responses + j, d->places + i + j, n - j,
                            weights + output * d->depth * LANES);
            });
        }
        move_window(window, d, band, b + 1 < d->bands ? done : d->rows, FROM_PANEL);
    }
}

static Status depthwise_images(Depthwise *d) {
    return run_depthwise(d, depthwise_images_task, d->sheets * d->blocks, d->c->outputs * d->depth);
}

/* Adds to each tap's sum its pixels times PLACES_TOGETHER responses, of which `n` exist. */
INLINE void correlate(float *sums, const Depthwise *d, const float *window, const vec *responses,
                      const int32_t *places, isize n) {
    const float *corners[PLACES_TOGETHER];
    UNROLL for (int j = 0; j < PLACES_TOGETHER; j++)
        corners[j] = window + (j < n ? places[j] : 0);
    const int32_t *taps = d->taps;
    for (isize t = 0, depth = d->depth; n > 0 && t < depth; t++) {
        vec halves[2] = {v_load(sums + t * LANES), v_zero()};
        UNROLL for (int j = 0; j < PLACES_TOGETHER; j++)
            if (j < n)
                halves[j % 2] = v_fma(responses[j], v_load(corners[j] + taps[t]), halves[j % 2]);
        v_store(sums + t * LANES, halves[0] + halves[1]);
    }
}

typedef struct {
    Depthwise d;
    isize stretches;
    float *copies; /* [stretches][sheet][outputs * depth] */
} DepthwiseWeight;

/* A task takes one block, for a stretch of the batch's bands that depends on the shapes alone. */
static void depthwise_weight_task(const void *args, isize index, void *scratch) {
    const DepthwiseWeight *a = args;
    const Depthwise *d = &a->d;
    const Convolution *c = d->c;
    const isize block = index % d->blocks, stretch = index / d->blocks;
    const isize bands = d->sheets * d->bands, length = c->outputs * d->depth;
    float *window = scratch, *totals = window + c->channels * window_floats(d);
    float *sums = totals + length * LANES;
    clear_vectors(totals, length);
    for (isize b = bands * stretch / a->stretches;
         b < bands * (stretch + 1) / a->stretches && !interrupted(); b++) {
        const Band band = band_of(d, b / d->bands, block, b % d->bands);
        fill_window(window, d, band);
        for (isize output = 0; output < c->outputs; output++) {
            const float *given = responses_of(d, band, output);
            clear_vectors(sums, d->depth);
            EACH_VECTOR(i, n, band.places, {
                vec responses[LANES];
                load_transposed(responses, given + i, c->outputs * c->places, band.lanes, n);
                UNROLL for (int j = 0; j < LANES; j += PLACES_TOGETHER)
                    correlate(sums, d, window, responses + j, d->places + i + j, n - j);
            });
            move_rows(sums, 0, totals + output * d->depth * LANES, 0, 1, d->depth * LANES, 1,
                      ADD_FROM_PANEL);
        }
    }
    transpose_floats(a->copies + (stretch * d->sheet + block * LANES) * length, length, totals,
                     LANES, length, min(LANES, d->sheet - block * LANES), false);
}

static Status depthwise_weight(const Depthwise *d) {
    const Array *weight = &d->c->weight;
    const isize stretches = min(ceil_div(DEPTHWISE_WEIGHT_TASKS, d->blocks), d->sheets * d->bands);
    const isize size = size_of(weight), copies = stretches * d->sheet / d->c->groups;
    DepthwiseWeight a = {*d, stretches, malloc((size_t)(copies * size) * sizeof(float))};
    REQUIRE(a.copies, NO_MEMORY);
    const Status status = run_depthwise(&a.d, depthwise_weight_task, stretches * d->blocks,
                                        (d->c->outputs + 1) * d->depth);
    for (isize i = 0; !status && i < copies; i++)
        move_rows(a.copies + i * size, 0, weight->data, 0, 1, size, 1,
                  i ? ADD_FROM_PANEL : FROM_PANEL);
    free(a.copies);
    return status;
}
