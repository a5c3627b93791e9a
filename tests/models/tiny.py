"""Tiny checkpoints in the layout of transformers, and what plain NumPy computes from them."""

import json
import math

import numpy as np
from safetensors.numpy import save_file

VOCABULARY, WIDTH, HEADS, KV_HEADS, INNER, LAYERS, CONTEXT = 37, 24, 4, 2, 40, 2, 32
HEAD = WIDTH // HEADS

SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "num_attention_heads": HEADS,
    "num_hidden_layers": LAYERS,
    "max_position_embeddings": CONTEXT,
    "intermediate_size": INNER,
}
CONFIGS = {
    "gpt2": {
        "vocab_size": VOCABULARY,
        "n_embd": WIDTH,
        "n_head": HEADS,
        "n_layer": LAYERS,
        "n_positions": CONTEXT,
        "n_inner": INNER,
    },
    "bert": SIZES,
    "llama": SIZES | {"num_key_value_heads": KV_HEADS, "rope_theta": 50},
}


def _affine(name, *shape, bias=None):
    return {f"{name}.weight": shape} | ({f"{name}.bias": (bias,)} if bias else {})


def _gpt2_shapes():
    yield _affine("wte", VOCABULARY, WIDTH) | _affine("wpe", CONTEXT, WIDTH)
    yield _affine("ln_f", WIDTH, bias=WIDTH)
    for h in (f"h.{i}" for i in range(LAYERS)):
        yield _affine(f"{h}.ln_1", WIDTH, bias=WIDTH) | _affine(f"{h}.ln_2", WIDTH, bias=WIDTH)
        yield _affine(f"{h}.attn.c_attn", WIDTH, 3 * WIDTH, bias=3 * WIDTH)
        yield _affine(f"{h}.attn.c_proj", WIDTH, WIDTH, bias=WIDTH)
        yield _affine(f"{h}.mlp.c_fc", WIDTH, INNER, bias=INNER)
        yield _affine(f"{h}.mlp.c_proj", INNER, WIDTH, bias=WIDTH)
        yield {f"{h}.attn.bias": (1, 1, CONTEXT, CONTEXT)}


def _bert_shapes():
    for name, rows in (("word", VOCABULARY), ("position", CONTEXT), ("token_type", 2)):
        yield _affine(f"embeddings.{name}_embeddings", rows, WIDTH)
    yield _affine("embeddings.LayerNorm", WIDTH, bias=WIDTH) | _affine("pooler.dense", WIDTH, WIDTH)
    for h in (f"encoder.layer.{i}" for i in range(LAYERS)):
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            yield _affine(f"{h}.attention.{name}", WIDTH, WIDTH, bias=WIDTH)
        yield _affine(f"{h}.attention.output.LayerNorm", WIDTH, bias=WIDTH)
        yield _affine(f"{h}.intermediate.dense", INNER, WIDTH, bias=INNER)
        yield _affine(f"{h}.output.dense", WIDTH, INNER, bias=WIDTH)
        yield _affine(f"{h}.output.LayerNorm", WIDTH, bias=WIDTH)


def _llama_shapes():
    yield _affine("model.embed_tokens", VOCABULARY, WIDTH) | _affine("lm_head", VOCABULARY, WIDTH)
    yield _affine("model.norm", WIDTH)
    for h in (f"model.layers.{i}" for i in range(LAYERS)):
        for name, heads in zip("qkvo", (HEADS, KV_HEADS, KV_HEADS, HEADS), strict=True):
            yield _affine(f"{h}.self_attn.{name}_proj", heads * HEAD, WIDTH)
        for name in ("gate", "up"):
            yield _affine(f"{h}.mlp.{name}_proj", INNER, WIDTH)
        yield _affine(f"{h}.mlp.down_proj", WIDTH, INNER)
        yield _affine(f"{h}.input_layernorm", WIDTH)
        yield _affine(f"{h}.post_attention_layernorm", WIDTH)


def weights(kind):
    rng = np.random.default_rng(0)
    groups = {"gpt2": _gpt2_shapes, "bert": _bert_shapes, "llama": _llama_shapes}[kind]()
    shapes = {key: shape for group in groups for key, shape in group.items()}
    return {key: rng.normal(0, 0.4, shape).astype(np.float32) for key, shape in shapes.items()}


def write(folder, kind, tensors=None, **settings):
    folder.mkdir(exist_ok=True, parents=True)
    config = {"model_type": kind} | CONFIGS[kind] | settings
    (folder / "config.json").write_text(json.dumps(config))
    save_file(weights(kind) if tensors is None else tensors, folder / "model.safetensors")
    return folder


def _layer_norm(w, name, x, eps):
    x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps)
    return x * w[f"{name}.weight"] + w[f"{name}.bias"]


def _attend(q, k, v, causal, turn=lambda x: x):
    q, k, v = (x.reshape(len(x), -1, HEAD).swapaxes(0, 1) for x in (q, k, v))
    k, v = (np.repeat(x, HEADS // len(x), axis=0) for x in (k, v))
    weights = np.exp(turn(q) @ turn(k).mT / math.sqrt(HEAD))
    weights = np.tril(weights) if causal else weights
    return (weights / weights.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(-1, WIDTH)


def gpt2(w, ids, causal=True):
    def dense(name, x):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["wte.weight"][ids].astype(float) + w["wpe.weight"][: len(ids)]
    for h in (f"h.{i}" for i in range(LAYERS)):
        qkv = dense(f"{h}.attn.c_attn", _layer_norm(w, f"{h}.ln_1", x, 1e-5))
        x = x + dense(f"{h}.attn.c_proj", _attend(*np.split(qkv, 3, -1), causal))
        y = dense(f"{h}.mlp.c_fc", _layer_norm(w, f"{h}.ln_2", x, 1e-5))
        y = y / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y**3)))
        x = x + dense(f"{h}.mlp.c_proj", y)
    return _layer_norm(w, "ln_f", x, 1e-5) @ w["wte.weight"].T


def bert(w, ids, types=0, causal=False):
    def dense(name, x):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    rows = {"word": ids, "position": range(len(ids)), "token_type": types}
    x = sum(w[f"embeddings.{name}_embeddings.weight"][i].astype(float) for name, i in rows.items())
    x = _layer_norm(w, "embeddings.LayerNorm", x, 1e-12)
    for h in (f"encoder.layer.{i}" for i in range(LAYERS)):
        qkv = (dense(f"{h}.attention.self.{name}", x) for name in ("query", "key", "value"))
        y = dense(f"{h}.attention.output.dense", _attend(*qkv, causal))
        x = _layer_norm(w, f"{h}.attention.output.LayerNorm", x + y, 1e-12)
        y = dense(f"{h}.intermediate.dense", x)
        y = dense(f"{h}.output.dense", y / 2 * (1 + np.vectorize(math.erf)(y / math.sqrt(2))))
        x = _layer_norm(w, f"{h}.output.LayerNorm", x + y, 1e-12)
    return x


def llama(w, ids, causal=True):
    def dense(name, x):
        return x @ w[f"{name}.weight"].T + w.get(f"{name}.bias", 0)

    def norm(name, x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w[f"{name}.weight"]

    def turn(x):
        angles = np.outer(range(len(ids)), 50 ** -(np.arange(0, HEAD, 2) / HEAD))
        z = (x[..., : HEAD // 2] + 1j * x[..., HEAD // 2 :]) * np.exp(1j * angles)
        return np.concatenate([z.real, z.imag], -1)

    x = w["model.embed_tokens.weight"][ids].astype(float)
    for h in (f"model.layers.{i}" for i in range(LAYERS)):
        y = norm(f"{h}.input_layernorm", x)
        qkv = (dense(f"{h}.self_attn.{name}_proj", y) for name in "qkv")
        x = x + dense(f"{h}.self_attn.o_proj", _attend(*qkv, causal, turn))
        y = norm(f"{h}.post_attention_layernorm", x)
        gate, up = dense(f"{h}.mlp.gate_proj", y), dense(f"{h}.mlp.up_proj", y)
        x = x + dense(f"{h}.mlp.down_proj", gate / (1 + np.exp(-gate)) * up)
    return dense("lm_head", norm("model.norm", x))


def expected(kind, ids, tensors=None):
    """The model's output for one row of ids."""
    forward = {"gpt2": gpt2, "bert": bert, "llama": llama}[kind]
    return forward(weights(kind) if tensors is None else tensors, ids)
