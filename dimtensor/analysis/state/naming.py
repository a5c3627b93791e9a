"""What the names of two sizes say of whether they are the same."""

from __future__ import annotations

import functools
import re

from dimtensor.analysis.state.origins import Standing, origin_of
from dimtensor.shapes.algebra import Symbol, as_atom
from dimtensor.shapes.unknown import Extent

_ROLES = {
    "batch": r"batch(_size)?|bsz",
    "heads": r"(n|num)_?(\w+_)?heads?|heads|(\w+_)?head_(index|idx)",
    "length": r"(\w+_)?pos|seq|(\w+_)?seq(uence)?_?len(gth)?|n_ctx",
    "width": r"d|dim|n_embd|d_(model|head|ff|mlp|inner|hidden|embed\w*)|dim_[a-z]+"
    r"|(head|hidden|embed\w*|model|inner)_(dim|size)",
}
_HEAD_WIDTH = re.compile(r"(d|dim)_head|head_(dim|size)")
_MODEL_WIDTH = re.compile(r"(d|dim)_model|model_dim|n_embd")


@functools.lru_cache(maxsize=1024)
def _role(name: str) -> str | None:
    return next((role for role, names in _ROLES.items() if re.fullmatch(names, name.lower())), None)


def have_unlike_roles(a: Symbol, b: Symbol) -> bool:
    """Whether two settings or annotated axes measure different things, as `heads` and `d_model`."""
    if not all(origin_of(part).standing or origin_of(part).tensors for part in (a, b)):
        return False  # the name of a variable is often that of its most common use
    for one, other in ((a, b), (b, a)):
        if _HEAD_WIDTH.fullmatch(one.name) and _MODEL_WIDTH.fullmatch(other.name):
            return True
    roles = {_role(a.name), _role(b.name)}
    return len(roles) == 2 and None not in roles and roles != {"batch", "length"}


def are_akin(a: Extent, b: Extent) -> bool:
    """Whether two names say that they are much the same size, as `pos` and `kv_pos` do."""
    parts = [part for part in map(as_atom, (a, b)) if isinstance(part, Symbol)]
    if [origin_of(part).standing for part in parts] != [Standing.NAMED] * 2:
        return False
    first, second = (set(part.name.lower().split("_")) for part in parts)
    return first <= second or second <= first


def names_another(name: Symbol, setting: Symbol) -> bool:
    """Whether an annotation's `d_model` meets a setting other than `cfg.d_model`."""
    if (origin_of(name).standing, origin_of(setting).standing) != (
        Standing.NAMED,
        Standing.SETTING,
    ):
        return False
    return name.name != setting.name and any(
        isinstance(part := as_atom(size), Symbol)
        and (part.name, origin_of(part).standing) == (other.name, origin_of(own).standing)
        for own, other in ((name, setting), (setting, name))
        for pair in origin_of(own).apart
        for size in pair
    )
