"""Fills in the templates of `grammar`, which nest, with the names in scope at each line."""

import re
import textwrap
from dataclasses import dataclass, replace

from typing_tests.programs import grammar
from typing_tests.programs.pieces import Pieces

MAX_DEPTH = 2
MAX_FIELDS = 6
"""How deep templates nest."""
TRIES = 30
KINDS = ("variable", "count", "flag", "optional", "list", "dict", "object", "function", "functions")


@dataclass(frozen=True)
class Scope:
    """What a line can use. `names` holds pairs of a kind and a name."""

    names: tuple[tuple[str, str], ...] = ()
    exits: tuple[str, ...] = ()
    depth: int = 0
    in_program: bool = True

    def inside(self, line):
        """The scope of the block that a line opens."""
        word = re.match(r"\w+", line)[0]
        if word == "def":
            fixed = {"variable": "constant", "count": "number", "optional": ""}
            names = tuple((fixed.get(kind, kind), name) for kind, name in self.names)
            return replace(self, names=names, exits=("return {value}",), depth=MAX_DEPTH - 1)
        exits = self.exits + ("break", "continue") * (word in ("for", "while"))
        return replace(self, exits=exits, depth=self.depth + 1)


class Step(str):
    """An op, whose operand is given as the format: `{step:x}`."""

    def __format__(self, operand):
        return self.replace("$", operand)


class Flow(Pieces):
    """The fields of one template. Those of a statement share its subject, helpers and tests."""

    def __init__(self, writer, slip):
        super().__init__(writer, slip)
        self.root, self.level, self.tests, self.declared = self, 0, [], []
        self.scope = Scope(tuple(("flag", flag) for flag in writer.dialect.flags))

    @property
    def made(self):
        return [name for kind, name in self.scope.names if kind in ("variable", "number")]

    def __missing__(self, key):
        name = key.rstrip("23")
        if name in self.writer.dialect.words:
            return self.writer.dialect.words[name]
        if name in ("state", "width", "items", "view"):
            return f"{name}{self.writer.seed}"
        if name.startswith("a_"):
            self[key] = self.writer.fresh("v")
            self.declared.append((name[2:], self[key]))
        elif name in ("top", "Top"):
            self[key] = self.writer.fresh(f"{name}{self.writer.seed}_")
        elif name in KINDS:
            self[key] = self.named(name)
        else:
            self[key] = getattr(self, name)()
        return self[key]

    def named(self, kind):
        """A name in scope, most often one of the latest."""
        names = [name for one, name in self.scope.names if one == kind]
        return self.pick(*names, *names[-2:] * (kind != "flag"))

    def fill(self, template):
        top, _, own = template.rpartition("---\n")
        if top:
            scope, self.scope = self.scope, Scope(in_program=False)
            text, self.scope = self._lines(top), scope
            self.root.helpers += text + "\n"
            for key in [key for key in self if not key.lower().startswith(("a_", "top"))]:
                del self[key]
        return self._lines(own)

    def _lines(self, template):
        """A name is in scope from the line after it, and to the end of its block."""
        lines, outer, functions = [], [], []
        for line in template.splitlines():
            depth = (len(line) - len(line.lstrip())) // 4
            if depth < len(outer):
                self.scope, outer = outer[depth], outer[:depth]
            text = line.strip().format_map(self)
            names, self.declared = self.declared, []
            if line.endswith(":"):
                outer.append(self.scope)
                self.scope = self.scope.inside(text)
                functions += [pair for pair in names if pair[0] == "function"]
                names = [pair for pair in names if pair[0] != "function"]
                if "(self" in text and "__init__" not in text and line.lstrip().startswith("def"):
                    names += self._attributes()
            self.scope = replace(self.scope, names=(*self.scope.names, *names))
            lines += [textwrap.indent(text, "    " * depth)] * bool(text)
        self.scope = outer[0] if outer else self.scope
        self.scope = replace(self.scope, names=(*self.scope.names, *functions))
        return "\n".join(lines)

    def _attributes(self):
        kinds = {"variable": "state", "count": "width", "list": "items"}
        return [(kind, f"self.{self[name]}") for kind, name in kinds.items()]

    def nested(self, templates, **fields):
        """One of the templates whose fields can be filled in here."""
        for _ in range(TRIES * (self.level < MAX_FIELDS)):
            inner = Flow.__new__(Flow)
            vars(inner).update(vars(self), level=self.level + 1, declared=[])
            inner.update(fields)
            helpers = self.root.helpers
            try:
                text = inner.fill(self.rng.choice(templates))
            except IndexError:
                self.root.helpers = helpers
            else:
                self.scope = inner.scope
                return text
        raise IndexError

    def own(self):
        return self.writer.fresh("t")

    def local(self):
        kinds = ("variable", "constant")
        return self.pick(*(n for kind, n in self.scope.names if kind in kinds and "." not in n))

    def constant(self):
        given = [*self.writer.tensors] * self.scope.in_program
        return self.pick(*given, *(name for kind, name in self.scope.names if kind == "constant"))

    def number(self):
        names = [name for kind, name in self.scope.names if kind == "number"]
        if self.scope.in_program:
            names += [self.pick(*self.writer.sizes[self.pick(*self.writer.sizes)])] * 2
        return self.pick(*names or ["4"])

    def last(self):
        return super().last() if self.scope.in_program else self.number()

    def last_if_flag(self):
        """A size that is the last of `x` wherever `flag` is set."""
        runs = [run for run, on in enumerate(self.profile(self["flag"])) if on]
        alike = [p for p in self.writer.sizes if all(p[run] == self.dims[-1][run] for run in runs)]
        return self.spell(self.pick(*alike))

    def end(self):
        return self.pick(0, -1)

    def key(self):
        return self.pick("p", "p", "q")

    def middle(self):
        return self.pick(3, 4, 5)

    def relation(self):
        return self.pick("<", "<=", ">", ">=", "==", "!=")

    def step(self):
        return Step(self.nested(grammar.STEPS))

    def tensor(self):
        return self.nested(grammar.TENSORS)

    def value(self):
        return self.nested(grammar.VALUES)

    def size(self):
        return self.nested(grammar.SIZES)

    def sequence(self):
        return self.nested(grammar.SEQUENCES)

    def comparison(self):
        return self.nested(grammar.COMPARISONS)

    def test(self):
        test = self.nested(grammar.TESTS)
        self.tests += [test] * self.scope.in_program
        return test

    def earlier(self):
        return self.pick(*self.tests * self.scope.in_program)

    def same_test(self):
        test = self["test"]
        return self.pick(test, test, f"not (not ({test}))", f"bool({test})")

    def leave(self):
        return self.nested(self.scope.exits)

    def aside(self):
        """What stands between two branches that belong together."""
        return self.pick("", f"{self.own()} = {self.value()}")

    def block(self):
        kinds = [grammar.ACTIONS] * 3 + [grammar.COMPOUNDS] * (self.scope.depth < MAX_DEPTH)
        return "\n".join(self.nested(self.pick(*kinds)) for _ in range(self.pick(1, 1, 2)))

    def compound(self):
        return self.nested(self.pick(grammar.COMPOUNDS, grammar.COMPOUNDS, ["{block}"]))

    def declaration(self):
        return self.nested([one for one in grammar.DECLARATIONS if "def " not in one])

    def declarations(self):
        return "\n".join(self.nested(grammar.DECLARATIONS) for _ in range(self.pick(0, 1, 2, 2, 3)))

    def readings(self):
        pairs = [pair for pair in self.scope.names if pair[0] in grammar.READINGS]
        return "\n".join(self.nested(grammar.READINGS[kind], name=name) for kind, name in pairs)
