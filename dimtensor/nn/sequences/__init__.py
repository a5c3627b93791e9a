"""Layers for sequences: attention and its cache, positions, transformer blocks and recurrences."""
