"""The dim algebra and the shape rules. Nothing here imports NumPy or mypy."""
