"""The rules of the ops in `ops/shaping/`, which rearrange elements and compute nothing."""
