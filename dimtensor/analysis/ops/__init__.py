"""Calls into an array library: from values to a shape rule, and back."""
