"""On a Dask cluster: embed texts with MiniLM, and multiply a matrix that no worker could hold."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import numpy as np

import dimtensor as dt
from dimtensor import BoolTensor, Dim, Dyn, IntTensor, Tensor, nn
from dimtensor.models import Bert

B = TypeVar("B")
S = TypeVar("S")
D = TypeVar("D")
N = TypeVar("N")

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MEMORY_LIMIT = 800_000_000  # bytes, for each of two workers
ROWS, COLUMNS = 440_000, 1024  # 1.8 GB of float32


class Text(Dim): ...


class Token(Dim): ...


class Embedder(nn.Module, Generic[D]):
    """A unit vector for each text: the mean of its tokens' hidden states."""

    def __init__(self, bert: Bert[Dyn, D, Dyn]) -> None:
        self.bert = bert

    def __call__(self, ids: IntTensor[B, S], real: BoolTensor[B, S]) -> Tensor[B, D]:
        total = (self.bert(ids, key_mask=real) * real[..., None]).sum(axis=1)
        return total / dt.linalg.vector_norm(total, axis=1, keepdims=True)


def tokenize(texts: Sequence[str]) -> tuple[IntTensor[Text, Token], BoolTensor[Text, Token]]:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch(list(texts))
    ids = dt.asarray([row.ids for row in rows]).realize(IntTensor[Text, Token])
    return ids, ids != 0


def in_chunks(ids: IntTensor[B, S], size: int) -> IntTensor[B, S]:
    chunked: Any = ids.to_device("dask").unwrap().rechunk((size, -1))
    return dt.asarray(chunked).realize(ids.dims)


def embed(model: Embedder[D], ids: IntTensor[B, S], chunk: int = 16) -> Tensor[Dyn, D]:
    """Lazy. The model stays on NumPy, and each worker gets it once."""
    lazy = in_chunks(ids, chunk)
    return dt.map_chunks(model, lazy, lazy != 0)


def tall_matrix(rows: int, columns: int) -> Tensor[Dyn, Dyn]:
    """Lazy random numbers, which the workers draw a chunk at a time."""
    import dask.array

    draw: Any = dask.array.random.default_rng(0).random
    return dt.asarray(draw((rows, columns), dtype=np.float32, chunks=(8000, -1))) - 0.5


def project(x: Tensor[N, D], directions: Tensor[D, S]) -> Tensor[N, S]:
    """The same code on any library."""
    return x @ directions.to_device(x.device)


def start_cluster() -> Any:
    import distributed

    cluster: Any = distributed.LocalCluster
    return cluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit=MEMORY_LIMIT,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


def some_texts() -> list[str]:
    who = ["The cat", "A pilot", "My neighbour", "The orchestra", "An old dog", "The committee"]
    what = ["slept", "landed the plane", "baked bread", "played a waltz", "voted on the budget"]
    when = ["at dawn", "all afternoon", "during the storm", "last winter"]
    return [f"{a} {b} {c}." for a in who for b in what for c in when]


def main() -> None:
    texts, model = some_texts(), Embedder(Bert.from_pretrained(MINILM))
    ids, _ = tokenize(texts)
    with start_cluster() as cluster, cluster.get_client():
        vectors = embed(model, ids).to_device("cpu")
        query = "A feline took a nap early in the morning."
        nearest = dt.argmax(vectors @ model(*tokenize([query]))[0])
        print(f"nearest to {query!r}: {texts[nearest.item()]!r}")

        x = tall_matrix(ROWS, COLUMNS)
        y = project(x, dt.random.normal(size=(COLUMNS, 8))).to_device("cpu")
        print(f"{x.nbytes / 1e9:.1f} GB times {COLUMNS} x 8 gave {y.shape}")


if __name__ == "__main__":
    main()
