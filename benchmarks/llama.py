"""SmolLM2-135M decoding, with 16-bit and with 8-bit weights, beside llama.cpp.

llama-bench feeds tokens without choosing them, rounds its activations and keeps a 16-bit cache.
dimtensor's time includes choosing each token, and all but its weights is float32.
"""

from __future__ import annotations

import functools
import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

import dimtensor as dt
from benchmarks import gguf_files, limits
from benchmarks.timing import OURS, Settings, per_step, race, report
from dimtensor import Dyn, nn
from dimtensor.models import Llama

NAME = "HuggingFaceTB/SmolLM2-135M"
PROMPT = "Count to twenty: one, two, three, four, five, six,"  # no near tie for rounding to break
STEPS, CHECKED, TRIED = 32, 8, 8  # tokens: in a turn, in the check, and to choose a configuration


def output_of(*command: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True)


def peer_turn(folder: Path, file: Path, flash: int, depth: int, steps: int, threads: int) -> float:
    options = "-p", 0, "-n", steps, "-d", depth, "-r", 1, "-t", threads, "-fa", flash, "-ngl", 0
    run = output_of(folder / "llama-bench", "-m", file, "-o", "json", *options)
    return float(json.loads(run.stdout)[0]["avg_ns"]) / 1e9 / steps


def best_configuration(folder: Path, files: list[Path], threads: int) -> tuple[Path, int]:
    """The file, and whether flash attention is on."""
    choices = [(file, flash) for file in files for flash in (0, 1)]
    return min(choices, key=lambda one: peer_turn(folder, one[0], one[1], 0, TRIED, threads))


def check_text(folder: Path, file: Path, expected: str) -> None:
    found = output_of(folder / "llama-simple", "-m", file, "-n", CHECKED, PROMPT).stdout
    if found.strip() != expected.strip():
        raise AssertionError(f"llama.cpp wrote {found!r}, but dimtensor {expected!r}")


def vector_instructions(folder: Path, file: Path) -> str:
    """What the build says that it uses, since one without AVX is several times slower."""
    log = output_of(folder / "llama-completion", "-m", file, "-n", 1, "-p", "a", "-no-cnv").stderr
    return ", ".join(re.findall(r"\b(AVX2|AVX512|NEON) = 1", log)) or "no AVX2 or NEON"


def compare(
    model: Llama[Dyn, Dyn, Dyn], tokenizer: Any, files: list[Path], bits: float, settings: Settings
) -> None:
    ids = tokenizer.encode(PROMPT).ids
    expected = tokenizer.decode(model.generate([ids], max_new_tokens=CHECKED)[0])

    def start() -> Any:
        tokens = model.stream(dt.asarray([ids]), max_new_tokens=STEPS + 1, eos_token_id=())
        next(tokens)
        return tokens.__next__

    turns, targets = {OURS: per_step(start, STEPS)}, {}
    for folder in builds(settings):
        file, flash = best_configuration(folder, files, settings.threads)
        check_text(folder, file, expected)
        peer = f"llama.cpp in {folder} ({vector_instructions(folder, file)})"
        turns[f"{peer}: {file.stem}, flash attention {'on' if flash else 'off'}"] = (
            functools.partial(peer_turn, folder, file, flash, len(ids), STEPS, settings.threads)
        )
        targets[peer] = 1.0
    share = limits.of_bandwidth(sum(p.size for p in model.parameters()) * bits / 8)
    report(f"SmolLM2 decoding, {bits:g} bits", race(turns, settings.rounds), targets, share)


def builds(settings: Settings) -> list[Path]:
    on_path = shutil.which("llama-bench")
    return settings.llama_cpp or ([Path(on_path).parent] if on_path else [])


def run(settings: Settings) -> None:
    if not builds(settings):
        print("Not run: llama-bench is not on PATH. Install llama.cpp, or give --llama-cpp FOLDER.")
        return
    try:
        model = Llama.from_pretrained(NAME)
    except (FileNotFoundError, ConnectionError) as error:
        print(f"Not run: the hub does not serve {NAME}: {error}")
        return
    tokenizer = Tokenizer.from_pretrained(NAME)
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{kind}.gguf") for kind in ("F16", "BF16", "Q8_0")]
        for file in files:
            gguf_files.write(model, tokenizer, file.stem, file)
        compare(model, tokenizer, files[:2], 16, settings)
        compare(nn.quantize(model), tokenizer, files[2:], 8.5, settings)
