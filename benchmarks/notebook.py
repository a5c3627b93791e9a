"""How long `%load_ext dimtensor` keeps a cell waiting: `python -m benchmarks.notebook`."""

import statistics
import time
from types import SimpleNamespace

from IPython.core.interactiveshell import InteractiveShell

from dimtensor.tools.ipython import Extension

SETUP = """
import torch
from torch import nn
from transformers import GPT2Config, GPT2LMHeadModel

class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.qkv, self.norm = heads, nn.Linear(width, 3 * width), nn.LayerNorm(width)

    def forward(self, x):
        b, s, d = x.shape
        q, k, v = self.qkv(self.norm(x)).view(b, s, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        return x + ((q @ k.mT).softmax(-1) @ v).transpose(1, 2).reshape(b, s, d)

x, ids = torch.ones(32, 10), torch.zeros(8, 16).long()
model = nn.Sequential(nn.Embedding(50, 64), *[Block(64, 4) for _ in range(4)], nn.Linear(64, 50))
optimizer = torch.optim.Adam(model.parameters())
with torch.device("meta"):
    gpt2 = GPT2LMHeadModel(GPT2Config())
"""
LOOP = """
for step in range(1000):
    loss = nn.functional.cross_entropy(model(ids).flatten(0, 1), ids.flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
CELLS = {"arithmetic": "y = x @ x.T", "training loop": LOOP, "GPT-2": "out = gpt2(ids).logits"}


def main() -> None:
    shell = InteractiveShell.instance()
    shell.run_cell(SETUP).raise_error()
    extension = Extension(shell)
    for name, cell in CELLS.items():
        times = []
        for _ in range(10):
            start = time.process_time()
            extension.check(SimpleNamespace(raw_cell=cell))
            times.append(1000 * (time.process_time() - start))
        print(f"{name}: {statistics.median(times):.0f} ms, and {times[0]:.0f} ms the first time")


if __name__ == "__main__":
    main()
