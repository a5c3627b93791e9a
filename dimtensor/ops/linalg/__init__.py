"""The ops of `dimtensor.linalg`."""
