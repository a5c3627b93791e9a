"""Builds a model from the files that transformers writes."""
