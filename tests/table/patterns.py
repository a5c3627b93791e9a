import math

import numpy as np

import dimtensor as dt
from tests.table.row import Row, call


def contraction(draw):
    """Up to four operands, with repeated labels, stretching axes, `...` and implicit outputs."""
    sizes = {label: draw.size() for label in "ijkLm"}
    batch, dtype = draw.choice(None, None, draw.shape(0, 2)), draw.dtype("biffc")
    terms, operands = [], []
    for _ in range(draw.integer(1, 4)):
        own = {label: draw.choice(*[size] * 5, 1) for label, size in sizes.items()}
        labels = [draw.choice(*sizes) for _ in range(draw.integer(0, 3))]
        shape = [own[label] for label in labels]
        if batch is not None:
            place = draw.integer(0, len(labels))
            labels.insert(place, "...")
            shape[place:place] = draw.broadcastable(batch)
        terms.append("".join(labels))
        operands.append(draw.array(shape, dtype, low=-1.5, high=1.5))
    used = sorted(set("".join(terms)) - {"."})
    kept = [*draw.rng.permutation(used)[: draw.integer(0, len(used))], "..."]
    output = " -> " + "".join(draw.rng.permutation(kept))
    return call(", ".join(terms) + draw.choice(output, output, ""), *operands)


def groups(draw, names):
    """`names`, cut into the runs that make one axis each."""
    count = draw.integer(1, 2) if draw.integer(0, 5) else 0
    return [names[:count], *groups(draw, names[count:])] if names else []


def rearrangement(draw):
    sizes = {name: draw.size(1) for name in ["x", "head", "c2", "tensor"][: draw.integer(0, 4)]}
    left, right = groups(draw, list(sizes)), groups(draw, list(draw.rng.permutation(list(sizes))))
    shape = [math.prod(sizes[name] for name in group) for group in left]
    pattern = " -> ".join(" ".join(f"({' '.join(g)})" for g in side) for side in (left, right))
    given = {name: sizes[name] for group in left for name in group[draw.integer(0, 1) :]}
    return call(draw.array(shape, "if"), pattern, **given)


def rearrange(x, pattern, /, **sizes):
    """Moves one element at a time, by the definition of a pattern whose axes are all groups."""
    left, right = (
        [group.strip(" (").split() for group in side.split(")")[:-1]]
        for side in pattern.split("->")
    )
    for group, size in zip(left, x.shape, strict=True):
        if group and group[0] not in sizes:
            sizes[group[0]] = size // math.prod(sizes[name] for name in group[1:])

    def position(side, at):
        flat = [0] * len(side)
        for axis, group in enumerate(side):
            for name in group:
                flat[axis] = flat[axis] * sizes[name] + at[name]
        return tuple(flat)

    result = np.empty([math.prod(sizes[name] for name in group) for group in right], x.dtype)
    for index in np.ndindex(*sizes.values()):
        at = dict(zip(sizes, index, strict=True))
        result[position(right, at)] = x[position(left, at)]
    return result


ROWS = [
    Row(
        dt.einsum,
        np.einsum,
        contraction,
        ('dt.einsum("...sd,nd->...sn", bsd, nd)', "Tensor[B, S, N]"),
        tolerance=1e-4,
    ),
    Row(
        dt.rearrange,
        rearrange,
        rearrangement,
        ('dt.rearrange(bsd, "b s (h d) -> b h s d", h=size_h)', "Tensor[B, H, S, Div[D, H]]"),
    ),
]
