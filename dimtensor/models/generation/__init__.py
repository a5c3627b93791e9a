"""Turns a model's logits into tokens, one step after another."""
