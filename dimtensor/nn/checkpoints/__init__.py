"""Saving and loading. docs/checkpoints.md is the manual."""
