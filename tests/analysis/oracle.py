"""Checks a library's table against the library itself, on drawn inputs.

A row is a line of Python with blanks. Of statements parted by `;`, the last is the result.

| Blank | Is drawn as |
|---|---|
| `{sum\\|mean}` | one of the options, which may nest. Each of a row's first is used in turn |
| `<fib>` | a tensor of any shape, that holds floats, ints or bools; `c` is complex |
| `<f: a b 3>`, `<f:>` | one of these sizes, or of none. Now and then it is drawn wrong |
| `<f: *s a>`, `<f: ~s>` | `*s` is a shape, and `~s` one that broadcasts to it |
| `$a`, `$*s` | that size, and that shape as a tuple |
| `$axis`, `$axes`, `$flag`, `$int` | an axis; one, several or None; a bool; a small int |

Int tensors hold zeros, so that they can index. Each case is run, and analysed in every `Mode`.
"""

import enum
import itertools
import random
import re
import warnings
from dataclasses import dataclass, field, replace
from unittest import mock

import numpy as np

from dimtensor.analysis import checking
from dimtensor.analysis.language import statements
from dimtensor.analysis.ops import applying
from dimtensor.analysis.project import Project
from dimtensor.analysis.state.values import Array, List, Many, leaves
from dimtensor.shapes.algebra import Poly, substitute, symbols
from dimtensor.shapes.spec import Kind, Run
from dimtensor.shapes.unknown import SOME_FLOAT, UNKNOWN

SIZES = (2, 3, 4, 2, 3, 4, 5, 6, 1, 1, 0)
APART = {2: 7, 3: 11, 4: 17, 5: 13, 6: 23}
"""Other values for the sizes, at which a case that works by a coincidence does not."""

_DTYPES = {"f": np.float32, "i": np.int64, "b": np.bool_, "c": np.complex64}
_HINTS = {"f": "Float", "i": "Int", "b": "Bool", "c": "Complex"}
_KINDS = {"bool": Kind.BOOL, "int": Kind.INT, "float": Kind.FLOAT, "complex": Kind.COMPLEX}
_BLANK = re.compile(r"<([fibc]+)(:[^<>]*)?>|\$(\*?\w+)")


class Mode(enum.Enum):
    NUMBERS = "Every size is written as a number."
    NAMES = "Every size over 1 has a name."
    BATCH = "So too, and each tensor's leading axes are a run of any length."
    BARE = "Nothing is annotated, and half of the settings are parameters too."


@dataclass(frozen=True)
class Subject:
    """A library under test. `convert` makes its tensor of a NumPy array."""

    imports: str
    tensor_type: str
    adopt: str
    """An expression that shows `{}` to be a tensor, such as `np.asarray({})`."""
    convert: object = np.asarray


@dataclass
class Case:
    code: str
    """The row, with the names `x0`, `x1`, ... for tensors and `p0`, `p1`, ... for settings."""
    tensors: dict = field(default_factory=dict)  # name: (kind's letter, shape)
    settings: dict = field(default_factory=dict)  # name: (value, whether it is made of sizes)

    runs: dict = field(default_factory=dict)  # name: its leading axes that are written as a run

    def has_zero(self):
        shapes = [shape for _, shape in self.tensors.values()]
        return (0, True) in self.settings.values() or any(0 in shape for shape in shapes)

    def __str__(self):
        shown = {name: f"<{kind}{list(shape)}>" for name, (kind, shape) in self.tensors.items()}
        return _filled(self.code, shown | {n: repr(v) for n, (v, _) in self.settings.items()})


@dataclass
class Outcome:
    """`faults` must be empty. `missed` holds the cases that raise and are not reported."""

    faults: list = field(default_factory=list)
    missed: list = field(default_factory=list)
    caught: int = 0
    entries: set = field(default_factory=set)


def each(names):
    """Options, from names with spaces between."""
    return "{" + "|".join(names.split()) + "}"


def _filled(code, texts):
    return re.sub(r"\b[xp]\d+\b", lambda name: texts.get(name[0], name[0]), code)


def _first_options(row):
    """The span of the first options in a row, and those options."""
    if (start := row.find("{")) < 0:
        return None
    depth, cuts = 0, [start]
    for i in range(start, len(row)):
        depth += (row[i] == "{") - (row[i] == "}")
        if (row[i] == "|" and depth == 1) or not depth:
            cuts.append(i)
        if not depth:
            return start, i + 1, [row[a + 1 : b] for a, b in itertools.pairwise(cuts)]
    raise ValueError(f"a brace is not closed in {row}")


class _Drawing:
    def __init__(self, rng, is_tame):
        self.rng, self.is_tame, self.named, self.case = rng, is_tame, {}, Case("")

    def draw(self, row, turn):
        while found := _first_options(row):
            start, end, options = found
            option = self.rng.choice(options) if turn is None else options[turn % len(options)]
            row, turn = row[:start] + option + row[end:], None
        self.case.code = _BLANK.sub(self._blank, row)
        return self.case

    def _blank(self, match):
        kinds, dims, name = match.groups()
        if name:
            key = f"p{len(self.case.settings)}"
            self.case.settings[key] = self._setting(name)
        else:
            key = f"x{len(self.case.tensors)}"
            shape = self._shape() if dims is None else self._spoiled(self._dims(dims[1:]))
            self.case.tensors[key] = self.rng.choice(kinds), tuple(shape)
        return key

    def _size(self):
        return self.rng.choice(SIZES[:6] if self.is_tame else SIZES)

    def _shape(self):
        rank = self.rng.choice((2, 3) if self.is_tame else (0, 1, 1, 2, 2, 3, 3, 4))
        return [self._size() for _ in range(rank)]

    def _dims(self, text):
        dims = []
        for word in text.split():
            if word[0] in "*~":
                shape = self.named.setdefault("*" + word[1:], self._shape())
                if word[0] == "~":
                    shape = shape[self.rng.choice((0, 0, 1, 2)) :]
                    shape = [self.rng.choice((size, size, 1)) for size in shape]
                dims += shape
            else:
                dims.append(
                    int(word) if word.isdigit() else self.named.setdefault(word, self._size())
                )
        return dims

    def _spoiled(self, dims):
        fault = 9 if self.is_tame else self.rng.randrange(12)
        if fault < 2 and dims:
            dims[self.rng.randrange(len(dims))] = self._size()
        return dims[1:] if fault == 2 else [self._size(), *dims] if fault == 3 else dims

    def _setting(self, name):
        rng = self.rng
        axes = (0, 1, -1) if self.is_tame else (0, 0, 1, 1, -1, -1, 2, -2, 3, -3)
        if name == "axis":
            return rng.choice(axes), False
        if name == "axes":
            several = tuple(rng.choice(axes) for _ in range(rng.choice((0, 1, 2, 2))))
            return rng.choice((None, rng.choice(axes), rng.choice(axes), several)), False
        if name in ("flag", "int"):
            return rng.random() < 0.5 if name == "flag" else rng.randint(-2, 3), False
        dims = self._dims(name)
        return tuple(dims) if name[0] == "*" else dims[0], True


def _run(subject, namespace, case, sizes):
    """What the library gives for a case, or the exception that it raises."""
    rng, values = np.random.default_rng(0), dict(namespace)
    for name, (kind, shape) in case.tensors.items():
        data = rng.random([sizes.get(size, size) for size in shape])
        data = data > 0.5 if kind == "b" else data
        values[name] = subject.convert(np.array(data, _DTYPES[kind]))
    for name, (value, is_size) in case.settings.items():
        values[name] = _mapped(value, lambda size: sizes.get(size, size)) if is_size else value
    *steps, result = map(str.strip, case.code.split(";"))
    try:
        with warnings.catch_warnings(action="ignore"):
            exec("\n".join(steps), values)
            return eval(result, values)
    except Exception as error:
        return error


def _mapped(value, change):
    return tuple(map(change, value)) if isinstance(value, tuple) else change(value)


def _source(subject, case, mode, rng):
    """A case as the lines of a function. Its symbols have their values in their names."""
    parameters, texts = {}, {}

    def label(size):
        return f"n{size}" if size > 1 and mode is not Mode.NUMBERS else str(size)

    def parameter(size):
        if size <= 1 or mode is Mode.NUMBERS:
            return str(size)
        parameters[f"k{size}"] = "" if mode is Mode.BARE else ": int"
        return f"k{size}"

    for name, (kind, shape) in case.tensors.items():
        labels = list(map(label, shape))
        if mode is Mode.BATCH and min(lead := shape[: rng.randint(0, len(shape))], default=2) > 1:
            labels[: len(lead)] = ["*s" + "_".join(map(str, lead))]
            case.runs[name] = lead
        hint = f': {_HINTS[kind]}[{subject.tensor_type}, "{" ".join(labels)}"]'
        parameters[name] = "" if mode is Mode.BARE else hint
        texts[name] = subject.adopt.format(name) if mode is Mode.BARE else name
    for name, (value, is_size) in case.settings.items():
        texts[name] = str(_mapped(value, parameter)).replace("'", "") if is_size else f"({value})"
        if mode is Mode.BARE and rng.random() < 0.5:
            parameters[name], texts[name] = rng.choice(("", f": {type(value).__name__}")), name
            parameters[name] = parameters[name].replace("NoneType", "int | None")
    *steps, result = map(str.strip, _filled(case.code, texts).split(";"))
    header = f"def case({', '.join(name + hint for name, hint in parameters.items())}):"
    return [header, *(f"    {step}" for step in steps), f"    return {result}"]


def _evaluated(m, dims):
    """Dims as numbers, with None for one that is not known and `...` for a run of them."""
    found = []
    for dim in m.resolve_all(dims):
        if type(dim) is Run:
            is_named = re.fullmatch(r"s[\d_]*", dim.name or "")
            found += map(int, re.findall(r"\d+", dim.name)) if is_named else [...]
        elif isinstance(dim, Poly) and all(re.fullmatch(r"[nk]\d+", s.name) for s in symbols(dim)):
            try:
                size = substitute(dim, {s: int(s.name[1:]) for s in symbols(dim)})
            except ValueError:
                size = -1  # a division that was promised to be exact
            found.append(int(size) if isinstance(size, int) else None)
        else:
            found.append(dim if isinstance(dim, int) else None)
    return found


def _claims(m, value):
    """What the analysis says of a value, for each branch: None if that is nothing."""
    claims = []
    for leaf in leaves(m.narrow(value)):
        if type(leaf) is Array:
            claims.append(("tensor", _evaluated(m, leaf.dims), leaf.kind))
        elif type(leaf) is List:
            claims += _claims(m, leaf.items)
        elif isinstance(leaf, tuple):
            items = [
                ... if type(item) in (Many, Run) else _claims(m, item)
                for item in m.resolve_all(leaf)
            ]
            claims.append(("items", items))
        elif isinstance(leaf, Kind):
            claims.append(("dtype", leaf))
        elif leaf is UNKNOWN or isinstance(leaf, int | Poly):
            claims.append(("int", _evaluated(m, [leaf])[0]))
        else:
            claims.append(("float",) if leaf is SOME_FLOAT else None)
    return claims


def _aligned(claimed, real, holds):
    if ... in claimed:
        before, after = claimed.index(...), claimed[::-1].index(...)
        if len(real) < before + after:
            return False
        claimed = claimed[:before] + claimed[len(claimed) - after :]
        real = real[:before] + real[len(real) - after :]
    return len(claimed) == len(real) and all(map(holds, claimed, real))


def _kind(dtype):
    return next((kind for word, kind in _KINDS.items() if word in str(dtype)), Kind.ANY)


def _holds(claims, real):
    """Whether what the library gave is one of the things that the analysis says it is."""
    is_number = isinstance(real, int | float | complex)
    tensor = np.asarray(real) if is_number else real
    for claim in claims:
        match claim:
            case None:
                return True
            case "tensor", dims, kind if hasattr(tensor, "shape"):
                fits = _aligned(dims, list(tensor.shape), lambda a, b: a in (None, b))
                if fits and kind in (Kind.ANY, _kind(tensor.dtype)):
                    return True
            case "items", items if isinstance(real, tuple | list):
                if _aligned(items, list(real), _holds):
                    return True
            case "int", size if is_number or isinstance(real, np.generic):
                if real == (int(real) if size is None else size):
                    return True
            case ("float",) if isinstance(real, float | np.floating):
                return True
            case "dtype", kind if kind in (Kind.ANY, _kind(real)):
                return True
    return False


def _says_something(claim):
    if claim and claim[0] == "items":
        return any(item is not ... and all(map(_says_something, item)) for item in claim[1])
    return bool(claim) and claim[:2] != ("tensor", [...])


def _analysed(subject, functions, entries):
    """For each function, the errors in it and the claims about its result."""
    lines, owners = ["from jaxtyping import Bool, Complex, Float, Int", subject.imports], {}
    lines = "\n".join(lines).split("\n")
    for i, function in enumerate(functions):
        owners |= {len(lines) + 1 + j: i for j in range(len(function))}
        lines += function
    errors, claims = [[] for _ in functions], [[] for _ in functions]
    verdict = applying.verdict_of

    def record(m, node, value):
        if type(node).__name__ == "Return" and m.is_checking:
            claims[owners[node.lineno]] += _claims(m, value)

    def noting(entry, *arguments):
        entries.add(entry)
        return verdict(entry, *arguments)

    with (
        mock.patch.object(checking, "STRICT", True),
        mock.patch.object(statements, "record", record),
        mock.patch.object(applying, "verdict_of", noting),
    ):
        report = Project(unsaved={"/cases.py": "\n".join(lines).encode()}).check("/cases.py")
    for finding in report.findings:
        if finding.code in ("shape", "syntax", "limit"):
            errors[owners[finding.span.line]].append(finding.message)
    return zip(errors, claims, strict=True)


def compare(subject, rows, draws=6, seed=0):
    """Draw cases of each row, and compare what the analysis says with what the library does.

    Every row must have a case that runs and whose result is known, unless it begins with `?`.
    """
    namespace, outcome, trials, untried = {}, Outcome(), [], set()
    exec(subject.imports, namespace)
    for row in rows:
        rng, text = random.Random(f"{seed} {row}"), row.removeprefix("?").strip()
        untried |= set() if row.startswith("?") else {row}
        options = len((_first_options(text) or [0, 0, [0]])[2])
        for turn in range(max(draws, options)):
            for _ in range(20 if turn < 2 else 1):  # the first ones are meant to run
                case = _Drawing(rng, is_tame=turn < 2).draw(text, turn)
                if not isinstance(real := _run(subject, namespace, case, {}), Exception):
                    break
            modes = [Mode.NUMBERS]
            # A size that is not known is taken not to be 0.
            if not isinstance(real, Exception) and not case.has_zero():
                modes.append(rng.choice([Mode.NAMES, Mode.NAMES, Mode.BATCH, Mode.BARE]))
            trials += [(row, case, real, m, _source(subject, case, m, rng)) for m in modes]
    results = _analysed(subject, [trial[-1] for trial in trials], outcome.entries)
    for (row, case, real, mode, lines), (errors, claims) in zip(trials, results, strict=True):
        fault = ""
        if isinstance(real, Exception):
            outcome.caught += bool(errors)
            if not errors and not isinstance(real, TypeError):
                outcome.missed.append(f"{case}: {real!r}")
        elif errors:
            # With names, code that runs only because two sizes happen to be equal is an error.
            if mode is Mode.NUMBERS or not _fails_apart(subject, namespace, case):
                fault = f"runs, but is reported: {errors[0]}"
        elif not _holds(claims, real):
            fault = f"gives {_shown(real)}, not {claims}"
        elif all(map(_says_something, claims)):
            untried.discard(row)
        if fault:
            outcome.faults.append(
                "\n".join([f"{case} {fault}", *lines[: 9 * (mode is not Mode.NUMBERS)]])
            )
    outcome.faults += [f"no case runs and has a known result: {row}" for row in sorted(untried)]
    return outcome


def _fails_apart(subject, namespace, case):
    """Whether a case fails with other sizes, or with other axes, and some, for each run."""
    tensors = dict(case.tensors)
    for name, lead in case.runs.items():
        kind, shape = tensors[name]
        tensors[name] = kind, (*(8, 9, 10, 12)[: len(lead) or 1], *shape[len(lead) :])
    cases = case, replace(case, tensors=tensors)
    return any(isinstance(_run(subject, namespace, one, APART), Exception) for one in cases)


def _shown(real):
    if isinstance(real, tuple | list):
        return list(map(_shown, real))
    return f"{real.dtype}{list(real.shape)}" if hasattr(real, "shape") else repr(real)


def untested(library, entries):
    """The names in a table whose entries are not among those that some case reached."""
    tables = {"": library.functions, "method ": library.methods, "property ": library.properties}
    for name, kit in library.kits.items():
        tables[f"{name}."] = kit.methods
    return [
        prefix + name
        for prefix, table in tables.items()
        for name, entry in table.items()
        if entry not in entries
    ]
