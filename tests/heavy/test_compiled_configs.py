"""`dt.compile` on modules that hold the configs of other libraries."""

import pydantic
import pytest
import transformers

import dimtensor as dt
from dimtensor import nn


class Settings(pydantic.BaseModel):
    hidden_size: int = 4


class Scaled(nn.Module):
    def __init__(self, config):
        self.config = config

    def __call__(self, x):
        return x * self.config.hidden_size + getattr(self.config, "shift", 0)


@pytest.mark.parametrize(
    "make",
    [
        Settings,
        lambda: transformers.GPT2Config(n_embd=4, n_head=2, dtype="float32"),
        lambda: transformers.LlamaConfig(hidden_size=4, num_attention_heads=2),
    ],
)
def test_a_config_is_followed_by_a_few_guards(make):
    config, x = make(), dt.ones(())
    compiled = dt.compile(Scaled(config))
    assert compiled(x).item() == 4
    config.hidden_size = 8
    assert compiled(x).item() == 8
    assert "multiply" in compiled.graph(x)
    assert len(compiled._entries[0].guards) < 300
