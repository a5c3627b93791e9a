"""Tiny tokenizers of each kind, and folders that have them beside a model."""

import json

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from tests.models import tiny

WORDS = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[",
    "]",
    "sep",
    "unk",
    "the",
    "cat",
    "sat",
    "##s",
    ":",
]
CHATML = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n\n{% endif %}"
).replace("\n\n", "{{ '\\n' }}")


def wordpiece(lowercase=True):
    made = Tokenizer(models.WordPiece({x: i for i, x in enumerate(WORDS)}, unk_token="[UNK]"))
    made.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    made.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    made.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    made.add_special_tokens(WORDS[:4])
    return made


def byte_level():
    """A token for each byte, one for "ab", and control tokens of which not all are marked so."""
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "ab"]
    made = Tokenizer(models.BPE({x: i for i, x in enumerate(pieces)}, [("a", "b")]))
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.decoder = decoders.ByteLevel()
    made.add_special_tokens(["<|start|>", "<|end|>"])
    made.add_tokens(["<|tool|>", "</think>", "<b>"])
    return made


def unigram():
    """As SentencePiece's: it marks spaces, normalizes, and has control tokens among its pieces."""
    pieces = ["<unk>", "<s>", "</s>", *"▁<>/sabuer", "▁a", *(f"<0x{i:02X}>" for i in range(256))]
    scores = [(x, 0.0 if i < 3 else -3.0) for i, x in enumerate(pieces)]
    made = Tokenizer(models.Unigram(scores, 0, byte_fallback=True))
    made.normalizer = normalizers.NFKC()
    made.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    made.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    made.add_special_tokens(pieces[:3])
    return made


def bert(folder, files=None, lowercase=True):
    """`files` has the JSON of each further file."""
    tiny.write(folder, "bert")
    tokenizer = wordpiece(lowercase)
    tokenizer.enable_padding(length=20)  # as published files have it, and transformers ignores
    tokenizer.enable_truncation(4)
    tokenizer.save(str(folder / "tokenizer.json"))
    for name, content in (files or {}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return folder


def modules(*kinds):
    paths = ["", *(f"{i}_{kind}" for i, kind in enumerate(kinds, 1))]
    names = (f"sentence_transformers.models.{kind}" for kind in ("Transformer", *kinds))
    return [{"path": path, "type": name} for path, name in zip(paths, names, strict=True)]
