"""Ops on sampled curves and signals. The Fourier transforms are in `dimtensor.fft`."""
