"""Matrix products and attention, and their choice between BLAS and the native kernels."""
