"""Objects that only hold fields: named tuples, and a script's options."""

from __future__ import annotations

import ast
import keyword

from dimtensor.analysis.language import modules, sequences
from dimtensor.analysis.libraries.natives import (
    native,
    new_object,
    open_class,
)
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.state.origins import Origin, Standing, new_size
from dimtensor.analysis.state.values import Call, Class, List, Value

_PARSER = open_class("<ArgumentParser>")


@native("collections", "namedtuple")
def _named_tuple(m: Machine, call: Call) -> Value:
    """The class that `class Name(NamedTuple)` with the same fields would be."""
    name, fields = call.get(0, "typename"), m.narrow(call.get(1, "field_names"))
    is_text = type(fields) is str
    names = (
        fields.replace(",", " ").split() if is_text else sequences.items_of(m, fields, call.node)
    )
    are_names = all(
        type(one) is str and one.isidentifier() and not keyword.iskeyword(one)
        for one in (name, *names)
    )
    if not (names and are_names) or call.more or "defaults" in call.kwargs:
        return m.unknown("the fields of the named tuple are not known")
    (node,) = ast.parse(f"class {name}: {'; '.join(f'{one}: ...' for one in names)}").body
    assert isinstance(node, ast.ClassDef)
    return Class(name, node, modules.scope_of(m.frame.scope.module), record="tuple")


@native("argparse", "ArgumentParser")
def _parser(m: Machine, call: Call) -> Value:
    return new_object(m, _PARSER)


@native(_PARSER.name, "add_argument_group")
def _group(m: Machine, call: Call) -> Value:
    return call.get(0)


@native(_PARSER.name, "add_argument")
def _add_option(m: Machine, call: Call) -> Value:
    """Note an option that is one int, with its default."""
    parser, *flags = call.args
    default, kind = call.kwargs.get("default"), getattr(call.kwargs.get("type"), "name", "")
    is_one = not (call.more or call.kwargs.keys() & {"nargs", "action"})
    if is_one and kind == "builtins.int" and type(default) is int and default > 0:
        spelled = (flag[2:] for flag in flags if type(flag) is str and flag.startswith("--"))
        if type(name := call.kwargs.get("dest", next(spelled, None))) is str:
            m.set(parser, ("option", name.replace("-", "_")), default)
    return m.unknown("it is an action of a parser")


@native(_PARSER.name, "set_defaults")
def _set_defaults(m: Machine, call: Call) -> None:
    for key in [key for key in call.get(0).slots if type(key) is tuple]:
        if call.more or key[1] in call.kwargs:
            m.set(call.get(0), key, None)


@native(_PARSER.name, "parse_args")
def _options(m: Machine, call: Call) -> Value:
    """The options are settings, as the fields of a config are."""
    options, words = m.unknown("it is an option of the script"), call.get(1, "args", None)
    has_words = type(words) is List and words.items != ()  # so the defaults may not hold
    if has_words or call.get(2, "namespace", None) is not None:
        return m.call(options, call.rest())
    for key, default in call.get(0).slots.items():
        if type(key) is tuple and key[0] == "option" and type(default) is int:
            origin = Origin(Standing.SETTING, "an option", m.now, default)
            options.derived["part", key[1]] = new_size(key[1], origin)
    return options
