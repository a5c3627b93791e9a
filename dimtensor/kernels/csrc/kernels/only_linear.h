/* In place of all.h, for an instruction set that only adds integer dot products to its base. */
#pragma GCC diagnostic ignored "-Wunused-function"

#include "../simd/common.h"

#include "rows.h"
#include "tile.h"
#include "packed.h"
#include "activation.h"
#include "gemm.h"
#include "dots.h"
#include "rounding.h"
#include "integer_tile.h"
#include "integer_linear.h"
#include "linear.h"

static const Kernel *const ONLY_LINEAR[] = {&linear_kernel, NULL};
