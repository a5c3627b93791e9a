/* The list of kernels. It is included once for each instruction set, after that set's simd/ header;
 * so the files below have no include guards, and everything in them is static. */
#include "../simd/common.h"

/* What kernels share. */
#include "rows.h"
#include "tile.h"
#include "packed.h"

/* The kernels, each after those that it builds on. */
#include "arithmetic.h"
#include "activation.h"
#include "softmax.h"
#include "norm.h"
#include "gemm.h"
#include "dots.h"
#include "rounding.h"
#include "integer_tile.h"
#include "integer_linear.h"
#include "linear.h"
#include "plain_tile.h"
#include "matmul.h"
#include "pack.h"
#include "gather.h"
#include "levels.h"
#include "quantize.h"
#include "lookup.h"
#include "attention_problem.h"
#include "attention_dropout.h"
#include "attention_row.h"
#include "attention_decoding.h"
#include "attention_tile.h"
#include "attention.h"
#include "cached_attention.h"
#include "rotary.h"
#include "self_attention.h"
#include "activation_backward.h"
#include "swiglu.h"
#include "column_sums.h"
#include "norm_backward.h"
#include "lookup_backward.h"
#include "join.h"
#include "attention_backward.h"
#include "cross_entropy.h"
#include "squares.h"
#include "adamw.h"
#include "unfold.h"
#include "depthwise_window.h"
#include "depthwise.h"
#include "depthwise_backward.h"
#include "convolution.h"
#include "convolution_backward.h"

static const Kernel *const ALL_KERNELS[] = {
    &arithmetic_kernel,
    &activation_kernel,
    &softmax_kernel,
    &norm_kernel,
    &linear_kernel,
    &matmul_kernel,
    &pack_kernel,
    &gather_kernel,
    &write_levels_kernel,
    &read_levels_kernel,
    &quantize_kernel,
    &lookup_kernel,
    &attention_kernel,
    &cached_attention_kernel,
    &rotary_kernel,
    &self_attention_kernel,
    &activation_backward_kernel,
    &swiglu_kernel,
    &swiglu_backward_kernel,
    &column_sums_kernel,
    &norm_backward_kernel,
    &lookup_backward_kernel,
    &join_kernel,
    &attention_backward_kernel,
    &cross_entropy_kernel,
    &total_cross_entropy_kernel,
    &squares_kernel,
    &adamw_kernel,
    &convolution_kernel,
    &convolution_images_kernel,
    &convolution_weight_kernel,
    NULL,
};
