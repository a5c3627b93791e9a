"""The shape rules, one module a family.

A rule takes its op's arguments, by name and with defaults filled in, and returns the `Spec` of each
output or raises `ShapeError` with the reason; the op's name and shapes are put in front of that.
It sees a tensor as a `Spec` of fixed rank, a dtype as a `Kind`, and a float as `SOME_FLOAT`. Any
int may be `Symbolic`, so it compares sizes with `unify` and `equal` and reads an axis with
`axis_index`. A rule that ends in `**_` need name only the arguments that it reads.
"""
