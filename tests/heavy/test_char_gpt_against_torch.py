"""From the same weights and batches, the example's losses follow PyTorch's."""

import numpy as np
import torch

from examples import char_gpt


class Block(torch.nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.norm1, self.norm2 = torch.nn.LayerNorm(width), torch.nn.LayerNorm(width)
        self.attention = torch.nn.MultiheadAttention(width, heads, batch_first=True)
        self.up, self.down = torch.nn.Linear(width, 4 * width), torch.nn.Linear(4 * width, width)

    def forward(self, x):
        future = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
        h = self.norm1(x)
        x = x + self.attention(h, h, h, attn_mask=future, need_weights=False)[0]
        return x + self.down(torch.nn.functional.gelu(self.up(self.norm2(x))))


class CharGPT(torch.nn.Module):
    def __init__(self, vocab, options):
        super().__init__()
        self.tokens = torch.nn.Parameter(torch.empty(vocab, options.width))
        self.positions = torch.nn.Parameter(torch.empty(options.context, options.width))
        blocks = (Block(options.width, options.heads) for _ in range(options.layers))
        self.blocks = torch.nn.Sequential(*blocks)
        self.norm = torch.nn.LayerNorm(options.width)

    def forward(self, ids):
        return self.norm(self.blocks(self.tokens[ids] + self.positions)) @ self.tokens.T


def test_fifty_steps():
    options = char_gpt.parse(["--steps=50", "--dropout=0", "--width=64", "--layers=2"])
    text = char_gpt.read_text(options)
    trainer, twin = char_gpt.Trainer(text, options), char_gpt.Trainer(text, options)
    model = CharGPT(len(twin.alphabet), options)
    model.load_state_dict({k: torch.from_dlpack(v) for k, v in twin.model.state_dict().items()})
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99))
    expected = []
    for step in range(50):
        ids, targets = map(torch.from_dlpack, twin.next_batch())
        loss = torch.nn.functional.cross_entropy(model(ids).movedim(-1, 1), targets)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for group in optimizer.param_groups:
            group["lr"] = twin.schedule(step)
        optimizer.step()
        expected.append(loss.item())
    losses = [trainer.step() for _ in range(50)]
    assert losses[-1] < losses[0] - 1
    np.testing.assert_allclose(losses, expected, rtol=0, atol=1e-4)
