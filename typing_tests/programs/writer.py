"""Writes one random program, running it as it goes."""

import functools
import random
import re
from dataclasses import dataclass, field

import dimtensor as dt
from typing_tests.programs import grammar, templates
from typing_tests.programs.dialects import TYPED, Dialect
from typing_tests.programs.flow import Flow
from typing_tests.programs.pieces import Pieces
from typing_tests.programs.revealed import admits
from typing_tests.programs.running import (
    DIMS,
    MAX_ELEMENTS,
    FlowRun,
    Parameter,
    Run,
    draw_sizes,
    draw_tiny_sizes,
)
from typing_tests.programs.tracing import is_about_shapes

RUNS = 4
STATEMENTS = 9
TRIES = 8
TEMPLATES = [
    *((t, tuple(f"{{new}} = {o}" for o in (t if isinstance(t, tuple) else [t])))
      for t in templates.EXPRESSIONS),
    *((t, t) for t in templates.STATEMENTS),
]  # fmt: skip


@dataclass
class Statement:
    """`facts` holds, for each variable that it makes, a run's sizes and what it found there."""

    source: str
    helpers: str = ""
    template: object = None
    made: list[str] = field(default_factory=list)
    bounded: bool = False
    fault: bool = False
    facts: dict[str, list] = field(default_factory=dict)

    @property
    def reads(self):
        return set(re.findall(r"\bv\d+\b", self.source)) - set(self.made)


@dataclass
class Program:
    seed: int
    parameters: list[Parameter]
    statements: list[Statement]
    result: tuple[str, str] | None  # the variable that is returned, and its annotation
    crashes: list[str]
    dialect: Dialect
    sizes: list[dict]  # those of the runs that it was written under

    def runs(self, statement, rng):
        """Whether a statement runs under new sizes, if all before it do."""
        run = self._rerun(self.statements[: self.statements.index(statement)], rng)
        return run is None or not run.execute(statement)

    def returns(self, rng, times):
        """Whether the result is as annotated under new sizes too, and not by a coincidence."""
        name, annotation = self.result
        runs = filter(None, (self._rerun(self.statements, rng, i % 4 == 0) for i in range(times)))
        text = annotation.replace("Const", "Literal")
        return all(admits(text, r.sizes, ("Tensor", r.names[name].shape)) for r in runs)

    def _rerun(self, statements, rng, small=False):
        sizes = draw_sizes(rng, rng.randrange(12), small=small)
        sizes["flags"] = [rng.random() < 0.5 for _ in sizes["flags"]]
        run = Run(self.parameters, sizes, self.seed)
        return None if any(run.execute(s) for s in statements if not s.fault) else run


def write(seed, dialect=TYPED):
    """The program of a seed. One in three has a fault."""
    if dialect != TYPED:
        return FlowWriter(seed, dialect).write()
    writer = Writer(seed, dialect)
    fault_at = writer.rng.randrange(3 * STATEMENTS)
    for place in range(STATEMENTS):
        writer.add(fault=place == fault_at)
    writer.run_with_small_sizes()
    return writer.program(writer.result())


class Writer:
    def __init__(self, seed, dialect):
        self.seed, self.dialect, self.rng, self.count = seed, dialect, random.Random(seed), 0
        self.statements, self.crashes = [], []
        self.parameters = self._parameters()
        self.runs = [self._run(place) for place in range(RUNS)]
        self.drawn = [run.sizes for run in self.runs]
        self.tensors = {}  # the profiles of each one's axes, or of its last ones if its rank varies
        self.sizes = {}  # the expressions for each profile
        for parameter in self.parameters:
            self._learn(parameter.name)

    @functools.cached_property
    def spelled(self):
        return {text: tuple(run.size(size) for run in self.runs) for text, size in DIMS.items()}

    def program(self, result):
        found = (self.parameters, self.statements, result, self.crashes)
        return Program(self.seed, *found, self.dialect, self.drawn)

    def _run(self, place):
        return Run(self.parameters, draw_sizes(self.rng, place), self.seed)

    def fresh(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def profile(self, expression):
        return tuple(int(run.value(expression)) for run in self.runs)

    def has_one_rank(self, name):
        return len(set(self.profile(f"{name}.ndim"))) == 1

    def _parameters(self):
        rng = self.rng
        pool = [*rng.sample(list(DIMS), 3), *rng.sample(["B", "S", "D", "Batch", "Const[6]"], 2)]
        parameters = []
        for cls in ("Tensor", "Tensor", rng.choice(["Tensor", "IntTensor", "BoolTensor"])):
            run = [("*Bs", "")] * (rng.random() < 0.15)
            texts = rng.choices(pool, k=rng.choice([1, 2] if run else [0, 1, 2, 2, 2, 3, 3, 3, 4]))
            dims = [("Dyn" if rng.random() < 0.08 else text, DIMS[text]) for text in texts]
            parameters.append(Parameter(self.fresh("v"), cls, (*run, *dims)))
        sizes = ("H", rng.choice(pool))
        return parameters + [Parameter(self.fresh("v"), "Size", ((t, DIMS[t]),)) for t in sizes]

    def _learn(self, name):
        values = [run.names[name] for run in self.runs]
        if all(isinstance(value, int) for value in values):
            if all(0 < value < 40 for value in values):
                self.sizes.setdefault(self.profile(name), []).append(name)
        elif all(isinstance(v, dt.Tensor) and v.size and v.ndim < 6 for v in values):
            rank, ranked = min(value.ndim for value in values), self.has_one_rank(name)
            self.tensors[name] = [self.profile(f"{name}.shape[{a}]") for a in range(-rank, 0)]
            for axis, profile in enumerate(self.tensors[name]):
                forms = [f"{name}.shape[{axis - rank}]", f"{name}.dims[{axis - rank}]"]
                forms += [f"{name}.shape[{axis}]" if axis else f"len({name})"] * ranked
                if max(profile) < 40:
                    self.sizes.setdefault(profile, []).extend(forms)

    def add(self, *, fault):
        """Add a statement that runs under all the sizes, or a fault that fails under all."""
        for attempt in range(TRIES * 10):
            if attempt % (2 if fault else TRIES) == 0:
                name, template = self.rng.choice(TEMPLATES)
            pieces = Pieces(self, slip=fault)
            try:
                source = pieces.fill(template)
            except (IndexError, ValueError):  # the tensor has too few axes for this template
                continue
            statement = Statement(source, pieces.helpers, name, pieces.made, pieces.bounded, fault)
            if self._fails(statement) if fault else self._works(statement):
                self.statements.append(statement)
                return

    def _fails(self, statement):
        return all(isinstance(self._try(run, statement), dt.ShapeError) for run in self.runs)

    def _works(self, statement):
        for run in self.runs:
            if self._try(run, statement) or any(
                getattr(run.names.get(name), "size", name not in run.names and MAX_ELEMENTS)
                >= MAX_ELEMENTS
                for name in statement.made
            ):
                return False
        for run in self.runs:
            _note(statement, run)
        for name in statement.made:
            self._learn(name)
        return True

    def _try(self, run, statement):
        error = run.execute(statement)
        if "its rule gave" in str(error) or isinstance(error, AssertionError | NameError):
            self.crashes.append(f"{statement.source}: {error!r}")
        return error

    def run_with_small_sizes(self):
        """Add facts from sizes of 2 and 3, which coincide and clamp, as far as the program runs."""
        run = Run(
            self.parameters, draw_sizes(self.rng, self.rng.randrange(12), small=True), self.seed
        )
        for statement in self.statements:
            if statement.fault:
                continue
            if statement.bounded or run.execute(statement):
                return
            if not all(name in run.names for name in statement.made):
                return
            _note(statement, run)
            if any(0 in getattr(run.names[name], "shape", ()) for name in statement.made):
                return

    def result(self):
        """The last tensor whose dims a signature can spell."""
        spelling = {profile: text for text, profile in reversed(self.spelled.items())}
        for name, dims in reversed(self.tensors.items()):
            if self.has_one_rank(name) and all(dim in spelling for dim in dims):
                used = "".join(map(str, self.parameters))
                texts = [spelling[dim] for dim in dims]
                if all(
                    v in re.findall(r"\w+", used) for v in re.findall(r"\b[BSDH]\b", str(texts))
                ):
                    return name, f"Tensor[{', '.join(texts) or '()'}]"
        return None


class FlowWriter(Writer):
    """Writes a few statements of the `grammar`. Its fault may be on only some of the paths."""

    def write(self):
        for name in self.dialect.sizes:
            self._learn(name)
        plan = [[grammar.FLOW], *[grammar.EXITS] * (self.rng.random() < 0.2)]
        plan += [self.rng.choice([[grammar.FLOW], grammar.USES]), grammar.USES]
        fault_at = self.rng.randrange(3 * len(plan))
        for place, options in enumerate(plan[: fault_at + 1]):
            self._add(options, fault=place == fault_at)
        return self.program(None)

    def _run(self, place):
        return FlowRun(self.parameters, draw_tiny_sizes(self.rng, place), self.seed, self.dialect)

    def _parameters(self):
        rng, parameters = self.rng, []
        pool = ["B", "S", "D", "Const[4]"]
        for _ in range(2):
            run = [("*Bs", "")] * (rng.random() < 0.15 and not self.dialect.sizes)
            dims = [(text, DIMS[text]) for text in rng.sample(pool, rng.choice([1, 2, 2, 2, 3]))]
            parameters.append(Parameter(self.fresh("v"), "Tensor", (*run, *dims)))
        return [*parameters, Parameter(self.fresh("v"), "Size", (("H", "H"),))]

    def _learn(self, name):
        values = [run.value(name) for run in self.runs]
        if all(isinstance(value, int) and value > 0 for value in values):
            self.sizes.setdefault(tuple(values), []).append(name)
        elif all(getattr(value, "ndim", 0) for value in values):
            rank = min(value.ndim for value in values)
            self.tensors[name] = [tuple(v.shape[a] for v in values) for a in range(-rank, 0)]
            for axis, profile in enumerate(self.tensors[name], -rank):
                self.sizes.setdefault(profile, []).append(f"{name}.shape[{axis}]")

    def _add(self, options, *, fault):
        for _ in range(TRIES):
            pieces, template = Flow(self, slip=fault), self.rng.choice(options)
            try:
                source = pieces.fill(template)
            except IndexError:
                continue
            statement = Statement(source, pieces.helpers, template, pieces.made, fault=fault)
            error = next(filter(None, (run.execute(statement) for run in self.runs)), None)
            staying = [run for run in self.runs if not run.has_left]
            if is_about_shapes(error) if fault else not error and len(staying) > 1:
                self.statements.append(statement)
                if not fault:
                    self._go_on(staying, statement.made)
                return

    def _go_on(self, runs, made):
        """What follows an early exit has to fit only the runs that did not take it."""
        if runs != self.runs:
            made = [*self.tensors, *(n for ns in self.sizes.values() for n in ns if "[" not in n)]
            self.runs, self.tensors, self.sizes = runs, {}, {}
        for name in made:
            self._learn(name)


def _note(statement, run):
    for name in statement.made:
        value = run.names[name]
        found = (type(value).__name__, value.shape) if isinstance(value, dt.Tensor) else value
        statement.facts.setdefault(name, []).append((run.sizes, found))
