"""Nothing public is left out: each function is an op with a row, or is listed with the reason."""

import ast
import inspect
import itertools

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import _methods
from dimtensor.core.op import Grad, op_of
from tests.table import all_rows

ROWS = all_rows()


def because(reason, names):
    return dict.fromkeys(names.split(), reason)


NOT_OPS = {
    **because("a question about dtypes", "can_cast finfo iinfo isdtype result_type"),
    **because("takes and returns sizes, not tensors", "broadcast_shapes dyn"),
    **because("gives sizes", "ndim shape size"),
    **because("runs a function on each line, which decides the shape", "apply_along_axis"),
    **because("NumPy's own setting", "printoptions set_printoptions"),
    **because("runs a function on each chunk of Dask tensors", "map_chunks"),
    **because("a decorator", "checked compile custom_op"),
    **because("runs other ops without data", "infer_shape nn.summary spec"),
    **because("a setting", "get_num_threads set_num_threads show_config nn.uninitialized"),
    **because(
        "the generator's state", "random.default_rng random.get_state random.seed random.set_state"
    ),
    **because("data from outside, whose shape nothing can know", "from_dlpack load loadtxt"),
    **because("works on a file, and returns no tensor", "nn.load nn.save save savetxt"),
    **because("its signature keeps the shape", "nn.buffer nn.dropout nn.parameter"),
    **because("works on a module, not on tensors", "nn.quantize"),
}

NOT_COMPUTED = {
    **because("describes the tensor", "device dims dtype itemsize nbytes ndim shape size __len__"),
    **because("gives a Python value", "item tolist __bool__ __complex__ __contains__ __float__"),
    **because(
        "gives a Python value", "__hash__ __format__ __index__ __int__ __repr__ __round__ __str__"
    ),
    **because("a protocol of NumPy's", "__array__ __array_function__ __array_ufunc__"),
    **because("a protocol of the standard's", "__array_namespace__ __dlpack__ __dlpack_device__"),
    **because("moves the data, or hands it out; tests/backends has them", "to_device unwrap"),
    **because("a protocol of Python's", "__copy__ __getstate__ __init__ __iter__ __setstate__"),
    **because("returns nothing; the op setitem has the row", "__setitem__ fill sort"),
}
"""Tensor's members that have no row. test_tensor.py and test_interop.py cover them."""


def public_functions():
    for prefix in ("", "fft.", "linalg.", "nn.", "random."):
        module = getattr(dt, prefix[:-1]) if prefix else dt
        for name in getattr(module, "__all__", None) or vars(module):
            if name[0] != "_" and inspect.isfunction(function := getattr(module, name)):
                yield prefix + name, function


def members():
    own = (vars(base).items() for base in dt.Tensor.__mro__ if base.__name__.startswith("Tensor"))
    for name, member in itertools.chain(*own):
        function = member.fget if isinstance(member, property) else member
        if inspect.isfunction(function) and (name[0] != "_" or name.endswith("__")):
            yield name, function


FUNCTIONS = dict(public_functions())
MEMBERS = dict(members())
OPS = {op_of(f) for f in (*FUNCTIONS.values(), *vars(_methods).values()) if hasattr(f, "op")}
FORWARDED = [
    row
    for row in ROWS
    if row.name in MEMBERS.keys() - NOT_COMPUTED and row.function is FUNCTIONS.get(row.name)
]


def without_row(functions):
    covered = {inspect.unwrap(row.function) for row in ROWS}
    return {name for name, function in functions.items() if inspect.unwrap(function) not in covered}


def test_every_public_function_is_an_op():
    assert {name for name, f in FUNCTIONS.items() if not hasattr(f, "op")} == set(NOT_OPS)


def test_every_op_has_a_row():
    reachable = {**vars(_methods), **FUNCTIONS}
    assert not without_row({name: f for name, f in reachable.items() if hasattr(f, "op")})


def test_every_member_of_tensor_has_a_row():
    assert without_row(MEMBERS) - {row.name for row in FORWARDED} == set(NOT_COMPUTED)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("row", FORWARDED, ids=lambda row: row.name)
def test_a_method_gives_what_its_op_does(row):
    """So a method needs a row of its own only where it takes other arguments."""
    method, compared = MEMBERS[row.name], 0
    for call in (call.tensors() for call in row.calls(8)):
        try:
            inspect.signature(method).bind(*call.args, **call.kwargs)
        except TypeError:  # the op has more options
            continue
        if isinstance(call.args[0], dt.Tensor):
            np.testing.assert_array_equal(call(method), call(row.function), strict=True)
            compared += 1
    assert compared


@pytest.mark.parametrize("op", sorted(OPS, key=lambda op: op.name), ids=lambda op: op.name)
def test_op_has_a_rule_a_gradient_and_a_docstring(op):
    parameters = op.signature.parameters
    inspect.signature(op.rule).bind(**dict.fromkeys(parameters))
    if not isinstance(op.grad, Grad):
        differentiated = {n for key in op.grad for n in ((key,) if isinstance(key, str) else key)}
        assert differentiated and differentiated <= set(parameters)
    assert op.body.__doc__


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_row_has_a_typing_case_of_its_own(row):
    expression, expected = row.typed
    assert expected not in ("Any", "object")
    tree = list(ast.walk(ast.parse(expression)))
    used = {node.attr for node in tree if isinstance(node, ast.Attribute)}
    names = {name.rpartition(".")[2] for name, f in FUNCTIONS.items() if f is row.function}
    spelled_by_syntax = row.name.startswith("__") or not (names or row.name in MEMBERS)
    assert spelled_by_syntax or used & {row.name, *names}
