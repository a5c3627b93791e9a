"""The ops, in chapters. See `dimtensor.core.op.op` for what makes one.

The modules beside the chapters hold what several of them share, and questions about dtypes.
"""
