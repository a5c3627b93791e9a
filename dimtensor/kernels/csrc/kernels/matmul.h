/* The product of gemm.h on plain operands: x [..., inputs] and w [inputs][outputs], each with any
 * strides, so that transposes are free. A task copies each block of w into a panel as it goes. */

enum { PLAIN_DEPTH_BLOCK = 256 }; /* a transposed x touches a cache line for each step of depth */

typedef struct {
    Gemm gemm;
    Array w;
} MatmulArgs;

/* sums[j] = x . w[j] for one row of x and `cols` contiguous rows of w, without transposing them. */
static void dot_rows(float *sums, const float *x, const float *w, isize stride, isize cols,
                     isize depth) {
    enum { TOGETHER = 4 };
    for (isize col = 0; col < cols; col += TOGETHER) {
        const float *rows[TOGETHER];
        vec dots[TOGETHER];
        UNROLL for (int j = 0; j < TOGETHER; j++) {
            rows[j] = w + min(col + j, cols - 1) * stride;
            dots[j] = v_zero();
        }
        EACH_VECTOR(k, n, depth, {
            UNROLL for (int j = 0; j < TOGETHER; j++) {
                prefetch((uintptr_t)(rows[j] + k) + (uintptr_t)stride * TOGETHER * sizeof(float));
                dots[j] = v_fma(v_load_n(x + k, n), v_load_n(rows[j] + k, n), dots[j]);
            }
        });
        UNROLL for (int j = 0; j < TOGETHER; j++)
            sums[col + j] = v_sum(dots[j]);
    }
}

static void matmul_task(const void *args, isize index, void *memory) {
    const MatmulArgs *a = args;
    GemmScratch *scratch = memory;
    Block block = block_of(&a->gemm, index);
    Matrix x = matrix_from(matrix_of(&a->gemm.x), block.row, 0);
    Matrix w = matrix_from(matrix_of(&a->w), 0, block.col);
    isize inputs = a->w.rows;
    if (a->gemm.out.rows <= FEW_ROWS && x.col_stride == 1 && w.row_stride == 1) {
        for (isize i = 0; i < block.rows; i++)
            dot_rows(scratch->sums + i * PANEL, row_at(x, i), w.data, w.col_stride,
                     block.cols, inputs);
        finish_block(&a->gemm, block, scratch->sums);
        return;
    }
    for (isize k = 0; k < inputs; k += PLAIN_DEPTH_BLOCK) {
        isize depth = min(PLAIN_DEPTH_BLOCK, inputs - k);
        fill_panel(scratch->weights, matrix_from(w, k, 0), depth, block.cols);
        multiply_block(&a->gemm, block, scratch->sums, scratch->weights, k, depth, NO_PREFETCH);
    }
}

static Status matmul(void *args) {
    MatmulArgs *a = args;
    REQUIRE(a->w.rank == 2, "the right operand must be a matrix");
    REQUIRE(a->gemm.x.cols == a->w.rows, "the inner sizes differ");
    REQUIRE(a->gemm.out.cols == a->w.cols, "out must have the columns of the right operand");
    return run_gemm(&a->gemm, matmul_task);
}

KERNEL(matmul, MatmulArgs,
       GEMM_PARAMS(MatmulArgs, MATRIX),
       IN(MatmulArgs, w, FLOAT32, MATRIX));
