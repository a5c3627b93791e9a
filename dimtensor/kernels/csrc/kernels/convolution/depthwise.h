/* The responses of the convolutions that depthwise_window.h lays out. A task takes one band. */

enum {
    TAPS_TOGETHER = 4,
    WIDE_KERNEL = 5, /* from this width on, sharing loads is worth a pass through memory */
};

typedef struct {
    Depthwise d;
    const float *bias;
} DepthwiseForward;

/* The responses at PLACES_TOGETHER places, of which `n` exist. */
INLINE void respond(vec *sums, const Depthwise *d, const float *window, const int32_t *places,
                    isize n, const float *weights, vec bias) {
    const float *corners[PLACES_TOGETHER];
    UNROLL for (int j = 0; j < PLACES_TOGETHER; j++) {
        corners[j] = window + (j < n ? places[j] : 0);
        sums[j] = bias;
    }
    for (isize t = 0; n > 0 && t < d->depth; t++) {
        const vec weight = v_load(weights + t * LANES);
        UNROLL for (int j = 0; j < PLACES_TOGETHER; j++)
            sums[j] = v_fma(weight, v_load(corners[j] + d->taps[t]), sums[j]);
    }
}

static void respond_by_table(float *out, const Depthwise *d, Band band, const float *window,
                             const float *weights, vec bias) {
    const isize stride = d->c->outputs * d->c->places;
    EACH_VECTOR(i, n, band.places, {
        vec sums[LANES];
        UNROLL for (int j = 0; j < LANES; j += PLACES_TOGETHER)
            respond(sums + j, d, window, d->places + i + j, n - j, weights, bias);
        v_transpose(sums);
        store_block(out + i, stride, sums, band.lanes, n);
    });
}

INLINE bool is_sequence(const Depthwise *d) { return d->pitch == 1; }

/* Whether the kernel is wide, and both its taps and its places are neighbours in the window. */
INLINE bool can_slide(const Depthwise *d) {
    const Axis axis = is_sequence(d) ? d->down : d->across;
    return axis.kernel >= WIDE_KERNEL && axis.places > PLACES_TOGETHER / 2 &&
           axis.slide.stride == 1 && axis.slide.dilation == 1;
}

/* Adds `taps` neighbouring taps to the sums of neighbouring places, loading each pixel once. */
INLINE void slide_taps(vec *sums, const float *pixels, const float *weights, const int taps) {
    UNROLL for (int i = 0; i < PLACES_TOGETHER + taps - 1; i++) {
        const vec pixel = v_load(pixels + i * LANES);
        UNROLL for (int t = 0; t < taps; t++)
            if (i - t >= 0 && i - t < PLACES_TOGETHER)
                sums[i - t] = v_fma(v_load(weights + t * LANES), pixel, sums[i - t]);
    }
}

INLINE void slide_row(vec *sums, const float *pixels, const float *weights, isize taps) {
    for (; taps >= TAPS_TOGETHER; taps -= TAPS_TOGETHER) {
        slide_taps(sums, pixels, weights, TAPS_TOGETHER);
        pixels += TAPS_TOGETHER * LANES, weights += TAPS_TOGETHER * LANES;
    }
    UNROLL for (int rest = 1; rest < TAPS_TOGETHER; rest++)
        if (taps == rest)
            slide_taps(sums, pixels, weights, rest);
}

/* The responses pass through `found`, as vectors. The end of a row of places may read up to
 * PLACES_TOGETHER vectors beyond the window, and write as many beyond the responses. */
static void respond_by_sliding(float *out, const Depthwise *d, Band band, const float *window,
                               const float *weights, vec bias, float *found) {
    const bool sequence = is_sequence(d);
    const isize width = sequence ? band.places : d->across.places;
    const isize taps = sequence ? d->down.kernel : d->across.kernel;
    const isize height = d->c->taps / taps, dilation = d->down.slide.dilation;
    for (isize place = 0, y = band.top; place < band.places; place += width) {
        /* The kernel's rows that lie on the padding are left out. */
        const isize first = sequence || y >= 0 ? 0 : steps_over(-y, dilation);
        const isize end = sequence ? 1 : min(steps_over(d->down.size - y, dilation), height);
        for (isize x = 0; x < width; x += PLACES_TOGETHER) {
            const float *corner = window + d->places[place + x];
            vec sums[PLACES_TOGETHER];
            UNROLL for (int j = 0; j < PLACES_TOGETHER; j++)
                sums[j] = bias;
            for (isize channel = 0; channel < d->c->channels; channel++)
                for (isize row = first; row < end; row++) {
                    const isize t = (channel * height + row) * taps;
                    slide_row(sums, corner + d->taps[t], weights + t * LANES, taps);
                }
            UNROLL for (int j = 0; j < PLACES_TOGETHER; j++)
                v_store(found + (place + x + j) * LANES, sums[j]);
        }
        y += d->down.slide.stride;
    }
    transpose_floats(out, d->c->outputs * d->c->places, found, LANES, band.places, band.lanes,
                     false);
}

static void depthwise_task(const void *args, isize index, void *scratch) {
    const Depthwise *d = args;
    const float *bias = ((const DepthwiseForward *)args)->bias;
    const Convolution *c = d->c;
    const isize block = index / d->bands;
    const Band band = band_of(d, block / d->blocks, block % d->blocks, index % d->bands);
    float *window = scratch, *weights = window + c->channels * window_floats(d);
    float *biases = weights + c->outputs * d->depth * LANES, *found = biases + c->outputs * LANES;
    if (bias)
        spread_groups(biases, d, band, bias, c->outputs);
    spread_groups(weights, d, band, c->weight.data, c->outputs * d->depth);
    fill_window(window, d, band);
    for (isize output = 0; output < c->outputs; output++, weights += d->depth * LANES) {
        const vec start = bias ? v_load(biases + output * LANES) : v_zero();
        float *out = responses_of(d, band, output);
        if (can_slide(d))
            respond_by_sliding(out, d, band, window, weights, start, found);
        else
            respond_by_table(out, d, band, window, weights, start);
    }
}

static Status depthwise(const Depthwise *plan, const float *bias) {
    DepthwiseForward a = {*plan, bias};
    const isize found = can_slide(plan) ? plan->band * plan->across.places + PLACES_TOGETHER : 0;
    return run_depthwise(&a.d, depthwise_task, plan->sheets * plan->blocks * plan->bands,
                         plan->c->outputs * (plan->depth + 1) + found);
}
