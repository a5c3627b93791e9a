"""A sliding window of 128 over 4,096 tokens, beside causal attention to all of them."""

from collections.abc import Callable

import dimtensor as dt
from benchmarks.timing import OURS, Settings, race, repeated, report

LENGTH, WINDOW = 4096, 128


def run(settings: Settings) -> None:
    q, k, v = (dt.random.randn(1, 8, LENGTH, 64) for _ in range(3))

    def forward(window: int | None) -> object:
        return dt.attention(q, k, v, causal=True, window=window)

    def backward(window: int | None) -> object:
        with dt.Tape() as tape:
            tape.watch(q, k, v)
            loss = dt.attention(q, k, v, causal=True, window=window).sum()
        return tape.gradients(loss)

    def last_token(window: int | None) -> object:
        return dt.attention(q[:, :, -1:], k, v, window=window)

    def compare(name: str, work: Callable[[int | None], object]) -> None:
        turns = {OURS: repeated(lambda: work(WINDOW)), "no window": repeated(lambda: work(None))}
        report(name, race(turns, settings.rounds))

    compare("forward", forward)
    compare("forward and backward", backward)
    compare("one more token", last_token)
