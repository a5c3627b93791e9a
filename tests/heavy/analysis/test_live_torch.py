"""`%load_ext dimtensor` on PyTorch's live tensors, layers and models."""

import pytest

from tests.tools.shells import shell as shell

IMPORTS = """
import torch
import torch.nn.functional as F
from einops import rearrange
from einops.layers.torch import Rearrange, Reduce
from torch import cat, nn
from torch.nn import Linear
from torch.nn.functional import gelu
"""

LAYERS = {
    "nn.Linear(3, 5)": ["7, 3"],
    "nn.Bilinear(3, 5, 2)": ["7, 3", "7, 5"],
    "nn.Conv1d(3, 5, 3, padding='same')": ["2, 3, 11"],
    "nn.Conv2d(4, 6, 3, stride=2, padding=1, groups=2, bias=False)": ["2, 4, 11, 13"],
    "nn.ConvTranspose2d(3, 5, 3, stride=2, output_padding=1)": ["2, 3, 7, 11"],
    "nn.MaxPool2d(2, ceil_mode=True)": ["2, 3, 7, 11"],
    "nn.AvgPool1d(3)": ["2, 3, 11"],
    "nn.AvgPool2d(3, 2)": ["2, 3, 7, 11"],
    "nn.AdaptiveAvgPool2d((1, None))": ["2, 3, 7, 11"],
    "nn.AdaptiveMaxPool1d(4)": ["2, 3, 11"],
    "nn.BatchNorm2d(3)": ["2, 3, 7, 11"],
    "nn.InstanceNorm1d(3, affine=True)": ["2, 3, 7"],
    "nn.GroupNorm(2, 4)": ["3, 4, 7"],
    "nn.LayerNorm(3)": ["7, 3"],
    "nn.RMSNorm([7, 3])": ["2, 7, 3"],
    "nn.Flatten()": ["2, 3, 5"],
    "nn.Unflatten(1, (2, 3))": ["5, 6"],
    "nn.Softmax(dim=1)": ["5, 6"],
    "nn.GLU()": ["5, 6"],
    "nn.Dropout()": ["5, 6"],
    "nn.Identity()": ["5, 6"],
    "nn.ZeroPad2d(1)": ["2, 3, 7, 11"],
    "nn.Upsample(scale_factor=2)": ["2, 3, 7, 11"],
    "nn.PixelShuffle(2)": ["2, 4, 7, 11"],
    "nn.Unfold(2)": ["2, 3, 7, 11"],
    "nn.LSTM(3, 5, 2, batch_first=True, bidirectional=True)": ["2, 7, 3"],
    "nn.GRU(3, 5)": ["7, 2, 3"],
    "nn.GRUCell(3, 5)": ["7, 3"],
    "nn.MultiheadAttention(6, 2, batch_first=True)": ["2, 7, 6", "2, 5, 6", "2, 5, 6"],
    "nn.TransformerEncoderLayer(6, 2, 8)": ["7, 2, 6"],
    "nn.TransformerEncoder(nn.TransformerEncoderLayer(6, 2, 8, batch_first=True), 2)": ["2, 7, 6"],
    "nn.Transformer(6, 2, 1, 1, 8, batch_first=True)": ["2, 7, 6", "2, 5, 6"],
    "nn.MSELoss(reduction='none')": ["7, 3", "7, 3"],
    "nn.L1Loss()": ["7, 3", "7, 3"],
    "nn.BCEWithLogitsLoss()": ["7, 3", "7, 3"],
    "nn.CrossEntropyLoss(reduction='none')": ["7, 3", "7, 3"],
    "nn.Sequential(nn.Linear(3, 5), nn.ReLU(), nn.Sequential(nn.Linear(5, 2)))": ["7, 3"],
    "Rearrange('b (h d) -> b h d', h=2)": ["7, 6"],
    "Reduce('b n d -> b d', 'mean')": ["7, 6, 3"],
}

MODEL = """
class Head(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.key, self.query, self.value = (nn.Linear(n_embd, size) for _ in range(3))
        self.register_buffer("tril", torch.ones(block, block).tril())

    def forward(self, x):
        B, T, C = x.shape
        scores = self.query(x) @ self.key(x).transpose(-2, -1)
        scores = scores.masked_fill(self.tril[:T, :T] == 0, float("-inf"))
        return F.softmax(scores, dim=-1) @ self.value(x)

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, n_embd)
        self.heads = nn.ModuleList([Head(n_embd // 3) for _ in range(3)])
        self.parts = nn.ModuleDict({"out": nn.Linear(n_embd, 50)})
        self.scales = nn.ParameterList([torch.ones(n_embd)])

    def forward(self, ids):
        x = self.embed(ids) * self.scales[0]
        x = x + cat([head(x) for head in self.heads], dim=-1)
        logits = self.parts.out(x)
        return logits if self.training else logits[:, -1]

    @torch.no_grad()
    def encode(self, ids):
        return self.heads[0](self.embed(ids))
"""


@pytest.fixture
def torch_shell(shell):
    shell.run(IMPORTS, "x = torch.ones(7, 3)")
    return shell


def test_each_layer_gives_the_shape_that_running_does(torch_shell):
    wrong = {}
    for layer, shapes in LAYERS.items():
        pick = "[0]" * layer.startswith(("nn.LSTM(", "nn.GRU(", "nn.Multi"))
        call = f"layer({', '.join(f'torch.ones({s})' for s in shapes)}){pick}"
        torch_shell.run(f"layer = {layer}", f"real = tuple({call}.shape)")
        if (shown := torch_shell.shape(call)) != str(torch_shell.real.user_ns["real"]):
            wrong[layer] = shown
    assert not wrong, "\n".join(map(str, wrong.items()))


def test_names_and_tensors(torch_shell):
    torch_shell.run("size, kind, top = x.shape, torch.long, x.max(0)\np = nn.Parameter(x)")
    torch_shell.run("mask, meta = x > 0, torch.ones(2, 7, device='meta')")
    torch_shell.knows("gelu(cat([x, p]))", "Linear(3, 2)(x)", "rearrange(x, 'a b -> b a')")
    torch_shell.knows("torch.ones(size)", "x[torch.zeros(2, dtype=kind)]", "top.values", "meta.T")
    assert torch_shell.shape("x[mask]").startswith("(?,)")
    torch_shell.run("x.unsqueeze_(0)\nx.permute(2, 1, 0)")


def test_a_model_from_earlier_cells(torch_shell):
    shell = torch_shell
    shell.run("n_embd, block = 12, 8", MODEL, "model, ids = Model(), torch.zeros(2, 5).long()")
    shell.run("n_embd = 6")
    shell.knows("model.encode(ids)", "Model().encode(ids)", "model.heads[1].key.weight")
    shell.knows("model(ids)")
    shell.fails("model(torch.zeros(2, 9).long())", "in Head.forward (cell 6, line 10)")
    shell.fails("model.encode(ids[0])")
    shell.run("model.eval()\nmodel(ids).view(2, 50)", "model(ids).view(2, 50)")
    shell.fails("model.train()\nmodel(ids).view(2, 50)")
    shell.run("model.embed = nn.Embedding(50, 7)")
    shell.fails("model.encode(ids)", "7 and 12")


def test_a_training_loop(torch_shell):
    torch_shell.run(
        "from torch.utils.data import DataLoader, TensorDataset",
        "loader = DataLoader(TensorDataset(x, x[:, 0]), batch_size=4)\nnet = nn.Linear(3, 1)",
        "loss_of, optimizer = nn.MSELoss(), torch.optim.SGD(net.parameters(), 0.1)",
    )
    loop = "for a, b in loader:\n    optimizer.zero_grad()\n    loss = (net(a){} - b).mean()\n"
    loop += "    loss.backward()\n    optimizer.step()"
    torch_shell.run(loop.format("[:, 0]"))
    assert "[shape-broadcast]" in torch_shell.said(loop.format(""))


def test_data_that_a_reshape_scrambles(torch_shell):
    torch_shell.run("y = torch.ones(2, 4, 10, 8)", "y.transpose(1, 2).reshape(2, 10, 32)")
    assert "[shape-reshape]" in torch_shell.said("y.reshape(2, 10, 32)")


@pytest.mark.parametrize(
    "cells",
    [
        [
            "net = nn.Linear(2, 2)",
            "net.register_forward_pre_hook(lambda _, a: a[0][:, :2])",
            "net(x)",
        ],
        [
            "net = nn.Linear(2, 2)",
            "net.register_forward_pre_hook(lambda _, a: a[0][:, :2])\nnet(x)",
        ],
        ["net = nn.LazyLinear(2)", "net(x)", "net(x)"],
        ["net = nn.Linear(2, 2)\nnet.forward = lambda a: a", "net(x)"],
        ["net = nn.Linear(2, 2)", "net.weight.data = torch.ones(2, 3)\nnet(x)"],
        ["net = nn.Sequential(nn.Linear(2, 2))", "net[0] = nn.Linear(3, 2)\nnet(x)"],
        [
            "net = nn.Sequential()\nnet.fc = nn.Linear(2, 2)",
            "net.fc = nn.Linear(3, 2)\nnet(x)",
            "net[0].weight.data = torch.ones(2, 7)\nnet(x.T)",
        ],
        ["net = nn.ModuleDict({'a': nn.Linear(2, 2)})", "net['a'] = nn.Linear(3, 2)\nnet.a(x)"],
        ["def f(a):\n    return a.dot(a)\ng = torch.vmap(f)", "g(x).view(7)"],
        ["s = x.to_sparse()", "s @ x.T"],
        [
            "net = nn.utils.parametrizations.weight_norm(nn.Linear(3, 2))",
            "net(x) + net.weight.T[0]",
        ],
    ],
    ids=lambda cells: cells[-1][:24],
)
def test_what_is_not_plain_gives_no_error(torch_shell, cells):
    torch_shell.run(*cells)


def test_a_model_of_a_library_that_changes_itself(torch_shell):
    torch_shell.run(
        "from transformers import GPT2Config, GPT2LMHeadModel, logging",
        "logging.set_verbosity_error()",
        "config = GPT2Config(vocab_size=50, n_embd=12, n_layer=2, n_head=3)",
        "config.bos_token_id = config.eos_token_id = 0",
        "model, ids = GPT2LMHeadModel(config), torch.zeros(2, 5).long()",
        "model(ids).logits.view(10, 50)",
        "model.resize_token_embeddings(60, mean_resizing=False)\nmodel.lm_head.weight.view(60, 12)",
    )
    torch_shell.knows("model.transformer.h[0].mlp(model.transformer.wte(ids))")
    torch_shell.fails("model.lm_head(x)")


def test_no_mode_or_subclass_is_asked(torch_shell):
    torch_shell.run(
        "calls = []\ndef note(self, f, types, args=(), kwargs=None):\n    calls.append(f)",
        "Sub = type('Sub', (torch.Tensor,), {'__torch_function__': classmethod(note)})",
        "Mode = type('Mode', (torch.overrides.TorchFunctionMode,), {'__torch_function__': note})",
        "sub = x.as_subclass(Sub)",
    )
    with torch_shell.real.user_ns["Mode"]():
        assert torch_shell.shape("x.T") == "(3, 7)"
        assert torch_shell.shape("sub.T").startswith("?")
    assert torch_shell.real.user_ns["calls"] == []
