"""GPT-2 and BERT for ONNX Runtime, written directly in its fused operators.

That is the form which its transformer optimizer aims for, with no shape arithmetic left over.
"""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization

from benchmarks.cache import cached
from dimtensor import Dyn
from dimtensor.models import GPT2, Bert
from dimtensor.nn import Module

FUSED = "com.microsoft"


class Graph:
    """Builds a graph over the weights of a dimtensor model, whose names it uses."""

    def __init__(self, model: Module) -> None:
        self.state = model.state_dict(tied=True)
        self.nodes: list[Any] = []
        self.inputs: list[Any] = []
        self.constants: dict[str, Any] = {}

    def input(self, name: str, dtype: int, *shape: int | str) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def constant(self, name: str, value: Any) -> str:
        self.constants[name] = numpy_helper.from_array(np.asarray(value), name)
        return name

    def weight(self, name: str) -> str:
        return self.constant(name, self.state[name])

    def matrix(self, name: str) -> str:
        return self.constant(f"{name}.T", self.state[name].T)

    def node(self, kind: str, *inputs: str, outputs: int = 1, **attributes: Any) -> list[str]:
        names = [f"{kind}{len(self.nodes)}.{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return names

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.node(kind, *inputs, **attributes)[0]

    def product(self, x: str, layer: str) -> str:
        return self.op("MatMul", x, self.matrix(f"{layer}.weight"))

    def norm(self, x: str, norm: str, eps: float) -> str:
        scale, shift = self.weight(f"{norm}.weight"), self.weight(f"{norm}.bias")
        return self.op("LayerNormalization", x, scale, shift, epsilon=eps)

    def project_add_norm(self, y: str, layer: str, x: str, norm: str, eps: float) -> list[str]:
        """`norm(x + layer(y))` first, and that sum last."""
        vectors = map(self.weight, (f"{norm}.weight", f"{norm}.bias", f"{layer}.bias"))
        inputs = self.product(y, layer), x, *vectors
        return self.node("SkipLayerNormalization", *inputs, outputs=4, domain=FUSED, epsilon=eps)

    def widen(self, x: str, block: str, gelu: str) -> str:
        bias = self.weight(f"{block}.mlp.up_proj.bias")
        return self.op(gelu, self.product(x, f"{block}.mlp.up_proj"), bias, domain=FUSED)

    def in_projection(self, block: str) -> tuple[str, str]:
        name = f"{block}.attention.in_proj"
        return self.matrix(f"{name}_weight"), self.weight(f"{name}_bias")

    def giving(self, outputs: list[str]) -> Any:
        results = [helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in outputs]
        constants = list(self.constants.values())
        graph = helper.make_graph(self.nodes, "model", self.inputs, results, constants)
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid(FUSED, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def session(graph: Any, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(graph.SerializeToString(), options)


def gpt2(model: GPT2[Dyn, Dyn, Dyn], attention: str) -> Any:
    """Gives the last position's logits, and then the cache.

    With "GroupQueryAttention" the cache is also an input, to be bound to the same memory.
    "Attention" can only read a prompt.
    """
    g, config = Graph(model), model.config
    heads, eps = int(config.num_attention_heads), config.layer_norm_eps
    tokens, positions = (
        g.op("Gather", g.weight(f"{name}.weight"), g.input(name, TensorProto.INT64, 1, "new"))
        for name in ("tokens", "positions")
    )
    x = g.op("Add", tokens, positions)
    y, cache = g.norm(x, "blocks.0.attention_norm", eps), []
    lengths = g.input("last", TensorProto.INT32, 1), g.input("total", TensorProto.INT32)
    for i in range(config.num_hidden_layers):
        block = f"blocks.{i}"
        weight, bias = g.in_projection(block)
        if attention == "Attention":
            inputs, options = [y, weight, bias], {"outputs": 2, "unidirectional": 1}
        else:
            shape = 1, heads, "room", int(config.hidden_size) // heads
            past = [g.input(f"{kind}{i}", TensorProto.FLOAT, *shape) for kind in "kv"]
            inputs = [g.op("Add", g.op("MatMul", y, weight), bias), "", "", *past, *lengths]
            options = {"outputs": 3, "kv_num_heads": heads}
        y, *present = g.node(attention, *inputs, domain=FUSED, num_heads=heads, **options)
        cache += present
        y, *_, x = g.project_add_norm(y, f"{block}.attention.out_proj", x, f"{block}.mlp_norm", eps)
        norm = f"blocks.{i + 1}.attention_norm" if i + 1 < config.num_hidden_layers else "norm"
        y = g.widen(y, block, "FastGelu")
        y, *_, x = g.project_add_norm(y, f"{block}.mlp.down_proj", x, norm, eps)
    last = g.op("Gather", y, g.constant("-1", np.int64(-1)), axis=1)
    return g.giving([g.product(last, "head"), *cache])


def bert(model: Bert[Dyn, Dyn, Dyn], attention: str) -> Any:
    """Gives the hidden states. `attention` is "Attention" or "MultiHeadAttention"."""
    g, config = Graph(model), model.config
    heads, eps = int(config.num_attention_heads), config.layer_norm_eps
    ids = (g.input(name, TensorProto.INT32, "batch", "length") for name in ("ids", "types"))
    tables = (g.weight(f"{name}.weight") for name in ("tokens", "positions", "token_types", "norm"))
    inputs = [*ids, *tables, g.weight("norm.bias")]
    x = g.op("EmbedLayerNormalization", *inputs, outputs=2, domain=FUSED, epsilon=eps)
    for i in range(config.num_hidden_layers):
        block = f"blocks.{i}"
        weight, bias = g.in_projection(block)
        inputs = [x, weight, bias]
        if attention == "MultiHeadAttention":
            parts = enumerate(np.split(np.asarray(g.state[weight[:-2]]).T, 3, axis=1))
            del g.constants[weight]
            inputs = [*(g.op("MatMul", x, g.constant(f"{weight}{n}", w)) for n, w in parts), bias]
        y = g.op(attention, *inputs, domain=FUSED, num_heads=heads)
        layer = f"{block}.attention"
        x, *_ = g.project_add_norm(y, f"{layer}.out_proj", x, f"{layer}_norm", eps)
        y = g.widen(x, block, "BiasGelu")
        x, *_ = g.project_add_norm(y, f"{block}.mlp.down_proj", x, f"{block}.mlp_norm", eps)
    return g.giving([x])


def bert_in_int8(model: Bert[Dyn, Dyn, Dyn], name: str, attention: str, scale: str) -> Any:
    """By ONNX Runtime's dynamic quantizer, with a `scale` for each "tensor" or each "channel".

    The embeddings stay in float32, as ours do.
    """

    def make(path: Path) -> None:
        logging.disable(logging.WARNING)  # of its advice to fuse the graph's operators first
        quantization.quantize_dynamic(
            bert(model, attention),
            path,
            op_types_to_quantize=["MatMul", "Attention"],
            per_channel=scale == "channel",
            extra_options={"DefaultTensorType": TensorProto.FLOAT},
        )
        logging.disable(logging.NOTSET)

    folder = f"onnxruntime-{onnxruntime.__version__}"
    return onnx.load(cached(f"{folder}/{name}.{attention}.{scale}.onnx", make))
