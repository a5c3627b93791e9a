"""Tiny configs and instances for the annotated packages."""

from __future__ import annotations

import builtins
import importlib
import sys
import types
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.analysis.corpus import PACKAGES
from benchmarks.analysis.inputs import Draw, Recipe


class _Absent:
    """Stands for anything in a library that a package imports and its tensor code does not use."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *args: Any, **_: Any) -> Any:
        return args[0] if args and isinstance(args[0], (types.FunctionType, type)) else self

    def __mro_entries__(self, _: Any) -> tuple[type]:
        return (type("Absent", (), {}),)

    def __bool__(self) -> bool:
        return False

    def __iter__(self) -> Any:
        return iter(())

    def __getitem__(self, _: Any) -> Any:
        return self

    def __gt__(self, _: Any) -> bool:
        return True

    __or__ = __ror__ = __getitem__


def excuse_imports() -> None:
    """From now on, the installed packages can be imported without all their dependencies."""
    real, excused = builtins.__import__, tuple(str(PACKAGES / name) for name in RECIPES)

    def lenient(name: str, *args: Any, **keywords: Any) -> Any:
        try:
            return real(name, *args, **keywords)
        except ImportError:
            if sys._getframe(1).f_code.co_filename.startswith(excused):
                return _Absent()
            raise

    builtins.__import__ = lenient
    shell = types.SimpleNamespace(which=str, nim=lambda **_: "2.0.8")  # alphafold3 asks for Nim
    replaced: dict[str, Any] = {"sh": shell, "timm": None, "torchvision": None}
    sys.modules.update(replaced)
    sys.path.append(str(PACKAGES))


def transformer_lens() -> Recipe:
    lens = importlib.import_module("transformer_lens")
    fixed = {"n_layers": 2, "d_model": 13, "d_head": 22, "d_mlp": 17, "d_vocab": 19, "n_heads": 10}
    variants: list[dict[str, Any]] = [
        {},
        {"positional_embedding_type": "rotary", "normalization_type": "RMS", "gated_mlp": True},
        {"positional_embedding_type": "rotary", "n_key_value_heads": 5, "use_qk_norm": True},
        {"positional_embedding_type": "rotary", "rotary_adjacent_pairs": True},
        {"positional_embedding_type": "alibi", "normalization_type": "LNPre"},
        {"positional_embedding_type": "shortformer", "use_attn_result": True},
        {"use_split_qkv_input": True, "n_key_value_heads": 5, "use_attn_result": True},
        {"use_attn_in": True, "parallel_attn_mlp": True, "act_fn": "solu_ln"},
        {"num_experts": 23, "experts_per_token": 3, "gated_mlp": True},
        {"positional_embedding_type": "relative_positional_bias"},
    ]
    common = {"n_ctx": 29, "act_fn": "gelu", "device": "cpu", **fixed}
    common |= {"relative_attention_max_distance": 31, "relative_attention_num_buckets": 37}

    def config(d: Draw) -> Any:
        return lens.HookedTransformerConfig(**common | d.random.choice(variants))

    def cache(d: Draw) -> Any:
        d.batch = (3, 7)
        return lens.HookedTransformer(config(d)).run_with_cache(torch.randint(19, (3, 7)))[1]

    def factored(d: Draw) -> Any:
        left, right = d.shape("... ldim mdim"), d.shape("... mdim rdim")
        return lens.FactoredMatrix(torch.rand(left), torch.rand(right))

    def attention(d: Draw) -> Any:
        cfg = config(d)
        cfg.use_split_qkv_input = d.option % 2 == 1
        if cfg.n_key_value_heads:
            return lens.components.GroupedQueryAttention(cfg)
        return lens.components.Attention(cfg)

    def past(d: Draw) -> Any:
        return lens.HookedTransformerKeyValueCacheEntry.init_cache_entry(config(d), "cpu", 3)

    sizes = {"batch": 3, "head_index": 10, "kv_head_index": 5, "length": 13, **fixed}
    sizes |= dict.fromkeys(("pos", "query_pos", "key_pos", "kv_pos", "offset_pos", "new_tokens"), 7)
    return Recipe(
        sizes=sizes | {"layer": 1, "block_index": 0, "past_kv_pos_offset": 0},
        arguments={"cfg": config, "tokenizer": lambda _: None},
        instances={
            "AbstractAttention": attention,
            "ActivationCache": cache,
            "FactoredMatrix": factored,
            "HookedTransformerKeyValueCacheEntry": past,
            "HookedEncoder": lambda d: lens.HookedEncoder(config(d), tokenizer=None),
        },
    )


def linear_operator() -> Recipe:
    ops: Any = importlib.import_module("linear_operator.operators")

    def rand(d: Draw, *shape: int) -> Any:
        return torch.rand(*d.batch, *shape) + 0.1

    def dense(d: Draw, *shape: int) -> Any:
        return ops.DenseLinearOperator(rand(d, *shape))

    def definite(d: Draw, *shape: int) -> Any:
        x = rand(d, *shape, shape[-1])
        return ops.DenseLinearOperator(x @ x.mT + torch.eye(shape[-1]))

    def matrix(d: Draw) -> Any:
        return definite(d, 7) if d.random.random() < 0.5 else dense(d, 5, 7)

    def diag(d: Draw, n: int = 7) -> Any:
        return ops.DiagLinearOperator(rand(d, n))

    def constant(d: Draw, n: int = 7) -> Any:
        return ops.ConstantDiagLinearOperator(rand(d, 1), n)

    def lower(d: Draw, n: int = 7) -> Any:
        return ops.TriangularLinearOperator(rand(d, n, n).tril() + torch.eye(n))

    def kronecker(d: Draw) -> Any:
        return ops.KroneckerProductLinearOperator(definite(d, 5), definite(d, 7))

    def points(d: Draw) -> list[Any]:
        return [torch.randint(7, (*d.batch, 13, 5)), rand(d, 13, 5)]

    arguments: dict[str, Callable[[Draw], list[Any]]] = {
        "AddedDiag": lambda d: [definite(d, 7), diag(d)],
        "BatchRepeat": lambda d: [matrix(d), torch.Size((1,) * len(d.batch))],
        "BlockDiag": lambda d: [definite(d, 5, 7)],
        "BlockInterleaved": lambda d: [definite(d, 5, 7)],
        "Chol": lambda d: [lower(d)],
        "ConstantDiag": lambda d: [rand(d, 1), 7],
        "ConstantMul": lambda d: [matrix(d), rand(d)],
        "Dense": lambda d: [matrix(d).tensor],
        "Diag": lambda d: [rand(d, 7)],
        "Identity": lambda d: [7, torch.Size(d.batch)],
        "Interpolated": lambda d: [definite(d, 7), *points(d) * 2],
        "Kernel": lambda d: [rand(d, 5, 13), rand(d, 7, 13), lambda a, b: a @ b.mT],
        "KroneckerProduct": lambda d: [definite(d, 5), matrix(d)],
        "KroneckerProductAddedDiag": lambda d: [
            kronecker(d),
            d.random.choice((diag, constant))(d, 35),
        ],
        "KroneckerProductDiag": lambda d: [diag(d, 5), diag(d)],
        "KroneckerProductTriangular": lambda d: [lower(d, 5), lower(d)],
        "LowRankRoot": lambda d: [rand(d, 7, 5)],
        "LowRankRootAddedDiag": lambda d: [ops.LowRankRootLinearOperator(rand(d, 7, 5)), diag(d)],
        "Masked": lambda d: [definite(d, 13), torch.arange(13) < 5, torch.arange(13) < 7],
        "Matmul": lambda d: [dense(d, 5, 13), dense(d, 13, 7)],
        "Mul": lambda d: [ops.RootLinearOperator(rand(d, 7, n)) for n in (5, 13)],
        "Permutation": lambda d: [rand(d, 7).argsort()],
        "PsdSum": lambda d: [definite(d, 7), definite(d, 7)],
        "Root": lambda d: [rand(d, 7, 5)],
        "Sum": lambda d: [dense(d, 5, 7), dense(d, 5, 7)],
        "SumBatch": lambda d: [definite(d, 5, 7)],
        "SumKronecker": lambda d: [kronecker(d), kronecker(d)],
        "Toeplitz": lambda d: [rand(d, 7)],
        "TransposePermutation": lambda d: [5],
        "Triangular": lambda d: [lower(d).to_dense()],
        "Zero": lambda d: [*d.batch, 5, 7],
    }

    def maker(name: str) -> Callable[[Draw], Any]:
        return lambda d: getattr(ops, f"{name}LinearOperator")(*arguments[name](d))

    instances = {f"{name}LinearOperator": maker(name) for name in arguments}
    instances["CatLinearOperator"] = lambda d: ops.CatLinearOperator(
        dense(d, 5, 7), dense(d, 13, 7), dim=-2
    )
    return Recipe(
        modules=r"linear_operator\.operators\..*",
        sizes={"C": 11, "P": 17, "O": 19},
        arguments={"<LinearOperator>": lambda d: ops.DenseLinearOperator(d.tensors[-1])},
        instances=instances,
    )


def alphafold3_pytorch() -> Recipe:
    model = importlib.import_module("alphafold3_pytorch.alphafold3")
    names = {
        2: "b ba",
        3: "window_size atoms_per_window attn_window_size w",
        5: "n",
        7: "m",
        11: "dp dim_pairwise dim_pairwise_trunk dpt",
        13: "ds dim_single dim_single_trunk dst dim_cond dc",
        17: "da dim_atom",
        19: "dap dim_atompair",
        23: "dai dim_atom_inputs",
        29: "dapi dim_atompair_inputs",
        31: "dsi dim_single_inputs",
        37: "dpr dim_pairwise_rel_pos_feats",
        41: "dt dim_template_feats",
        43: "dim_token",
        47: "dim_head dim_hidden dim_fourier",
        53: "dim_msa",
        59: "dm dim_msa_input",
        61: "heads h",
    }
    sizes = {name: size for size, words in names.items() for name in words.split()}
    return Recipe(
        modules=r"alphafold3_pytorch\.(alphafold3|attention|utils\.model_utils)",
        unbuilt=("Alphafold3", "ElucidatedAtomDiffusion"),
        sizes=sizes,
        arguments={
            r"\w*depth": lambda _: 1,
            r"\w*lens": lambda _: torch.tensor([[1, 2, 1, 2, 1]] * 2),
            "num_sample_steps": lambda _: 2,
            "atompair_dist_bins": lambda _: [0.5, 1.0, 2.0],
            "dim": lambda d: d.random.choice((11, 13)),
            "fn": lambda d: model.Transition(dim=d.random.choice((11, 13))),
        },
        instances={
            "AttentionPairBias": lambda d: d.build(model.AttentionPairBias, dim=13, dim_head=47),
            "SingleConditioning": lambda d: d.build(model.SingleConditioning, dim_single=13 + 31),
            "DiffusionModule": lambda d: d.build(model.DiffusionModule, dim_single=13 + 31),
            "MSAModule": lambda d: d.build(model.MSAModule, dim_additional_msa_feats=0),
        },
    )


def sae_lens() -> Recipe:
    plain = importlib.import_module("sae_lens.sae")
    training = importlib.import_module("sae_lens.training.training_sae")

    def config(d: Draw, cls: Any) -> Any:
        given = {
            "architecture": d.random.choice(("standard", "gated", "jumprelu")),
            "activation_fn_str": "relu",
            "normalize_activations": "none",
            "dtype": "float32",
            "hook_name": "resid",
            "mse_loss_normalization": None,
        }
        return d.build(cls, **given)

    return Recipe(
        modules=r"sae_lens\.(sae|training\.training_sae)",
        sizes={"d_in": 5, "d_sae": 7},
        instances={
            "SAE": lambda d: plain.SAE(config(d, plain.SAEConfig)),
            "TrainingSAE": lambda d: training.TrainingSAE(config(d, training.TrainingSAEConfig)),
        },
    )


def nerfstudio() -> Recipe:
    return Recipe(
        modules=r"nerfstudio\.(cameras|field_components|model_components|utils)\..*",
        arguments={"implementation": lambda _: "torch", "log2_hashmap_size": lambda _: 5},
        sizes={"resolution": 29},
    )


RECIPES = {
    make.__name__: make
    for make in (transformer_lens, linear_operator, alphafold3_pytorch, sae_lens, nerfstudio)
}
