"""MkDocs hooks that make the API reference, and a page for each source file that is linked to."""

import importlib
import inspect
import json
import re
from collections import defaultdict
from pathlib import Path
from typing import TypeVarTuple

from mkdocs.structure.files import File, InclusionLevel

import dimtensor as dt

ROOT = Path(__file__).parents[2]
SUBMODULES = ("fft", "linalg", "models", "nn", "nn.init", "optim", "random", "testing", "text")
# Headings for the packages and modules whose own names would say little to a reader.
SECTIONS = {
    "access": "Inference and compile",
    "autograd": "Gradients",
    "checking": "Checking",
    "chunked": "Inference and compile",
    "compiler": "Inference and compile",
    "infer": "Inference and compile",
    "keys": "Indexing",
    "kernels": "Config",
    "matmul": "Products",
}
SHOWN = re.compile(r"[^_]|__init__|__call__")
SOURCE_LINK = re.compile(r"\]\(\.\./([\w./-]+)\)")
READING = """\
A result that is shown as a bare `Tensor` gets its dims from the plugin. The examples assume
`import dimtensor as dt`, `import numpy as np`, and the named dims `Batch` and `Seq`.
"""
# The aliases that a page's signatures use, and that have no entry of their own.
ALIASES = {
    "dt": {
        "Operand": "a tensor, an ndarray, nested lists of numbers, or a number",
        "Data": "the same, but not a number",
        "Axes": "an int, a tuple of ints, or None for all axes",
        "ShapeLike": "a size, or a tuple or list of sizes",
        "DTypeLike": "a dtype such as `dt.float32`, its name, or one of Python's number classes",
    },
    "nn": {
        "Pair": "one size for the height and the width, or a tuple of two",
        "Slid[N, K, S, P, D]": "`(N + 2P - D(K - 1) - 1) // S + 1`",
        "Grown[N, K, S, P, D, E]": "`(N - 1)S - 2P + D(K - 1) + E + 1`",
        "Mask[Q, K]": "a `BoolTensor` `[Q, K]` or `[B, H, Q, K]`",
        "Approximation": '`"none"` or `"tanh"`',
        "Reduction": '`"mean"`, `"sum"` or `"none"`',
        "Model": "a module, or a mapping from names to modules, parameters and buffers",
        "Resumable": "an object with `state_dict` and `load_state_dict`",
    },
    "optim": {"Params": "a list of tensors, or of groups as in PyTorch"},
    "models": {"Precision": "a float dtype, its name, or None for what is stored"},
    "text": {
        "Precision": "a float dtype, its name, or None for what is stored",
        "Name": "a name on the hub, or a folder",
        "Messages": "a list of dicts with a role and a content, or one string of the user's",
    },
}


def entries(package):
    """The dotted path of each public name's definition, and a line on each name that has none."""
    paths, others = {}, {}
    for name in getattr(package, "__all__", None) or dir(package):
        value = getattr(package, name)
        if name[0] == "_" or inspect.ismodule(value):
            continue
        home, real = getattr(value, "__module__", ""), getattr(value, "__name__", name)
        if not home.startswith("dimtensor"):
            others[name] = f"NumPy's `{name}`"
        elif real != name and getattr(package, real, None) is value:
            others[name] = f"`{real}`"
        else:
            paths[name] = f"{home}.{name}"
    return paths, others


def section_of(value):
    """The heading above a name: in the large top namespace, that of the module that defines it."""
    *_, package, module = value.__module__.split(".")
    return SECTIONS.get(module) or SECTIONS.get(package) or module.replace("_", " ").capitalize()


def inherited(value, package):
    """The members that a class has from bases that are not public, and so have no entry."""
    bases = value.__mro__[1:] if inspect.isclass(value) else ()
    hidden = [
        base
        for base in bases
        if base.__module__.startswith("dimtensor")
        and not any(hasattr(module, base.__name__) for module in (package, dt.nn))
    ]
    names = {name for base in hidden for name in (*vars(base), *inspect.get_annotations(base))}
    return sorted(filter(SHOWN.match, names and names - repeated(value)))


def repeated(cls):
    """The attributes that would only repeat the constructor's signature."""
    return inspect.signature(cls.__init__).parameters.keys() - {"bias", "lr", "weight"}


def with_type_parameters(name, cls):
    """A class as an annotation spells it, which gives the order of its type parameters."""
    parameters = getattr(cls, "__parameters__", ())
    names = [f"{'*' * isinstance(p, TypeVarTuple)}{p.__name__}" for p in parameters]
    return f"{name}[{', '.join(names)}]" if names else name


def table(heading, rows):
    lines = "".join(f"| `{name}` | {what} |\n" for name, what in rows.items())
    return f"| {heading} | Is |\n|---|---|\n{lines}"


def reference(package, prefix):
    """A page of mkdocstrings' directives."""
    paths, others = entries(package)
    sections = defaultdict(list)
    for name, path in sorted(paths.items()):
        value = getattr(package, name)
        options = {"heading": f"{prefix}.{name}", "toc_label": name}
        options["inherited_members"] = inherited(value, package)
        if inspect.isclass(value) and package is not dt:
            options["heading"] = with_type_parameters(options["heading"], value)
            options["filters"] = ["!^_", "^__call__$", *(f"!^{n}$" for n in repeated(value))]
        kind = "Classes" if inspect.isclass(value) else "Functions"
        title = section_of(value) if package is dt else kind
        sections[title].append(f"::: {path}\n    options: {json.dumps(options)}")
    about = re.sub(r"docs/(\w+)\.md", r"[\1.md](../\1.md)", package.__doc__.partition(">>>")[0])
    lines = [f"# {package.__name__}", about, *[READING] * (package is dt)]
    if prefix in ALIASES:
        lines.append(table("In a signature", ALIASES[prefix]))
    for title in sorted(sections, key=lambda title: (title not in ("Dims", "Tensor"), title)):
        lines += [f"## {title}", *sections[title]]
    if others:
        lines += ["## Other names", table("Name", {f"{prefix}.{n}": others[n] for n in others})]
    return "\n\n".join(lines)


def listing(path):
    """A file from outside docs/ as a page."""
    language, text = path.rpartition(".")[2], (ROOT / path).read_text(encoding="utf-8")
    return text if language == "md" else f"# {path}\n\n````{language}\n{text}````\n"


def on_files(files, config):
    linked = {
        path for f in files.documentation_pages() for path in SOURCE_LINK.findall(f.content_string)
    }
    pages = {f"source/{path}.md": listing(path) for path in linked}
    pages["api/dimtensor.md"] = reference(dt, "dt")
    for name in SUBMODULES:
        pages[f"api/{name}.md"] = reference(importlib.import_module(f"dimtensor.{name}"), name)
    for uri, text in pages.items():
        files.append(File.generated(config, uri, content=text, inclusion=InclusionLevel.NOT_IN_NAV))


def on_page_markdown(markdown, page, **_):
    """Point links that leave docs/, which work in a checkout, at the listings."""
    return markdown if page.file.generated_by else SOURCE_LINK.sub(r"](source/\1.md)", markdown)
