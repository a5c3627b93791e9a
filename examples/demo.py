"""`dimtensor check` finds a bug in PyTorch code, the mended layer runs, and GPT-2 writes text."""

import subprocess
import sys
import time
from pathlib import Path
from typing import Generic, TypeVar

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import dimtensor as dt
from dimtensor import Dim, Div, Size, Tensor, nn
from dimtensor.models import GPT2

B = TypeVar("B")
S = TypeVar("S")
D = TypeVar("D")
H = TypeVar("H")

ROOT = Path(__file__).resolve().parent.parent
PYTORCH_FILE = "examples/plain_pytorch.py"
MODEL = "distilbert/distilgpt2"
PROMPT = "The best way to find a bug is"


class SelfAttention(nn.Module, Generic[D, H]):
    def __init__(self, width: Size[D], heads: Size[H]) -> None:
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)

    def split(self, x: Tensor[B, S, D]) -> Tensor[B, H, S, Div[D, H]]:
        b, s, d = x.shape
        return x.reshape((b, s, self.heads, d // self.heads)).swapaxes(1, 2)

    def __call__(self, x: Tensor[B, S, D]) -> Tensor[B, S, D]:
        q, k, v = dt.split(self.qkv(x), 3, axis=-1)
        y = dt.attention(self.split(q), self.split(k), self.split(v), causal=True)
        return self.out(y.swapaxes(1, 2).reshape(x.shape))


class Batch(Dim): ...


class Seq(Dim): ...


def catch_the_bug() -> None:
    print("1. This PyTorch layer forgets a transpose. It would run, and scramble the heads.")
    print(f"\n$ dimtensor check {PYTORCH_FILE}", flush=True)
    check = subprocess.run([sys.executable, "-m", "dimtensor", "check", PYTORCH_FILE], cwd=ROOT)
    if check.returncode != 1:
        sys.exit("The planted bug was not reported.")


def run_the_mended_layer() -> None:
    x = dt.random.normal(size=(Batch(2), Seq(16), 768))
    y = SelfAttention(768, 12)(x)
    print("\n2. The mended layer, written in dimtensor, runs with its dims named:")
    print(f"   {x.dims} -> {y.dims}\n")


def write_some_text() -> None:
    print(f"3. {MODEL} (350 MB, downloaded once) continues a prompt.", flush=True)
    try:
        model = GPT2.from_pretrained(MODEL)
        tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    except OSError as error:
        print(f"   Skipped: {error}")
        return
    decoder = DecodeStream(skip_special_tokens=True)
    prompts = [tokenizer.encode(PROMPT).ids]
    print(f"\n{PROMPT}", end="", flush=True)
    start, count = time.perf_counter(), 0
    for token in model.stream(prompts, max_new_tokens=80, temperature=0.8, top_k=40, seed=1):
        print(decoder.step(tokenizer, int(token[0])) or "", end="", flush=True)
        count += 1
    print(f"\n\n{count} tokens, {count / (time.perf_counter() - start):.0f} tokens per second")


if __name__ == "__main__":
    catch_the_bug()
    run_the_mended_layer()
    write_some_text()
