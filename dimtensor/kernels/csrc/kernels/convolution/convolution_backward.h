/* The two adjoints of convolution.h. A task takes one slab, for a stretch of the batch. The
 * stretches depend on the shapes alone, so that the order of each sum is fixed.
 *
 *     images = folded (weight.T @ responses)    a stretch is whole images, so no two tasks meet
 *     weight = responses @ unfolded images.T    each stretch has its own copy, and those are summed
 */

enum {
    STRETCH_PLACES = 8 * PANEL, /* at least, so that few panels are partly empty */
    WEIGHT_TASKS = 16,
    FEW_OUTPUTS = 3, /* so few would leave a vector mostly empty */
};

typedef struct {
    Convolution conv;
    isize stretch; /* in places */
    float *copies;
} AdjointArgs;

typedef struct {
    Slab slab;
    isize index, first, end;
} Stretch;

INLINE Stretch stretch_of(const AdjointArgs *a, isize task) {
    const Convolution *c = &a->conv;
    isize index = task / c->slabs, first = index * a->stretch;
    return (Stretch){slab_of(c, task % c->slabs), index, first,
                     min(first + a->stretch, c->images.shape[0] * c->places)};
}

static void load_responses(float *panel, const Convolution *c, const Places *p, Slab slab) {
    move_responses(panel, c, p, slab.group * c->outputs, slab.groups * c->outputs, TO_PANEL);
}

static void images_task(const void *args, isize index, void *scratch) {
    const Convolution *c = args;
    const Stretch stretch = stretch_of(args, index);
    const Slab slab = stretch.slab;
    float *unfolded = scratch, *responses = unfolded + unfolded_floats(c);
    for (isize image = stretch.first / c->places; image < stretch.end / c->places; image++)
        memset(plane_of(&c->images, image, slab.group * c->channels + slab.channel), 0,
               slab.groups * slab.channels * c->images.shape[2] * c->images.cols * sizeof(float));
    /* Columns past the last place are multiplied too, and must not be slow subnormals. */
    memset(responses, 0, slab.groups * c->outputs * PANEL * sizeof(float));
    for (isize first = stretch.first; first < stretch.end && !interrupted(); first += PANEL) {
        Places places;
        find_places(&places, c, first, stretch.end);
        load_responses(responses, c, &places, slab);
        for (isize i = 0; i < slab.groups; i++)
            multiply_panel(unfolded + i * slab.depth * PANEL, transposed(weights_of(c, slab, i)),
                           responses + i * c->outputs * PANEL, slab.depth, c->outputs, places.cols,
                           SET, NO_PREFETCH);
        move_images(unfolded, c, &places, slab, ADD_FROM_PANEL);
    }
}

static Status convolution_images(void *args) {
    AdjointArgs *a = args;
    Convolution *c = &a->conv;
    Status status = prepare_convolution(c);
    if (status)
        return status;
    Depthwise plan;
    if (plan_depthwise(&plan, c))
        return depthwise_images(&plan);
    isize images = ceil_div(STRETCH_PLACES, c->places);
    a->stretch = images * c->places;
    isize tasks = ceil_div(c->images.shape[0], images) * c->slabs;
    return run_convolution(c, images_task, tasks, c->slab_groups * c->outputs);
}

/* sums[depth][outputs] += unfolded[depth][cols] @ responses[outputs][cols].T, all three panels. */
static void add_products(float *sums, const float *unfolded, const float *responses, isize depth,
                         isize outputs, isize cols) {
    if (outputs > FEW_OUTPUTS) {
        _Alignas(CACHE_LINE) float upright[PANEL * PANEL];
        fill_panel(upright, transposed(panel_matrix(responses)), cols, outputs);
        multiply_panel(sums, panel_matrix(unfolded), upright, depth, cols, outputs, ADD,
                       NO_PREFETCH);
        return;
    }
    for (isize output = 0; output < outputs; output++, responses += PANEL)
        for (isize k = 0; k < depth; k++) {
            const float *row = unfolded + k * PANEL;
            vec dot = v_zero();
            EACH_VECTOR(j, n, cols,
                        dot = v_fma(v_load_n(row + j, n), v_load_n(responses + j, n), dot));
            sums[k * PANEL + output] += v_sum(dot);
        }
}

/* The sums are a panel [depth][PANEL] for each group of the slab and each PANEL of its outputs. */
INLINE isize sums_floats(const Convolution *c) {
    return unfolded_floats(c) * ceil_div(c->outputs, PANEL);
}

static void weight_task(const void *args, isize index, void *scratch) {
    const AdjointArgs *a = args;
    const Convolution *c = &a->conv;
    const Stretch stretch = stretch_of(a, index);
    const Slab slab = stretch.slab;
    float *unfolded = scratch, *sums = unfolded + unfolded_floats(c);
    float *responses = sums + sums_floats(c);
    memset(sums, 0, sums_floats(c) * sizeof(float));
    for (isize first = stretch.first; first < stretch.end && !interrupted(); first += PANEL) {
        Places places;
        find_places(&places, c, first, stretch.end);
        unfold(unfolded, c, &places, slab);
        load_responses(responses, c, &places, slab);
        float *panel = sums;
        for (isize i = 0; i < slab.groups; i++)
            for (isize o = 0; o < c->outputs; o += PANEL, panel += slab.depth * PANEL)
                add_products(panel, unfolded + i * slab.depth * PANEL,
                             responses + (i * c->outputs + o) * PANEL, slab.depth,
                             min(PANEL, c->outputs - o), places.cols);
    }
    float *copy = stretch.index ? a->copies + (stretch.index - 1) * size_of(&c->weight)
                                : c->weight.data;
    const isize stride = c->channels * c->taps;
    for (isize i = 0; i < slab.groups; i++)
        for (isize o = 0; o < c->outputs; o += PANEL, sums += slab.depth * PANEL)
            store_transposed(copy + weight_offset(c, slab, i) + o * stride, stride, sums,
                             slab.depth, min(PANEL, c->outputs - o));
}

static Status convolution_weight(void *args) {
    AdjointArgs *a = args;
    Convolution *c = &a->conv;
    Status status = prepare_convolution(c);
    if (status)
        return status;
    Depthwise plan;
    if (plan_depthwise(&plan, c))
        return depthwise_weight(&plan);
    const isize places = c->images.shape[0] * c->places, size = size_of(&c->weight);
    isize even = ceil_div(places, ceil_div(WEIGHT_TASKS, c->slabs));
    a->stretch = max(round_up(even, PANEL), STRETCH_PLACES);
    const isize stretches = ceil_div(places, a->stretch);
    a->copies = stretches > 1 ? malloc((stretches - 1) * size * sizeof(float)) : NULL;
    if (stretches > 1 && !a->copies)
        return NO_MEMORY;
    isize rows = sums_floats(c) / PANEL + c->slab_groups * c->outputs;
    status = run_convolution(c, weight_task, stretches * c->slabs, rows);
    for (isize s = 0; !status && s < stretches - 1; s++)
        move_rows(a->copies + s * size, 0, c->weight.data, 0, 1, size, 1, ADD_FROM_PANEL);
    free(a->copies);
    return status;
}

KERNEL(convolution_images, AdjointArgs,
       OUT(AdjointArgs, conv.images, FLOAT32, DENSE),
       IN(AdjointArgs, conv.responses, FLOAT32, DENSE),
       IN(AdjointArgs, conv.weight, FLOAT32, DENSE),
       SLIDE_PARAMS(AdjointArgs));

KERNEL(convolution_weight, AdjointArgs,
       OUT(AdjointArgs, conv.weight, FLOAT32, DENSE),
       IN(AdjointArgs, conv.responses, FLOAT32, DENSE),
       IN(AdjointArgs, conv.images, FLOAT32, DENSE),
       SLIDE_PARAMS(AdjointArgs));
