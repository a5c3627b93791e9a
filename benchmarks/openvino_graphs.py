"""BERT for OpenVINO, written directly in its operators for one size of input."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import openvino
from openvino import opset13 as op

from dimtensor import Dyn
from dimtensor.models import Bert


def bert(model: Bert[Dyn, Dyn, Dyn], ids: Any, *, threads: int, fused: bool) -> Callable[[], Any]:
    """What gives the hidden states of `ids`.

    If `fused`, attention is one operator after one product. Or else it is the formula after three,
    as an exported model has it, which OpenVINO fuses in its own way.
    """
    config, (batch, length) = model.config, ids.shape
    state = {name: np.array(p) for name, p in model.state_dict().items()}
    heads = int(config.num_attention_heads)
    size = int(config.hidden_size) // heads

    def linear(x: Any, weight: Any, bias: Any) -> Any:
        return op.add(op.matmul(x, weight, False, True), bias[None, None])

    def layer(x: Any, name: str) -> Any:
        return linear(x, state[f"{name}.weight"], state[f"{name}.bias"])

    def norm(x: Any, name: str) -> Any:
        x = op.mvn(x, [2], True, config.layer_norm_eps, "inside_sqrt")
        scale, shift = (state[f"{name}.{part}"][None, None] for part in ("weight", "bias"))
        return op.add(op.multiply(x, scale), shift)

    def attend(x: Any, name: str) -> Any:
        weight, bias = state[f"{name}.in_proj_weight"], state[f"{name}.in_proj_bias"]
        if fused:
            parts = op.split(linear(x, weight, bias), 2, 3).outputs()
        else:
            parts = map(linear, [x] * 3, np.split(weight, 3), np.split(bias, 3))
        q, k, v = (op.reshape(part, [batch, length, heads, size], False) for part in parts)
        q, v = op.transpose(q, [0, 2, 1, 3]), op.transpose(v, [0, 2, 1, 3])
        if fused:
            y = op.scaled_dot_product_attention(q, op.transpose(k, [0, 2, 1, 3]), v)
        else:
            scores = op.matmul(q, op.transpose(k, [0, 2, 3, 1]), False, False)
            weights = op.softmax(op.multiply(scores, np.float32(size**-0.5)), 3)
            y = op.matmul(weights, v, False, False)
        y = op.reshape(op.transpose(y, [0, 2, 1, 3]), [batch, length, heads * size], False)
        return layer(y, f"{name}.out_proj")

    given = op.parameter([batch, length], np.int32)
    places = state["positions.weight"][None, :length] + state["token_types.weight"][0]
    x = norm(op.add(op.gather(state["tokens.weight"], given, 0), places), "norm")
    for block in (f"blocks.{i}" for i in range(config.num_hidden_layers)):
        x = norm(op.add(attend(x, f"{block}.attention"), x), f"{block}.attention_norm")
        y = op.gelu(layer(x, f"{block}.mlp.up_proj"), "erf")
        x = norm(op.add(layer(y, f"{block}.mlp.down_proj"), x), f"{block}.mlp_norm")

    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # or it takes bfloat16 where the CPU has that
    }
    compiled = openvino.Core().compile_model(openvino.Model([x], [given]), "CPU", options)
    request = compiled.create_infer_request()
    request.set_input_tensor(openvino.Tensor(ids.astype(np.int32)))
    return lambda: request.infer(share_outputs=True)[0]
