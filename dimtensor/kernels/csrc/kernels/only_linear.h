/* In place of all.h, for an instruction set that only adds integer dot products to its base. */
#pragma GCC diagnostic ignored "-Wunused-function"

#include "../simd/common.h"

#include "rows.h"
#include "products/tile.h"
#include "products/packed.h"
#include "activation.h"
#include "products/gemm.h"
#include "products/dots.h"
#include "products/rounding.h"
#include "products/integer_tile.h"
#include "products/integer_linear.h"
#include "products/linear.h"

static const Kernel *const ONLY_LINEAR[] = {&linear_kernel, NULL};
