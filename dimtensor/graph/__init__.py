"""Ops run without data: for mypy, for shape inference, and to trace and rewrite a function."""
