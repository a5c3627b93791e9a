/* The list of kernels. It is included once for each instruction set, after that set's simd/ header;
 * so the files below have no include guards, and everything in them is static. */
#include "../simd/common.h"

/* What kernels share. */
#include "rows.h"
#include "products/tile.h"
#include "products/packed.h"

/* The kernels, each after those that it builds on. */
#include "arithmetic.h"
#include "activation.h"
#include "softmax.h"
#include "norm.h"
#include "products/gemm.h"
#include "products/dots.h"
#include "products/rounding.h"
#include "products/integer_tile.h"
#include "products/integer_linear.h"
#include "products/linear.h"
#include "products/plain_tile.h"
#include "products/matmul.h"
#include "products/pack.h"
#include "products/gather.h"
#include "products/levels.h"
#include "products/quantize.h"
#include "lookup.h"
#include "attention/attention_problem.h"
#include "attention/attention_dropout.h"
#include "attention/attention_row.h"
#include "attention/attention_decoding.h"
#include "attention/attention_tile.h"
#include "attention/attention.h"
#include "attention/cached_attention.h"
#include "attention/rotary.h"
#include "attention/self_attention.h"
#include "training/activation_backward.h"
#include "swiglu.h"
#include "training/column_sums.h"
#include "training/norm_backward.h"
#include "training/lookup_backward.h"
#include "join.h"
#include "attention/attention_backward.h"
#include "training/cross_entropy.h"
#include "training/squares.h"
#include "training/adamw.h"
#include "convolution/unfold.h"
#include "convolution/depthwise_window.h"
#include "convolution/depthwise.h"
#include "convolution/depthwise_backward.h"
#include "convolution/convolution.h"
#include "convolution/convolution_backward.h"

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
