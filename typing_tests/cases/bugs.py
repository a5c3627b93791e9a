"""Kinds of shape bug that people really write. Each function takes the bug or its fix by a flag.

`test_fixed_bugs.py` runs the fixes.
"""

from typing import Final, TypeVar

import dimtensor as dt
from dimtensor import Add, BoolTensor, Const, Dim, Div, IntTensor, Mul, Size, Tensor, nn

B = TypeVar("B")
S = TypeVar("S")
K = TypeVar("K")
D = TypeVar("D")
H = TypeVar("H")
WIDTH: Final = 100


class Frames(Dim): ...


class Mels(Dim): ...


def _smooth(spectrum: Tensor[B, Mels, Frames]) -> Tensor[B, Mels, Frames]:
    return (spectrum + dt.roll(spectrum, 1, axis=-1)) / 2


def axes_swapped_at_a_call(x: Tensor[B, Frames, Mels], bug: bool) -> Tensor[B, Mels, Frames]:
    if bug:
        return _smooth(x)  # E: shape: differ, Mels and Frames
    return _smooth(x.mT)


def mask_that_misses_the_prefix(
    scores: Tensor[B, S, Add[K, S]], new: BoolTensor[B, S], old: BoolTensor[B, K], bug: bool
) -> Tensor[B, S, Add[K, S]]:
    if bug:
        return dt.where(new[:, None], scores, -1e9)  # E: shape: dims of axis -1 differ, S and K+S
    return dt.where(dt.concat([old, new], axis=1)[:, None], scores, -1e9)


def table_loaded_the_other_way_round(stored: Tensor[D, K], bug: bool) -> nn.Embedding[K, D]:
    table = nn.Embedding(stored.shape[1], stored.shape[0])
    if bug:
        table.weight[:] = stored  # E: shape: dims of axis -2 differ, D and K
    table.weight[:] = stored.T
    return table


def classes_first(logits: Tensor[B, K, H, D], pixels: IntTensor[B, H, D], bug: bool) -> Tensor[()]:
    if bug:
        return nn.cross_entropy(logits, pixels)  # E: shape: dims of axis 1 differ, K and H
    return nn.cross_entropy(dt.moveaxis(logits, 1, -1), pixels)


def tiled_where_repeated(beams: Tensor[B, K, D], prompt: Tensor[B, D], bug: bool) -> Tensor:
    _, k, d = beams.shape
    flat = beams.reshape(-1, d)
    if bug:
        return flat + dt.tile(prompt, (k, 1))  # E: shape-order: of axis -2 were merged in different orders, B*K and K*B
    return flat + dt.repeat(prompt, k, axis=0)


def _grouped(x: Tensor[B, D], groups: Size[H]) -> Tensor[B, H, Div[D, H]]:
    return x.reshape(x.shape[0], groups, -1)


def groups_that_do_not_divide(x: Tensor[B, Const[100]], bug: bool) -> Tensor:
    if bug:
        _grouped(x, 8)  # E: shape: 100 is not divisible by 8, but the result has D/H
        x.reshape(len(x), 8, WIDTH // 8)  # E: shape: the element counts differ, 100*B and 96*B
        nn.MultiheadAttention(WIDTH, 8)  # E: shape: 100 is not divisible by 8
    nn.MultiheadAttention(WIDTH, 4)
    return _grouped(x, 4) + x.reshape(len(x), 4, WIDTH // 4)


def heads_split_without_a_transpose(x: Tensor[B, S, D], heads: Size[H], bug: bool) -> Tensor:
    b, s, d = x.shape
    if bug:
        return x.reshape(b, heads, s, d // heads)  # E: shape-reshape: reshaping to (B, H, S, D/H) moves data across axes
    return x.reshape(b, s, heads, d // heads).swapaxes(1, 2)


def const_heads_merged_without_a_transpose(
    x: Tensor[B, Const[4], S, Const[8]], bug: bool
) -> Tensor:
    b, _, s, _ = x.shape
    if bug:
        return x.reshape(b, s, 32)  # E: shape-reshape: reshaping to (B, S, 32) moves data across axes
    return x.swapaxes(1, 2).reshape(b, s, 32)


def reshape_as_a_transpose(audio: Tensor[S, Const[2]], bug: bool) -> Tensor[Const[2], S]:
    if bug:
        return audio.reshape(2, -1)  # E: shape-reshape: reshaping to (2, S) moves data across axes
    return audio.T


def transpose_that_changes_nothing(x: Tensor[D, D], bug: bool) -> Tensor[D, D]:
    if bug:
        return x.transpose(0, 1)  # E: shape-transpose: this changes nothing
    return x.transpose(1, 0)


def reduction_left_out(
    mu: Tensor[B, D], weight: Tensor[B, Const[1]], bug: bool
) -> Tensor[B, Const[1]]:
    if bug:
        return weight * mu**2  # E: shape: differ, 1 and D
    return weight * (mu**2).sum(axis=-1, keepdims=True)


def column_against_vector(value: Tensor[B, Const[1]], reward: Tensor[B], bug: bool) -> Tensor[()]:
    if bug:
        nn.huber_loss(value, reward)  # E: shape: the ranks differ, 2 and 1
        return abs(reward - value).mean()  # E: shape-broadcast: the operands stretch each other, to (B, B)
    return abs(reward - value[:, 0]).mean() + (reward[:, None] >= reward).mean()


def no_keepdims(x: Tensor[B, S, D], bug: bool) -> Tensor[B, S, D]:
    if bug:
        return x - x.mean(axis=1)  # E: shape: dims of axis -2 differ, S and B
    return x - x.mean(axis=1, keepdims=True)


def table_of_the_wrong_width(q: Tensor[S, H, K], width: Size[Mul[H, K]], bug: bool) -> Tensor:
    if bug:
        return q * dt.linspace(0, 1, width)  # E: shape: dims of axis -1 differ, K and H*K
    return q * dt.linspace(0, 1, width // q.shape[1])


def squeeze_without_an_axis(score: Tensor[B, S, Const[1]], bug: bool) -> Tensor[B, S]:
    if bug:
        return score.squeeze()  # type: ignore[call-arg]  # E: shape: name the axes
    return score.squeeze(-1)


def stale_indices(boxes: Tensor[B, Const[4]], bug: bool) -> Tensor[B]:
    if bug:
        boxes[:, :, 0] = 0  # E: shape: too many indices, 3 for rank 2
        boxes[:, 4] = 0  # E: shape: index 4 is out of range for axis 1, of 4
        return boxes[:, -5]  # E: shape: index -5 is out of range for axis 1, of 4
    boxes[:, 3] = 0
    return boxes[:, -4]


def only_one_side_shifted(logits: Tensor[B, S, K], ids: IntTensor[B, S], bug: bool) -> Tensor[()]:
    if bug:
        return nn.cross_entropy(logits, ids[:, 1:])  # E: shape: dims of axis 1 differ, S and S-1
    return nn.cross_entropy(logits[:, :-1], ids[:, 1:])


def table_shorter_than_the_input(
    x: Tensor[B, Const[9], D], table: Tensor[Const[8], D], bug: bool
) -> Tensor:
    if bug:
        return x + table[: x.shape[1]]  # E: shape: dims of axis -2 differ, 9 and 8
    return x[:, :8] + table


def padding_on_the_query_axis(scores: Tensor[B, S, K], real: BoolTensor[B, K], bug: bool) -> Tensor:
    if bug:
        return dt.where(real[:, :, None], scores, -1e9)  # E: shape: dims of axis -2 differ, K and S
    return dt.where(real[:, None, :], scores, -1e9)


def einsum_label_repeated(w: Tensor[K, D], x: Tensor[B, D], bug: bool) -> Tensor:
    if bug:
        return dt.einsum("dd,bd->bd", w, x)  # E: shape: in 'dd,bd->bd', the dims of 'd' differ, K and D
    return dt.einsum("kd,bd->bk", w, x)


def summed_over_every_axis(errors: Tensor[B, K], bug: bool) -> Tensor[K]:
    if bug:
        return errors.sum()  # E: shape: the ranks differ, 1 and 0
    return errors.sum(axis=0)


def weights_over_the_wrong_axis(scores: Tensor[S, K], values: Tensor[K, D], bug: bool) -> Tensor:
    if bug:
        return dt.softmax(scores.T) @ values  # E: shape: the inner dims differ, S and K
    return dt.softmax(scores) @ values
