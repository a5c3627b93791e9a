"""The ports in examples/, whose sizes come from configs of ints: all is known, and bugs show."""

import ast
from pathlib import Path

import pytest

from dimtensor.analysis.project import Project
from tests.analysis.marks import analyse

EXAMPLES = Path(__file__).parents[3] / "examples"

BUGS = {
    "vit": [
        "2 = nn.LayerNorm(config.hidden_size -> 2 = nn.LayerNorm(config.intermediate_size",
        "intermediate_size, config.hidden_size -> hidden_size, config.intermediate_size",
        "self.down(nn.gelu( -> (nn.gelu(",
        "Conv2d(config.num_channels, width -> Conv2d(width, config.num_channels",
        "1 + across * across -> across * across",
        "1 + across * across, width -> width, 1 + across * across",
        ", 2).swapaxes(1, 2) -> , 2)",
        "(images), 2) -> (images), 1)",
        "images.dims[0], axis=0 -> images.dims[0], axis=1",
        "patches], axis=1 -> patches], axis=2",
        "block(x) -> block(x.swapaxes(1, 2)).swapaxes(1, 2)",
        "Linear(width, config.num_labels -> Linear(config.num_labels, width",
        ".transpose(2, 0, 1) -> ",
        "image_size)[None] -> image_size)",
        "read_image(path, config.image_size) -> read_image(path, config.patch_size)",
    ],
    "t5": [
        "keys[None, :] - queries[:, None] -> keys[:, None] - queries[None, :]",
        ".astype(dt.int64) -> ",
        "transpose(2, 0, 1) -> transpose(2, 1, 0)",
        "transpose(2, 0, 1)[None] -> transpose(2, 0, 1)",
        "num_buckets, config.num_heads) -> num_buckets, config.d_kv)",
        "RMSNorm(config.d_model -> RMSNorm(config.d_ff",
        "Linear(config.d_ff, config.d_model -> Linear(config.d_model, config.d_ff",
        "key_mask=real, bias=bias -> key_mask=real.T, bias=bias",
        "cross_attention(query, memory -> cross_attention(memory, query",
        "cross_attention(query, memory -> cross_attention(query, query",
        "config.vocab_size, config.d_model -> config.d_model, config.vocab_size",
        "source.dims[1] -> source.dims[0]",
        "target.dims[1] -> memory.dims[1]",
        "block(x, memory, real -> block(memory, x, real",
        "self.embed.weight) -> self.embed.weight.T)",
        "real = source != PAD\n        return -> real = target != PAD\n        return",
    ],
    "whisper": [
        "bands + 2 -> bands + 1",
        "edges[1:-1] -> edges[1:]",
        "- 15)))[:, None] -> - 15)))",
        "(WINDOW + 1)[:-1] -> (WINDOW + 1)",
        "clips, WINDOW, HOP -> clips, HOP, WINDOW",
        "spectra[:, :, :-1] -> spectra[:, :-1]",
        "mel_filters(bands) @ -> mel_filters(bands).T @",
        ", keepdims=True -> ",
        "Conv1d(config.num_mel_bins, width -> Conv1d(width, config.num_mel_bins",
        "stride=2, padding=1 -> stride=2",
        "stride=2, padding=1 -> padding=1",
        "x.swapaxes(1, 2) + -> x +",
        "EncoderLayer(width, heads, inner -> EncoderLayer(inner, heads, width",
        "text.dims[1] -> text.dims[0]",
        "self.blocks(x, audio -> self.blocks(audio, x",
        "self.tokens.weight) -> self.tokens.weight.T)",
        "self.config.num_mel_bins) -> self.config.d_model)",
        "clip[None] -> clip",
    ],
}


@pytest.fixture(scope="module")
def project():
    return Project()


@pytest.mark.parametrize("name", BUGS)
def test_every_shape_in_the_model_is_known(name, project):
    path = EXAMPLES / f"{name}.py"
    report, tree = analyse(path, project=project), ast.parse(path.read_text())
    assert not report.findings
    loading = next(node.lineno for node in tree.body if getattr(node, "name", "") == "load")
    shapes = {shown.span.line: shown.text for shown in report.shapes if shown.span.line < loading}
    assert len(shapes) > 8
    assert not {line: text for line, text in shapes.items() if "?" in text or "..." in text}


@pytest.mark.parametrize(("name", "bug"), [(name, bug) for name in BUGS for bug in BUGS[name]])
def test_a_planted_bug_is_found(name, bug, project, tmp_path):
    path, (old, new) = EXAMPLES / f"{name}.py", bug.split(" -> ")
    source, edited = path.read_text(), tmp_path / path.name
    assert source.count(old) == 1
    edited.write_text(source.replace(old, new))
    findings = analyse(edited, project=project).findings
    assert any(one.severity == "error" and one.code.startswith("shape") for one in findings)
