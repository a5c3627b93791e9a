"""Ops run without data: for the checkers, for `infer_shape`, and under `compile`."""
