/* One step of AdamW, as PyTorch defines it, in place on a parameter and its two moments. All four
 * arrays have one shape. `step` counts from 1, and the gradient is `grad` times `factor`. */

typedef struct {
    Array param, mean, square, grad;
    int64_t step;
    double lr, beta1, beta2, eps, weight_decay, factor;
    float step_size, root_correction; /* these undo the moments' bias towards 0 */
} AdamwArgs;

static void adamw_piece(const void *args, isize piece) {
    const AdamwArgs *a = args;
    float *param = piece_of(&a->param, piece), *mean = piece_of(&a->mean, piece);
    float *square = piece_of(&a->square, piece);
    const float *grad = piece_of(&a->grad, piece);
    const float beta1 = (float)a->beta1, rest1 = (float)(1 - a->beta1);
    const float beta2 = (float)a->beta2, rest2 = (float)(1 - a->beta2);
    const float kept = (float)(1 - a->lr * a->weight_decay), eps = (float)a->eps;
    const float step_size = a->step_size, root_correction = a->root_correction;
    const float factor = (float)a->factor;
    EACH_VECTOR(i, n, piece_length(&a->param, piece), {
        vec g = v_load_n(grad + i, n) * factor;
        vec m = v_load_n(mean + i, n) * beta1 + g * rest1;
        vec v = v_load_n(square + i, n) * beta2 + g * rest2 * g;
        vec direction = m / (v_sqrt(v) * root_correction + eps);
        v_store_n(mean + i, n, m);
        v_store_n(square + i, n, v);
        v_store_n(param + i, n, v_load_n(param + i, n) * kept - direction * step_size);
    });
}

static Status adamw(void *args) {
    AdamwArgs *a = args;
    REQUIRE(same_shape(&a->mean, &a->param) && same_shape(&a->square, &a->param) &&
                same_shape(&a->grad, &a->param),
            "the moments and the gradient must have the parameter's shape");
    REQUIRE(a->step >= 1, "step counts from 1");
    a->step_size = (float)(a->lr / (1 - pow(a->beta1, (double)a->step)));
    a->root_correction = (float)(1 / sqrt(1 - pow(a->beta2, (double)a->step)));
    return each_piece(adamw_piece, a, &a->param);
}

KERNEL(adamw, AdamwArgs,
       UPDATED(AdamwArgs, param, FLOAT32, DENSE),
       UPDATED(AdamwArgs, mean, FLOAT32, DENSE),
       UPDATED(AdamwArgs, square, FLOAT32, DENSE),
       IN(AdamwArgs, grad, FLOAT32, DENSE),
       INT(AdamwArgs, step),
       NUMBER(AdamwArgs, lr),
       NUMBER(AdamwArgs, beta1),
       NUMBER(AdamwArgs, beta2),
       NUMBER(AdamwArgs, eps),
       NUMBER(AdamwArgs, weight_decay),
       NUMBER(AdamwArgs, factor));
