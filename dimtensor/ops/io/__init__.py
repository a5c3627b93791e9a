"""Tensors in files: NumPy's, and tables of text."""
