"""Makes up a generic function or layer that fits some of a program's values, and a call of it.

It is `@dt.checked`, so a call that does not fit its signature fails when it is run.
"""

import itertools
import operator

VARIABLES = ("B", "S", "D", "H")
OPERATORS = {"Add": ("+", operator.add), "Mul": ("*", operator.mul)}


def call(pieces, *, as_layer):
    rng, writer = pieces.rng, pieces.writer
    sizes = [pieces.size() for _ in range(rng.randint(as_layer, 2))]
    tensors = [pieces.subject, *[pieces.other()] * rng.randint(0, 1)]
    known = _Variables(rng)
    holder = "self." * as_layer
    size_types = [
        f"n{i}: Size[{known.spell(pieces.profile(size), f'{holder}n{i}')}]"
        for i, size in enumerate(sizes)
    ]
    own = list(known.names.values())
    types, variadic = [], ""
    for i, name in enumerate(tensors):
        dims = writer.tensors[name]
        run = not writer.has_one_rank(name) or (i == 0 and rng.random() < 0.3)
        dims = dims[-2:] if run else dims
        spelled = [known.spell(dim, f"x{i}.shape[{at - len(dims)}]") for at, dim in enumerate(dims)]
        if run and i == 0:
            variadic = f"*x0.shape[:{-len(dims) or ''}], "
        first = [["*Bs", "*tuple[Dyn, ...]"][i]] * run
        types.append(f"x{i}: Tensor[{', '.join(first + spelled) or '()'}]")
    dims = [known.result() for _ in range(rng.randint(1, 2))]
    result = f"Tensor[{', '.join(['*Bs'] * bool(variadic) + [text for text, _ in dims])}]"
    body = f"return dt.zeros(({variadic}{''.join(size + ', ' for _, size in dims)}))"
    if pieces.slip:
        victims = rng.choice([tensors, sizes or tensors])
        victims[-1] = pieces.other() if victims is tensors else pieces.size()
    if not as_layer:
        name = writer.fresh(f"f{writer.seed}_")
        order = rng.sample(
            list(zip(size_types + types, sizes + tensors, strict=True)), k=len(sizes + types)
        )
        declared = ", ".join(declaration for declaration, _ in order)
        pieces.helpers += f"@dt.checked\ndef {name}({declared}) -> {result}:\n    {body}\n"
        named = rng.random() < 0.3
        given = [f"{d.partition(':')[0]}={value}" if named else value for d, value in order]
        return f"{name}({', '.join(given[:: -1 if named else 1])})"
    name = writer.fresh(f"Layer{writer.seed}_")
    stores = "".join(f"        self.n{i} = n{i}\n" for i in range(len(sizes)))
    pieces.helpers += (
        f"@dt.checked\nclass {name}(nn.Module, Generic[{', '.join(own)}]):\n"
        f"    def __init__(self, {', '.join(size_types)}) -> None:\n{stores}"
        f"    def __call__(self, {', '.join(types)}) -> {result}:\n        {body}\n"
    )
    return f"{name}({', '.join(sizes)})({', '.join(tensors)})"


class _Variables:
    """The TypeVars of a signature by profile, and where its body reads each one's size."""

    def __init__(self, rng):
        self.rng, self.names, self.sources = rng, {}, {}

    def spell(self, profile, source):
        if profile in self.names:
            return self.names[profile]
        for (a, left), (b, right) in itertools.product(self.names.items(), repeat=2):
            for alias, (_, apply) in OPERATORS.items():
                if tuple(map(apply, a, b)) == profile:
                    return f"{alias}[{left}, {right}]"
        if self.names and len(set(profile)) == 1 and self.rng.random() < 0.5:
            return f"Const[{profile[0]}]"
        if len(self.names) == len(VARIABLES):
            return "Dyn"
        # Often the new variable is only a part of the size, and has to be solved for.
        forms = [("{}", profile, source)] * 3
        for dims, other in [((2,) * len(profile), "Const[2]"), *self.names.items()]:
            size, pairs = self.sources.get(other, "2"), list(zip(profile, dims, strict=True))
            if all(d and n % d == 0 for n, d in pairs):
                part = tuple(n // d for n, d in pairs)
                forms.append((f"Mul[{other}, {{}}]", part, f"({source} // {size})"))
            if all(n > d for n, d in pairs):
                part = tuple(n - d for n, d in pairs)
                forms.append((f"Add[{{}}, {other}]", part, f"({source} - {size})"))
        form, part, size = self.rng.choice([f for f in forms if f[1] not in self.names])
        name = self.names[part] = VARIABLES[len(self.names)]
        self.sources[name] = size
        return form.format(name)

    def result(self):
        """A dim of the result, and the body's expression for it."""
        options = [*self.sources.items(), ("Const[3]", "3")]
        (a, left), (b, right) = self.rng.choices(options, k=2)
        computed = [
            (f"{alias}[{a}, {b}]", f"{left} {s} {right}") for alias, (s, _) in OPERATORS.items()
        ]
        return self.rng.choice(
            [(a, left)] * 3 + computed + [(f"FloorDiv[{a}, Const[2]]", f"{left} // 2")]
        )
