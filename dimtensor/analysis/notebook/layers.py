"""The attributes of live objects, and what the tables want to know of live layers."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from dimtensor.analysis.declared.given import Maker
from dimtensor.analysis.language import classes, construction
from dimtensor.analysis.libraries.layers import OUR_MODULE, TORCH_MODULE
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.notebook import peeking
from dimtensor.analysis.notebook.definitions import NOWHERE
from dimtensor.analysis.notebook.peeking import imported, is_a
from dimtensor.analysis.state.origins import Standing
from dimtensor.analysis.state.paths import Dead
from dimtensor.analysis.state.values import (
    CONTENT,
    ITEMS,
    MISSING,
    Array,
    Call,
    Class,
    Dict,
    Instance,
    Invalid,
    List,
    Many,
    Unknown,
    Value,
    leaves,
)
from dimtensor.shapes.algebra import Poly
from dimtensor.shapes.unknown import UNKNOWN

if TYPE_CHECKING:
    from dimtensor.analysis.notebook.values import Values

_REGISTERED = ("_parameters", "_buffers", "_modules")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
_BOOKKEEPING = ("_backward_", *_HOOKS, "_load_state_", "_state_dict_")


def is_layer(thing: object) -> bool:
    return _is_torch_layer(thing) or is_a(thing, imported("dimtensor.nn.module", "Module"))


def _is_torch_layer(thing: object) -> bool:
    return is_a(thing, imported("torch.nn", "Module"))


def stand_in(values: Values, thing: object, attributes: dict[str, Any], name: str) -> Value:
    """The value of those of PyTorch's objects that only wrap others, or `MISSING`."""
    cls, m = type(thing), values.kernel.machine
    if cls is imported("torch._dynamo.eval_frame", "OptimizedModule"):
        return values.of(attributes["_modules"]["_orig_mod"], name)
    if cls is imported("torch.utils.data", "TensorDataset"):
        maker, args = "TensorDataset", values.of(attributes["tensors"], name)
    elif (
        cls is imported("torch.utils.data", "DataLoader")
        and type(attributes["dataset"]) is imported("torch.utils.data", "TensorDataset")
        and attributes["collate_fn"] is imported("torch.utils.data", "default_collate")
        and attributes["batch_size"] is not None
    ):
        maker, args = "DataLoader", (values.of(attributes["dataset"], name), UNKNOWN)
    else:
        return MISSING
    try:
        return m.call(m.external(f"torch.utils.data.{maker}"), Call(NOWHERE, tuple(args)))
    except Invalid:
        return MISSING


def fill(
    values: Values, instance: Instance, thing: object, attributes: dict[str, Any], name: str
) -> None:
    """Give the value of an object its attributes."""
    slots, has_hooks, registered = instance.slots, False, {}
    if _is_torch_layer(thing):
        registered = {kind: _entries(attributes.pop(kind, None)) for kind in _REGISTERED}
        has_hooks = any(_entries(attributes.get(kind)) for kind in _HOOKS)
        attributes = {key: v for key, v in attributes.items() if not key.startswith(_BOOKKEEPING)}
        for some in registered.values():
            attributes |= some
    for key, attribute in attributes.items():
        slots[key] = values.of(attribute, f"{name}.{key}")
    if has_hooks:
        slots["__call__"] = Unknown(f"{name} has hooks, which may change its input or its result")
    _complete(instance, [*registered.get("_modules", ())])
    if any(cls.parameters for cls in instance.cls.order):
        _solve(values.kernel.machine, instance)


def _entries(mapping: Any) -> dict[Any, Any]:
    is_plain = is_a(mapping, dict) and all(
        peeking.is_one_of(type(key), str, int) for key in dict.keys(mapping)
    )
    return dict(type(mapping).items(mapping)) if is_plain and _is_standard(mapping) else {}


def _is_standard(mapping: object) -> bool:
    return peeking.name_of(type(mapping))[0] in ("builtins", "collections")


def _complete(instance: Instance, children: list[str]) -> None:
    """Add what a table reads of a layer, where the real one keeps it under another name."""
    slots, kinds = instance.slots, {cls.name for cls in instance.cls.order if not cls.node}

    def is_of(*names: str) -> bool:
        return not kinds.isdisjoint(names)

    def inner(*path: str) -> Value:
        found: Value = instance
        for key in path:
            found = found.slots.get(key) if type(found) is Instance else None
        return Unknown(f"{'.'.join(path)} is not known") if found is None else found

    if is_of("torch.nn.Sequential", "torch.nn.ModuleList"):
        slots[CONTENT] = List(tuple(slots[key] for key in children))
    elif is_of("torch.nn.ModuleDict"):
        slots[CONTENT] = Dict(tuple((key, slots.pop(key)) for key in children))
    elif is_of("torch.nn.ParameterList") and type(slots.get("_size")) is int:
        slots[CONTENT] = List(tuple(inner(str(place)) for place in range(slots["_size"])))
    elif is_of("torch.nn.ParameterDict") and type(keys := slots.get("_keys")) is Dict:
        slots[CONTENT] = Dict(tuple((key, inner(key)) for key, _ in keys.slots[ITEMS]))
    elif is_of("dimtensor.nn.Sequential") and type(links := slots.get("layers")) in (List, tuple):
        slots[CONTENT] = links if type(links) is List else List(links)
    elif is_of("torch.nn.TransformerEncoder", "torch.nn.TransformerDecoder"):
        slots["<layer>"] = inner("layers", "0")
    elif is_of("torch.nn.TransformerEncoderLayer", "torch.nn.TransformerDecoderLayer"):
        slots["d_model"] = inner("self_attn", "embed_dim")
        slots["nhead"] = inner("self_attn", "num_heads")
        slots["batch_first"] = inner("self_attn", "batch_first")
    elif type(lengths := slots.get("axes_lengths")) is Dict:  # a layer of einops
        pairs = lengths.slots[ITEMS]
        slots.setdefault("axis_names", " ".join(str(axis) for axis, _ in pairs))
        slots.setdefault("lengths", tuple(length for _, length in pairs))
    elif any("AvgPool" in kind for kind in kinds):  # it has the rule of a max pool
        slots |= {"dilation": 1, "return_indices": False}
    elif any(kind.endswith("Loss") for kind in kinds):
        slots |= {"size_average": None, "reduce": None}  # `reduction` has taken them up
    if CONTENT in slots:
        slots[CONTENT].born = -1


def set_training(m: Machine, layer: Value, mode: Value) -> None:
    """`layer.train(mode)`, which in a file changes nothing, as the mode is not known there."""
    pending, seen = [layer], set()
    while pending:
        for value in leaves(pending.pop()):
            if isinstance(value, tuple):
                pending += value
            elif type(value) is Many:
                pending.append(value.item)
            elif type(value) in (Instance, List, Dict) and value not in seen:
                seen.add(value)
                pending += value.slots.values()
                if type(value) is Instance and {TORCH_MODULE, OUR_MODULE} & {*value.cls.order}:
                    m.set(value, "training", mode)


def _solve(m: Machine, instance: Instance) -> None:
    """Work out the dims of a generic layer, as `In` and `Out` of a `Linear`, which it does not
    store. Its constructor is run on symbols, and what that leaves is laid beside what it has."""
    for cls in instance.cls.order:
        if cls.parameters and cls.node:
            twin = _twin(m, cls)
            found = defaultdict(set)
            for size, number in _beside(twin, instance, 0):
                found[size].add(number)
            instance.arguments[cls] = {
                variable: found[size].pop()
                for variable, size in twin.arguments[cls].items()
                if len(found[size]) == 1
            }


def _twin(m: Machine, cls: Class) -> Instance:
    if "twin" not in cls.cache:
        twin = cls.cache["twin"] = Instance(cls)
        maker, variables = Maker(m, {}, True), [v for v in cls.parameters if not v.is_variadic]
        sizes = maker.dims(tuple(v.dim for v in variables), "", Standing.RIGID, is_axis=False)
        twin.arguments[cls] = dict(zip(variables, sizes, strict=True))
        construction.build(m, twin)
        if twin.pending:
            with contextlib.suppress(Dead, Invalid):
                twin.pending()
        for name in classes.survey(cls).annotations:
            if (declared := classes.declared(m, cls, name)) and declared[0].has_shapes:
                twin.slots[name] = Maker(m, dict(twin.arguments[cls]), False).value(declared[0])
    found: Instance = cls.cache["twin"]
    return found


def _beside(symbolic: Value, real: Value, depth: int) -> Iterator[tuple[Poly, int]]:
    """Each size in a symbolic value, with the number that a real one has in its place."""
    pairs: list[tuple[Value, Value]] = []
    for one in leaves(symbolic):
        if isinstance(one, Poly) and type(real) is int:
            yield one, real
        elif type(one) is type(real) is Array and len(one.dims) == len(real.dims):
            pairs += zip(one.dims, real.dims, strict=True)
        elif type(one) is type(real) is Instance and depth == 0:
            pairs += ((value, real.slots.get(name)) for name, value in one.slots.items())
        elif type(one) is type(real) is Instance:
            for cls, sizes in one.arguments.items():
                pairs += ((size, real.arguments.get(cls, {}).get(v)) for v, size in sizes.items())
        elif type(one) is type(real) is List and type(items := one.slots[ITEMS]) is tuple:
            if [*map(type, items)] == [Many]:
                pairs += ((items[0].item, item) for item in real.slots[ITEMS])
            elif Many not in map(type, items):
                pairs += zip(items, real.slots[ITEMS], strict=False)
    for pair in pairs if depth < 5 else ():
        yield from _beside(*pair, depth + 1)
