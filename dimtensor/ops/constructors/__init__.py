"""Ops that make a tensor: from a shape, from data, or from a range."""
