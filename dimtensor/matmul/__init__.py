"""matmul, gemm and attention, and their choice between BLAS and native kernels."""
