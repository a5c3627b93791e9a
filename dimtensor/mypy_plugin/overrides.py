"""Reviews mypy's complaints that one signature with dims does not stand in for another."""

from __future__ import annotations

import re

from mypy.errors import ErrorInfo
from mypy.maptype import map_instance_to_supertype
from mypy.nodes import Decorator, OverloadedFuncDef
from mypy.subtypes import find_member, is_subtype
from mypy.types import CallableType, Instance, Overloaded, get_proper_type
from mypy.typevars import fill_typevars

from dimtensor.mypy_plugin import codes
from dimtensor.mypy_plugin.axis_names import names_in
from dimtensor.mypy_plugin.equations import Mismatch
from dimtensor.mypy_plugin.internals import Checker
from dimtensor.mypy_plugin.matching import Matcher, without_dims
from dimtensor.mypy_plugin.shaped import is_shaped
from dimtensor.mypy_plugin.syntax import statements

_NAMES = re.compile(r'of "(\w+)".* supertype "([\w.]+)"')


def review_implementation(checker: Checker, error: ErrorInfo) -> bool:
    """Whether to drop the error, as an implementation differs from its overloads only in dims."""
    for node in statements(checker.module.defs, error.line):
        if isinstance(node, OverloadedFuncDef) and isinstance(node.type, Overloaded) and node.impl:
            actual = node.impl.func.type if isinstance(node.impl, Decorator) else node.impl.type
            if isinstance(actual, CallableType) and names_in(actual):
                return all(
                    is_subtype(without_dims(actual), without_dims(item)) for item in node.type.items
                )
    return False


def review_override(checker: Checker, error: ErrorInfo) -> bool:
    """Whether to drop the error, as the override is right once the arithmetic is done."""
    names, info = _NAMES.search(error.message), checker.active_class
    own = fill_typevars(info) if info else None
    if names is None or not isinstance(own, Instance):
        return False
    name, base_name = names.groups()
    bases = [base for base in own.type.mro[1:] if base_name in (base.name, base.fullname)]
    if not bases:
        return False
    base = map_instance_to_supertype(own, bases[0])
    new, old = (get_proper_type(find_member(name, holder, own)) for holder in (own, base))
    if new is None or old is None or not (is_shaped(new) and is_shaped(old)):
        return False
    # The base's own variables stay as they are: the override must do for all their values.
    matcher = Matcher(each=True)
    try:
        matcher.match(old, new, name)
        matcher.finish()
    except Mismatch as mismatch:
        if checker.has_reported(error.line, None, codes.SHAPE):
            return True
        error.code = codes.SHAPE
        error.message = f"{own.type.name}.{name} does not fit {bases[0].name}.{name}: {mismatch}"
        return False
    return is_subtype(without_dims(new), without_dims(old))
