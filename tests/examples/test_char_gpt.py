"""The character-level GPT of the examples, at a tiny size."""

import contextlib
import gc
import json
import signal
import tracemalloc

import numpy as np
import pytest
from safetensors.numpy import load_file

from examples import char_gpt

TEXT = "größer als die Summe, 字 für 字.\n" * 20
TINY = ["--width=16", "--heads=2", "--layers=1", "--context=8", "--batch=32", "--lr=0.03"]


@pytest.fixture
def run(tmp_path):
    (tmp_path / "text.txt").write_text(TEXT, "utf-8")

    def run(name, *arguments):
        folder = tmp_path / name
        char_gpt.main(
            [str(tmp_path / "text.txt"), f"--out={folder}", "--sample=30", *TINY, *arguments]
        )
        return json.loads((folder / "losses.json").read_text())

    return run


def test_it_learns_and_shows_progress_a_plot_and_a_sample(run, tmp_path, capsys):
    losses = run("out", "--steps=80")
    shown = capsys.readouterr()
    assert losses[-1] < losses[0] / 5
    assert "80/80" in shown.err
    assert any(word in shown.out.partition("Sample:")[2] for word in ("größer", "Summe", "für"))
    assert (tmp_path / "out" / "loss.png").read_bytes().startswith(b"\x89PNG")


def crash():
    raise SystemExit


@pytest.mark.parametrize(
    ("event", "resumed_from"), [(lambda: signal.raise_signal(signal.SIGINT), 14), (crash, 10)]
)
def test_a_resumed_run_equals_an_unbroken_one(
    run, tmp_path, monkeypatch, capsys, event, resumed_from
):
    monkeypatch.setattr(char_gpt, "SAVE_EVERY", 10)
    monkeypatch.setattr(char_gpt, "plot", lambda *_: None)
    arguments = ["--steps=25", "--dropout=0.2"]  # past the end of an epoch
    unbroken = run("unbroken", *arguments)
    sample = capsys.readouterr().out.partition("Sample:")[2]
    next_batch = char_gpt.Trainer.next_batch

    def interrupted(trainer):
        batch = next_batch(trainer)
        if trainer.optimizer.steps == 13:
            event()
        return batch

    with monkeypatch.context() as patch, contextlib.suppress(SystemExit):
        patch.setattr(char_gpt.Trainer, "next_batch", interrupted)
        run("broken", *arguments)
    assert run("broken", *arguments) == unbroken
    shown = capsys.readouterr().out
    assert f"Resuming from step {resumed_from}." in shown and shown.endswith(sample)
    a, b = (load_file(tmp_path / n / "checkpoint.safetensors") for n in ("unbroken", "broken"))
    assert {k: v.tobytes() for k, v in a.items()} == {k: v.tobytes() for k, v in b.items()}


def test_memory_stays_flat_without_the_cycle_collector():
    trainer = char_gpt.Trainer(TEXT, char_gpt.parse(TINY))

    def held_after(steps):
        for _ in range(steps):
            trainer.step()
        arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)  # not bounded caches
        return sum(x.size for x in tracemalloc.take_snapshot().filter_traces([arrays]).traces)

    gc.disable()
    tracemalloc.start()
    try:
        warm, later = held_after(20), held_after(40)
    finally:
        tracemalloc.stop()
        gc.enable()
    one_activation = 32 * 8 * 16 * 4
    assert later - warm < 4 * one_activation


def test_the_default_text_comes_with_python():
    assert "assert" in char_gpt.read_text(char_gpt.parse([]))


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "No such file"), (b"\xff\xfe\x00", "not UTF-8"), (b"short", "has 5 characters")],
)
def test_a_bad_file_gets_a_message(tmp_path, content, message):
    if content:
        (tmp_path / "text.txt").write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        char_gpt.main([str(tmp_path / "text.txt"), f"--out={tmp_path / 'out'}"])
    assert not (tmp_path / "out").exists()


def test_another_runs_folder_is_left_alone(run):
    losses = run("out", "--steps=1")
    with pytest.raises(SystemExit, match="another heads"):
        run("out", "--steps=2", "--heads=4")
    assert run("out", "--steps=2")[:1] == losses
