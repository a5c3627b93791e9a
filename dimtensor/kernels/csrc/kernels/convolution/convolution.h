/* responses = weight @ unfolded images + bias, as unfold.h lays them out. A task takes one panel of
 * places, and sums all its outputs in scratch memory. */

typedef struct {
    Convolution conv;
    Array bias;
} ConvolutionArgs;

static void convolution_task(const void *args, isize index, void *scratch) {
    const Convolution *c = args;
    const float *bias = ((const ConvolutionArgs *)args)->bias.data;
    const isize outputs = c->weight.shape[0];
    float *unfolded = scratch, *sums = unfolded + unfolded_floats(c);
    Places places;
    find_places(&places, c, index * PANEL, c->images.shape[0] * c->places);
    for (isize output = 0; output < outputs; output++)
        UNROLL for (int j = 0; j < PANEL; j += LANES)
            v_store(sums + output * PANEL + j, v_set(bias ? bias[output] : 0.0f));
    for (isize s = 0; s < c->slabs; s++) {
        Slab slab = slab_of(c, s);
        unfold(unfolded, c, &places, slab);
        for (isize i = 0; i < slab.groups; i++)
            multiply_panel(sums + (slab.group + i) * c->outputs * PANEL, weights_of(c, slab, i),
                           unfolded + i * slab.depth * PANEL, c->outputs, slab.depth, places.cols,
                           ADD, NO_PREFETCH);
    }
    move_responses(sums, c, &places, 0, outputs, FROM_PANEL);
}

static Status convolution(void *args) {
    ConvolutionArgs *a = args;
    Convolution *c = &a->conv;
    Status status = prepare_convolution(c);
    if (status)
        return status;
    REQUIRE(absent_or_vector(&a->bias, c->weight.shape[0]), "bias must have one value an output");
    Depthwise plan;
    if (plan_depthwise(&plan, c))
        return depthwise(&plan, a->bias.data);
    isize panels = ceil_div(c->images.shape[0] * c->places, PANEL);
    return run_convolution(c, convolution_task, panels, c->weight.shape[0]);
}

KERNEL(convolution, ConvolutionArgs,
       OUT(ConvolutionArgs, conv.responses, FLOAT32, DENSE),
       IN(ConvolutionArgs, conv.images, FLOAT32, DENSE),
       IN(ConvolutionArgs, conv.weight, FLOAT32, DENSE),
       MAYBE_IN(ConvolutionArgs, bias, FLOAT32, DENSE),
       SLIDE_PARAMS(ConvolutionArgs));
