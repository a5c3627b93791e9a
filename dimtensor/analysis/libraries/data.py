"""PyTorch's datasets and loaders, and scikit-learn's splits and scalers."""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace

from dimtensor.analysis.language import classes, loops, operators, sequences
from dimtensor.analysis.libraries.natives import native, new_object, open_class
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.origins import Origin, Standing, new_size
from dimtensor.analysis.state.paths import Dead
from dimtensor.analysis.state.values import (
    Array,
    Call,
    Dict,
    Instance,
    Invalid,
    List,
    Many,
    Node,
    Value,
    is_stretch,
)
from dimtensor.shapes.spec import Kind, Run
from dimtensor.shapes.unknown import SOME_FLOAT, UNKNOWN, Extent, Symbolic

_ROWS, _SUBSET, _LOADER, _SCALER = (
    open_class(f"<{name}>") for name in ("TensorDataset", "Subset", "DataLoader", "Scaler")
)
_COUNT = "<count>"


@native("torch.utils.data", "TensorDataset")
def _rows(m: Machine, call: Call) -> Value:
    return new_object(m, _ROWS, tensors=call.args)


@native(_ROWS.name, "__getitem__")
def _row(m: Machine, call: Call) -> Value:
    tensors = sequences.items_of(m, m.attribute(call.get(0), "tensors", call.node), call.node)
    if any(map(is_stretch, tensors)):
        raise Invalid

    def item(tensor: Value) -> Value:
        return operators.subscript(m, tensor, call.get(1), call.node, m.frame.scope)

    return tuple(m.each(tensor, item) for tensor in tensors)


@native("torch.utils.data", "Subset")
def _subset(m: Machine, call: Call) -> Value:
    count = _count(m, call.get(1, "indices"), call.node)
    return new_object(m, _SUBSET, dataset=call.get(0, "dataset"), **{_COUNT: count})


@native("torch.utils.data", "random_split")
def _random_split(m: Machine, call: Call) -> Value:
    dataset = call.get(0, "dataset")
    total = _count(m, dataset, call.node)

    def part(length: Value) -> Value:
        if is_stretch(length):
            return Many(part(None))
        count = round(length * total) if type(length) is float and total else length
        return new_object(m, _SUBSET, dataset=dataset, **{_COUNT: count})

    return List(tuple(map(part, sequences.items_of(m, call.get(1, "lengths"), call.node))))


@native(_SUBSET.name, "__getitem__")
def _item_of_subset(m: Machine, call: Call) -> Value:
    if not isinstance(call.get(1), int | Symbolic):
        raise Invalid
    return _sample(m, m.attribute(call.get(0), "dataset", call.node), call.node)


def _sample(m: Machine, dataset: Value, node: Node) -> Value:
    """Any item of a dataset."""

    def one(dataset: Value) -> Value:
        if type(dataset) is Instance and classes.has_code(dataset.cls, "__getitems__"):
            return m.unknown("its dataset has a __getitems__")
        if type(dataset) is Instance and not classes.has_code(dataset.cls, "__iter__"):
            return m.call(m.attribute(dataset, "__getitem__", node), Call(node, (m.size("index"),)))
        if type(dataset) is Instance and classes.has_code(dataset.cls, "__getitem__"):
            return m.unknown("its dataset can be indexed and iterated over")
        if type(dataset) is Dict:
            raise Invalid
        return sequences.any_item(m, sequences.items_of(m, dataset, node))

    return m.each(dataset, one)


@native("torch.utils.data", "DataLoader")
def _loader(m: Machine, call: Call) -> Value:
    # A sampler without a batch size often gives whole batches of indices.
    usual = 1 if call.kwargs.get("sampler") is None or "batch_sampler" in call.kwargs else None
    if call.more or call.args[3:] or call.get(1, "batch_size", usual) is None:
        return m.unknown("the items of a DataLoader are not known")
    size = UNKNOWN if "batch_sampler" in call.kwargs else call.get(1, "batch_size", 1)
    settings = {"collate_fn": None, "drop_last": False} | call.kwargs
    return new_object(
        m, _LOADER, **settings | {"dataset": call.get(0, "dataset"), "batch_size": size}
    )


@native(_LOADER.name, "__iter__")
def _batches(m: Machine, call: Call) -> Value:
    dataset, size, drop_last, collate = (
        m.narrow(m.attribute(call.get(0), name, call.node))
        for name in ("dataset", "batch_size", "drop_last", "collate_fn")
    )
    if not (type(size) is int and (size == 1 or drop_last is True)):
        size = _batch_axis(m, size, dataset, call.node)
    samples = List()

    def add(_: Value) -> None:
        sample = _sample(m, dataset, call.node)
        sequences.update(m, samples, lambda items: (*items, sample))

    if collate is None:
        return List((Many(_collated(m, _sample(m, dataset, call.node), size)),))
    loops.over(m, [Many(UNKNOWN, size)], add)
    return List((Many(m.call(collate, call.passing(samples))),))


def _batch_axis(m: Machine, size: Value, dataset: Value, node: Node) -> Extent:
    """The last batch may be short, so `batch_size` is only what the axis is by default."""
    origin = Origin(Standing.SETTING, "the batch axis of a DataLoader", m.now, is_axis=True)
    if most := _by_default(m, size):
        origin.default = min(most, _count(m, dataset, node) or most)
    return new_size("batch", origin)


def _count(m: Machine, dataset: Value, node: Node) -> int | None:
    """How many items a dataset has by default."""
    if type(dataset) is Instance and dataset.cls is _SUBSET:
        return _by_default(m, dataset.slots[_COUNT])
    if type(dataset) is Instance and dataset.cls is _ROWS:
        tensors = dataset.slots["tensors"]
        dataset = tensors[0] if type(tensors) is tuple and tensors else None
    with m.quietly(), contextlib.suppress(Invalid, Dead):
        return _by_default(m, m.call(m.external("builtins.len"), Call(node, (dataset,))))
    return None


def _by_default(m: Machine, size: Value) -> int | None:
    return m.by_default(size) if isinstance(size, int | Symbolic) else None


def _collated(m: Machine, sample: Value, size: Extent) -> Value:
    """What PyTorch makes of a batch of such samples."""

    def one(value: Value) -> Value:
        value = unknowns.settled(m, value)
        if type(value) is Array and value.library in ("torch", "numpy"):
            return Array((size, *value.dims), value.kind, "torch", value.reason, value.untyped)
        if type(value) is float or value is SOME_FLOAT:
            return Array((size,), Kind.FLOAT, "torch")
        if type(value) is int or isinstance(value, Symbolic):
            return Array((size,), Kind.INT, "torch")
        items = sequences.flattened(m, value.items) if type(value) in (List, Dict) else value
        if type(items) is not tuple or any(map(is_stretch, items)):
            return m.unknown(getattr(value, "reason", "the items of a DataLoader are not known"))
        if type(value) is Dict:
            return Dict(tuple((key, _collated(m, part, size)) for key, part in items))
        return List(tuple(_collated(m, part, size) for part in items))

    return m.each(sample, one)


@native("sklearn.model_selection", "train_test_split")
def _train_and_test(m: Machine, call: Call) -> Value:
    if call.more or not call.args or any(map(is_stretch, call.args)):
        return m.unknown("it splits any number of things")
    arrays = [unknowns.settled(m, m.narrow(value)) for value in call.args]
    shapes = [m.resolve_all(one.dims) if type(one) is Array else () for one in arrays]
    counts = _counts(m, call, shapes[0][0] if shapes[0] else UNKNOWN)

    def part(array: Value, dims: tuple[Value, ...], count: Extent) -> Value:
        if not dims or type(dims[0]) is Run or not array.library:
            return m.unknown(getattr(array, "reason", "") or "what is split is no known tensor")
        return Array((count, *dims[1:]), array.kind, array.library, array.reason, array.untyped)

    pairs = zip(arrays, shapes, strict=True)
    return List(tuple(part(array, dims, count) for array, dims in pairs for count in counts))


def _counts(m: Machine, call: Call, rows: Value) -> tuple[Extent, Extent]:
    """How many rows are for training, and how many for testing."""
    share = call.kwargs.get("test_size", 0.25)
    is_known = type(rows) is int and type(share) in (int, float) and "train_size" not in call.kwargs
    if is_known and 0 < share < (rows if type(share) is int else 1):
        tests = share if type(share) is int else math.ceil(share * rows)
        return rows - tests, tests
    return m.size("n_train", is_axis=True), m.size("n_test", is_axis=True)


@native("sklearn.preprocessing", "StandardScaler MinMaxScaler MaxAbsScaler RobustScaler")
def _scaler(m: Machine, call: Call) -> Value:
    return new_object(m, _SCALER)


@native(_SCALER.name, "fit")
def _fitted(m: Machine, call: Call) -> Value:
    return call.get(0)


@native(_SCALER.name, "transform fit_transform inverse_transform")
def _scaled(m: Machine, call: Call) -> Value:
    if type(table := unknowns.settled(m, m.narrow(call.get(1, "X")))) is not Array:
        return m.unknown(getattr(table, "reason", "") or "what is scaled is no known tensor")
    return replace(table, kind=Kind.FLOAT, library="numpy") if table.library else table
