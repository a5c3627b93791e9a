"""The ops of `dimtensor.linalg`, and `einsum`."""
