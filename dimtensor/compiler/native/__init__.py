"""Turns each run of a graph's kernels into one native call.

The first replay shows how every value lies in memory (`seeing`). From that, `planning` sorts the
nodes into views, which cost nothing, kernels, which `runs` strings together, and the rest, which
stay in Python. `running` chooses between the plan and the plain replay.
"""
