from typing import assert_type

import dimtensor as dt
from dimtensor import BoolTensor, Const, Div, Dyn, IntTensor, Size, Tensor, nn

from typing_tests.cases.names import B, Batch, Bs, D, H, N, S


class Source(dt.Dim): ...


class Target(dt.Dim): ...


x = dt.zeros((Batch(2), Target(5), 768))
memory = dt.zeros((Batch(2), Source(7), 768))
Result = Tensor[Batch, Target, Const[768]]


def dense(y: Tensor[*Bs, D], ids: IntTensor[*Bs], width: Size[D], n: Size[N]) -> None:
    assert_type(nn.Linear(width, n)(y), Tensor[*Bs, N])
    assert_type(nn.Linear(width, n).weight, Tensor[N, D])
    assert_type(nn.Embedding(n, width)(ids), Tensor[*Bs, D])
    assert_type(nn.SwiGLU(width, n)(nn.RMSNorm(width, scale=0.5)(y)), Tensor[*Bs, D])
    assert_type(nn.Dropout()(nn.GELU()(nn.LayerNorm(width)(y))), Tensor[*Bs, D])
    assert_type(nn.parameter(dt.zeros((n, width))), Tensor[N, D])
    assert_type(nn.buffer(ids), IntTensor[*Bs])
    nn.Linear(n, width)(y)  # E: shape: In is N in the layer, but D in x
    nn.LayerNorm(n)(y)  # E: shape: D is N in the layer, but D in x
    nn.LayerNorm(n, scale=dt.ones(width))  # E: shape: D is N in normalized_shape, but D in scale
    nn.Embedding(n, width)(y)  # E: shape: expected ids to be an IntTensor


def heads(width: Size[D], count: Size[H], n: int) -> None:
    assert_type(nn.MultiheadAttention(768, 12).head_dim, Size[Const[64]])
    assert_type(nn.MultiheadAttention(width, count).head_dim, Size[Div[D, H]])
    assert_type(nn.MultiheadAttention(100, 4).head_dim, Size[Const[25]])
    grouped = nn.MultiheadAttention(768, 12, num_kv_heads=4, rotary=nn.RotaryEmbedding(64))
    assert_type(grouped.in_proj_weight, Tensor[Const[1280], Const[768]])
    assert_type(nn.MultiheadAttention(768, n)(x), Result)
    nn.MultiheadAttention(768, 7)  # E: shape: 768 is not divisible by 7
    nn.MultiheadAttention(768, 12, num_kv_heads=8)  # E: shape: 12 is not divisible by 8
    nn.MultiheadAttention(768, 12, rotary=nn.RotaryEmbedding(32))  # E: shape: to be 64, got 32
    nn.RotaryEmbedding(7)  # E: shape: 7 is not divisible by 2, but frequencies has D/2
    nn.Transformer(768, 7)  # E: shape: 768 is not divisible by 7


def attending(real: BoolTensor[Batch, Source], own: BoolTensor[Batch, Target]) -> None:
    attention = nn.MultiheadAttention(768, 12)
    assert_type(attention(x, causal=True, key_mask=own), Result)
    assert_type(attention(x, memory, key_mask=real), Result)
    assert_type(attention(x, memory, memory, mask=real[:, None, None, :]), Result)
    assert_type(attention(x, memory, mask=own[0, :, None] & real[0]), Result)
    assert_type(nn.MultiheadAttention(768, 12, kdim=5)(x, memory[..., :5]), Result)
    nn.MultiheadAttention(512, 8)(x)  # E: shape: D is 512 in the layer, but 768 in query
    attention(x, memory[..., :5])  # E: shape: Dk is 768 in the layer, but 5 in key
    attention(x, memory, x)  # E: shape: K is Source in key, but Target in value
    attention(x, memory, key_mask=own)  # E: shape: Past is 0 in the default of cache, but Target-Source in key_mask
    attention(x, key_mask=real)  # E: shape: Past is 0 in the default of cache, but Source-Target in key_mask
    attention(x, mask=own)  # E: shape: Q is Target in query, but Batch in mask
    attention(x, mask=own[:, None, :])  # E: shape: the ranks differ, 2 and 3


def caching(k: Tensor[B, H, S, D], seen: BoolTensor[Batch, Source]) -> None:
    cache = nn.KVCache[B, H, D]()
    assert_type(cache.append(k, k)[0], Tensor[B, H, Dyn, D])
    cache.append(k.swapaxes(1, 2), k)  # E: shape: G is H in the layer, but S in keys
    assert_type(nn.MultiheadAttention(768, 12)(x, key_mask=seen, cache=nn.KVCache()), Result)


def transforming(real: BoolTensor[Batch, Source]) -> None:
    model = nn.Transformer(768, 12, activation=nn.gelu)
    assert_type(model(memory, nn.SinusoidalPositions(768)(x), src_key_mask=real), Result)
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(768, 12), 2, nn.RMSNorm(768))
    assert_type(encoder(x, caches=[nn.KVCache(), nn.KVCache()]), Result)
    assert_type(model.decoder(x, memory, memory_key_mask=real, causal=True), Result)
    model(x, memory, src_key_mask=real)  # E: shape: S is Target in src, but Source in src_key_mask
    encoder(x, key_mask=real)  # E: shape: Past is 0 in the default of caches, but Source-Target in key_mask
    nn.Transformer()(memory, x)  # E: shape: D is 512 in the layer, but 768 in src
