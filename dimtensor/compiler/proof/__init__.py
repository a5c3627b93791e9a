"""The proof that a trace stands for a later call.

A trace holds a function's ops and none of its Python. It may be replayed only if that Python would
do the same again, and leaves no mark. So the Python is followed while it is traced (`watching`),
and each thing that it reads becomes a guard (`captured`). Nothing is taken to be constant unless
`known` says so: at anything else, and before any change, the trace is given up.
"""
