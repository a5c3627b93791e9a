"""Named dims, and a view of dims that tells a name from a Const and a Dyn of the same size."""

import dimtensor as dt


class Batch(dt.Dim): ...


class Seq(dt.Dim): ...


def dims(x):
    return " ".join(map(repr, x.dims))


def sample():
    return dt.arange(2.0 * 5 * 6).reshape(2, 5, 6).realize((Batch(2), Seq(5), 6))
