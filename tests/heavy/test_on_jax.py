"""JAX's arrays inside tensors, on the CPU, and with JAX's default of 32 bits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dimtensor as dt
from dimtensor import nn
from dimtensor.models import Llama
from tests.backends import table
from tests.backends.behaviour import *  # noqa: F403
from tests.backends.behaviour import assert_close, values
from tests.backends.hazards import *  # noqa: F403
from tests.models import tiny

jax.config.update("jax_disable_most_optimizations", True)  # compiling is most of these tests' time


@pytest.fixture
def device():
    return "jax:cpu"


@pytest.mark.parametrize("row", table.ROWS, ids=table.name_of)
def test_the_table_of_ops(row, device):
    table.check_row(row, device)


def test_a_model_runs_under_jit_and_grad(device, tmp_path):
    model = Llama.from_pretrained(tiny.write(tmp_path, "llama")).to_device(device)
    ids = [5, 36, 0, 11]

    @jax.jit
    def logits(raw):
        x = dt.asarray(raw)
        return model(x, key_mask=x >= 0).unwrap()

    found = dt.asarray(logits(jnp.asarray([ids])))
    assert_close(found[0], tiny.expected("llama", ids), device, 1e-3)
    slope = jax.grad(lambda raw: dt.sum(dt.asarray(raw)[[1, 1]] ** 2).unwrap())(jnp.arange(3.0))
    assert slope.tolist() == [0, 4, 0]
    with pytest.raises(dt.ShapeError, match="matmul"):
        jax.jit(lambda raw: (dt.asarray(raw) @ dt.asarray(raw)).unwrap())(jnp.ones((2, 3)))


def test_attention_and_the_norms_are_fused(device):
    norm = nn.LayerNorm(8).to_device(device)

    def layers(raw):
        x = norm(dt.asarray(raw))
        return dt.attention(x, x, x, causal=True).unwrap()

    calls = [step.params.get("name") for step in jax.make_jaxpr(layers)(values(1, 2, 3, 8)).eqns]
    assert {"_attend", "_normalize"} <= set(calls)


def test_64_bits_are_narrowed_unless_jax_is_set_to_have_them(device):
    assert dt.arange(3, device=device).dtype == dt.int32
    with pytest.raises(OverflowError, match="holds int64 as int32"):
        dt.asarray([2**40], device=device)
    with jax.enable_x64():
        x = dt.asarray(np.array([1e-12]), device=device)
        assert ((x + 1).dtype, (x + 1).item()) == (dt.float64, 1 + 1e-12)
        assert (dt.ones(2, device=device) * dt.arange(2, device=device)).dtype == dt.float32


def test_a_write_leaves_the_jax_array_as_it_was():
    raw = jnp.zeros(2)
    x = dt.asarray(raw)
    x[0] = 1.0
    assert (raw.tolist(), x.tolist(), dt.from_dlpack(x).tolist()) == ([0, 0], [1, 0], [1, 0])
    assert dt.ones(2, device=raw.device).device == x.device == "jax:cpu:0"
    assert x.to_device("torch").to_device("dask").to_device("jax").tolist() == [1, 0]


def test_floats_are_rounded_but_never_merged_or_made_infinite(device):
    assert dt.asarray(np.array([0.1, -1e30, np.inf]), device=device).dtype == dt.float32
    for data in ([1e300], [1.7e9, 1.7e9 + 1.5]):
        with pytest.raises(OverflowError, match=r"holds float64 as float32.*jax_enable_x64"):
            dt.asarray(np.array(data), device=device)


def test_values_are_checked_under_jit_and_vmap():
    table = jnp.arange(3.0)
    pick = jax.jit(jax.vmap(lambda ids: dt.asarray(table)[dt.asarray(ids)].unwrap()))
    assert pick(jnp.asarray([[2], [-3]])).tolist() == [[2], [0]]
    with pytest.raises(Exception, match="index 3 is out of range"):
        pick(jnp.asarray([[2], [3]])).tolist()
    slope = jax.jit(jax.grad(lambda raw: dt.linalg.inv(dt.asarray(raw)).sum().unwrap()))
    assert slope(jnp.asarray([[2.0]])).tolist() == [[-0.25]]
    with pytest.raises(Exception, match="Singular matrix"):
        slope(jnp.zeros((1, 1))).tolist()


def test_attention_in_float16(device):
    x = dt.asarray(values(1, 2, 3, 8))
    half = x.astype(dt.float16).to_device(device)
    assert_close(dt.attention(half, half, half), dt.attention(x, x, x), device, 1e-2)
