"""A function that opens a tape, or calls an optimizer.

Its trace has the forward pass, and `marks` where the tape was used (`stage`, `tape`). Once sizes
are known, `backward` puts the ops of the backward pass in their place. The optimizer is called by
each replay, after what `updates` leaves of clipping.
"""
