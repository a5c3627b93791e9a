"""Attention's settings and the mixture of experts, against transformers' blocks."""

import numpy as np
import pytest
import torch
import transformers
from transformers.models.qwen3_moe import modeling_qwen3_moe as qwen
from transformers.models.t5.modeling_t5 import T5Attention

import dimtensor as dt
from dimtensor import nn

X, WEIGHTS = np.random.default_rng(0).normal(size=(2, 2, 9, 10)).astype(np.float32)


def randomized(module):
    torch.manual_seed(0)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    return module


def assert_same(ours, theirs, run_ours, run_theirs, keys):
    """The result, and the gradients of the input and of every weight. `keys` lays theirs out."""
    nn.load(ours, theirs.state_dict(), rename=keys)
    x, tensor = dt.asarray(X), torch.tensor(X, requires_grad=True)
    (wanted := run_theirs(tensor)).backward(torch.tensor(WEIGHTS))
    for _ in range(3):  # later calls take a fast path
        np.testing.assert_allclose(run_ours(x), wanted.detach(), atol=2e-5)
    with dt.Tape() as tape:
        tape.watch(x)
        loss = (run_ours(x) * dt.asarray(WEIGHTS)).sum()
    grads = tape.gradients(loss)
    np.testing.assert_allclose(grads[x], tensor.grad, atol=2e-4)
    found = {name: grads[p] for name, p in ours.named_parameters()}
    nn.load(ours, {name: p.grad for name, p in theirs.named_parameters()}, rename=keys)
    for name, p in ours.named_parameters():
        np.testing.assert_allclose(found[name], p, atol=2e-4, rtol=1e-4, err_msg=name)


def test_a_head_size_norms_and_a_window():
    config = transformers.Qwen3MoeConfig(
        hidden_size=10, head_dim=6, num_attention_heads=4, num_key_value_heads=2
    )
    config._attn_implementation = "eager"
    theirs, turns = (
        randomized(qwen.Qwen3MoeAttention(config, 0)),
        qwen.Qwen3MoeRotaryEmbedding(config),
    )
    norms = {name: nn.RMSNorm(6, config.rms_norm_eps) for name in ("q_norm", "k_norm")}
    ours = nn.MultiheadAttention(
        10,
        4,
        bias=False,
        num_kv_heads=2,
        head_dim=6,
        window=3,
        rotary=nn.RotaryEmbedding(6),
        **norms,
    )
    band = torch.ones(9, 9).tril().triu(-2).log()[None, None]
    assert_same(
        ours,
        theirs,
        lambda x: ours(x, causal=True),
        lambda x: theirs(x, turns(x, torch.arange(9)[None]), band)[0],
        nn.KeyMap({("q_proj.*", "k_proj.*", "v_proj.*"): "in_proj_*", "o_proj": "out_proj"}),
    )


def test_a_position_bias_and_no_scaling():
    config = transformers.T5Config(d_model=10, d_kv=3, num_heads=4, dropout_rate=0.0)
    config._attn_implementation = "eager"
    theirs = randomized(T5Attention(config, has_relative_attention_bias=True, layer_idx=0))
    ours = nn.MultiheadAttention(10, 4, bias=False, head_dim=3, scale=1.0)
    ours.relative_attention_bias = table = nn.Embedding(32, 4)
    apart = torch.arange(9) - torch.arange(9)[:, None]
    buckets = dt.asarray(theirs._relative_position_bucket(apart).numpy())
    assert_same(
        ours,
        theirs,
        lambda x: ours(x, bias=table(buckets).transpose(2, 0, 1)[None]),
        lambda x: theirs(x)[0],
        nn.KeyMap({("q.*", "k.*", "v.*"): "in_proj_*", "o": "out_proj"}),
    )


class Unstacked(torch.nn.Module):
    """transformers' block, with its experts under the names that they have in a checkpoint."""

    def __init__(self, block):
        super().__init__()
        self.block = block

    def laid_out(self, read):
        tensors = {"gate.weight": read(self.block.gate.weight)}
        experts = self.block.experts
        for i, (both, down) in enumerate(
            zip(read(experts.gate_up_proj), read(experts.down_proj), strict=True)
        ):
            for name, x in zip(("gate", "up", "down"), (*both.chunk(2), down), strict=True):
                tensors[f"experts.{i}.{name}_proj.weight"] = x
        return tensors

    def state_dict(self):
        return self.laid_out(lambda x: x.detach())

    def named_parameters(self):
        for name, grad in self.laid_out(lambda x: x.grad).items():
            (holder := torch.zeros_like(grad)).grad = grad.clone()
            yield name, holder


@pytest.mark.parametrize(("top_k", "normalize"), [(1, False), (2, True), (3, False)])
def test_the_mixture_of_experts_and_its_loss(top_k, normalize):
    config = transformers.Qwen3MoeConfig(
        hidden_size=10,
        moe_intermediate_size=7,
        num_experts=8,
        num_experts_per_tok=top_k,
        norm_topk_prob=normalize,
    )
    config._experts_implementation = "eager"
    block = randomized(qwen.Qwen3MoeSparseMoeBlock(config))
    ours, real = nn.MixtureOfExperts(10, 7, 8, top_k, normalize=normalize), X[..., 0] > -0.5

    def run_ours(x):
        y, logits = ours.route(x)
        pooled = ours.balancing_loss(logits, ours.gate(y), mask=dt.asarray(real))
        return y + pooled + ours.balancing_loss(logits)

    def run_theirs(x):
        y = block(x)
        logits = block.gate(x)[0], block.gate(y)[0]
        pooled = qwen.load_balancing_loss_func(logits, 8, top_k, torch.tensor(real))
        return y + pooled + qwen.load_balancing_loss_func(logits[:1], 8, top_k)

    assert_same(ours, Unstacked(block), run_ours, run_theirs, None)
