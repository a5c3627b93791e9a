"""Fills in the fields of a template with the variables that a program has so far."""

import operator

from typing_tests.programs import signatures, templates
from typing_tests.programs.running import DIMS, FLAGS


class Pieces(dict):
    """The fields of one statement. Each is made by the method of its name, once.

    A size is known by its *profile*, the tuple of its values in the program's runs. With `slip`,
    a size that ought to fit is sometimes another one.
    """

    def __init__(self, writer, slip):
        self.writer, self.rng, self.slip = writer, writer.rng, slip
        self.subject = self.rng.choice(list(writer.tensors) + list(writer.tensors)[-3:])
        self.dims = writer.tensors[self.subject]
        self.ranked = writer.has_one_rank(self.subject)
        self.helpers = ""
        self.bounded = False  # whether a size is used as a slice's bound

    def __missing__(self, name):
        self[name] = getattr(self, name.rstrip("23"))()
        return self[name]

    @property
    def made(self):
        return [self[key] for key in ("new", "new2", "new3") if key in self]

    def fill(self, template):
        return (self.pick(*template) if isinstance(template, tuple) else template).format_map(self)

    def pick(self, *options):
        return self.rng.choice(options)

    def spell(self, profile):
        """An expression for a size."""
        if self.slip and self.rng.random() < 0.4:
            return self.size()
        options = self.writer.sizes.get(profile, [])
        return self.pick(*options, *[str(profile[0])] * (len(set(profile)) == 1))

    def like(self, dims):
        """A tensor of these dims."""
        have = [name for name, found in self.writer.tensors.items() if found == dims]
        if self.slip and self.rng.random() < 0.5:
            return self.other()
        if have and self.rng.random() < 0.7:
            return self.pick(*have)
        library = self.writer.dialect.words["xp"]
        return f"{library}.ones(({''.join(self.spell(dim) + ', ' for dim in dims)}))"

    def profile(self, expression):
        return self.writer.profile(expression)

    def x(self):
        return self.subject

    def new(self):
        return self.writer.fresh("v")

    def rest(self):
        return self.writer.fresh("rest")

    def other(self):
        return self.pick(*self.writer.tensors)

    def same(self):
        return self.like(self.dims)

    def y(self):
        """What broadcasts with `x`."""
        kept = self.dims[self.rng.randint(0, len(self.dims)) :]
        stretched = [self.pick(dim, dim, (1,) * len(dim)) for dim in kept]
        return self.pick(self.other(), self.same(), self.like(stretched))

    def beside(self):
        """What joins `x` along `axis`."""
        dims = list(self.dims)
        dims[int(self["axis"])] = self.pick(*self.writer.sizes)
        return self.like(dims)

    def ids(self):
        return self.pick(f"dt.zeros({self.size()}, dtype=dt.int64)", f"({self.other()} > 1) * 0")

    def axis(self):
        rank = len(self.dims) + self.slip
        return self.rng.randint(-rank, rank - 1 if self.ranked else 0)

    def axes(self):
        return self.pick(self["axis"], self["axis"], None, (self["axis"], self["axis2"]))

    def order(self):
        return ", ".join(map(str, self.rng.sample(range(len(self.dims)), len(self.dims))))

    def keep(self):
        return self.pick("", ", keepdims=True")

    def flag(self):
        return self.rng.randrange(FLAGS)

    def bit(self):
        return self.pick(0, 1)

    def small(self):
        return self.pick(1, 2, 2, 3)

    def offset(self):
        return self.pick(0, 0, 1, -1, 2)

    def scalar(self):
        return self.pick("2", "0.5", "True", self.size())

    def dtype(self):
        return self.pick("dt.float32", "dt.int32", "dt.bool", "np.int64", "np.float32", "int")

    def size(self):
        sizes = self.writer.sizes
        size, other = (self.pick(*sizes[self.pick(*sizes)]) for _ in range(2))
        computed = (f"({size} + {other})", f"(2 * {size})", f"({size} // 2)", f"({size} - 1)")
        return self.pick(*[size] * 8, *computed, "3", "(FOUR * 3 // 2)", f"dt.dyn({size})")

    def divisor(self):
        heads = self.writer.sizes.get(self.writer.spelled["H"], [])
        return self.pick("2", "2", "3", "FOUR", *heads[:4])

    def last(self):
        return self.spell(self.dims[-1])

    def rows(self):
        return self.spell(self.dims[-2])

    def along(self):
        return self.spell(self.dims[int(self["axis"])])

    def sizes(self):
        return ", ".join(map(self.spell, self.dims))

    def annotation(self):
        names = [name for name in DIMS if name.startswith(("Const", "Batch", "Seq"))]
        fitting = [
            [n for n in names if self.slip or self.writer.spelled[n] == d] for d in self.dims
        ]
        dims = [self.pick("Dyn", *options, *options) for options in fitting]
        return f"Tensor[{', '.join(dims if self.ranked else ['*tuple[Dyn, ...]', *dims]) or '()'}]"

    def regrouped(self):
        """The sizes of `x`, with neighbours merged or one axis split."""
        sizes = [self.spell(dim) for dim in self.dims]
        at, divisor = self.rng.randrange(len(sizes)), self.divisor()
        even = not any(map(operator.mod, self.dims[at], self.profile(divisor)))
        if not (even or self.slip) or self.rng.random() < 0.3:
            sizes[at : at + 2] = [" * ".join(sizes[at : at + 2])]
        else:
            sizes[at : at + 1] = self.rng.sample([divisor, f"{sizes[at]} // {divisor}"], 2)
        if self.pick(True, False):
            sizes[self.rng.randrange(len(sizes))] = "-1"
        if self.rng.random() < 0.2:
            sizes.insert(self.rng.randint(0, len(sizes)), "1")
        run = [f"*{self.subject}.shape[:-{len(self.dims)}]"] * (not self.ranked)
        return ", ".join(run + sizes)

    def bound(self, dim=None):
        """A size that lies within an axis, as the static types assume that a slice's bound does."""
        dim = dim or self.profile(f"{self.subject}.shape[{self['axis']}]")
        size = self.pick(self.size(), f"{self.spell(dim)} // 2")
        self.bounded = True
        inside = all(0 < n <= most for n, most in zip(self.profile(size), dim, strict=True))
        return size if inside else "1"

    def part(self):
        """A size that is less than the last axis. No template is filled in where there is none."""
        self.bounded = True
        smaller = [
            p for p in self.writer.sizes if min(p) > 0 and all(map(operator.lt, p, self.dims[-1]))
        ]
        return f"({self.pick(*self.writer.sizes[self.pick(*smaller)])})"

    def length(self):
        """A bound of either sign, in the axis or past it, made of the last axis's own size."""
        forms = (
            "@ - 2",
            "2 - @",
            "@ // 2 - 1",
            "@ // 2 + 2",
            "-@ // 2",
            "(@ - 3) // 2",
            "2 * @ - 5",
        )
        return f"({self.pick(*forms).replace('@', f'{self.subject}.shape[-1]')})"

    def trim(self):
        return self.pick("1:", ":-1", "1:", ":-1", "-1:", ":1", "::2", "1::2")

    def key(self):
        count = self.rng.randint(1, len(self.dims) + self.slip)
        trailing = not self.ranked or self.pick(True, False)
        dims = (self.dims[-count:] if trailing else self.dims[:count]) + self.dims[:1] * self.slip
        items = ["..."] * trailing + [self._index(dim) for dim in dims[:count]]
        if self.rng.random() < 0.2:
            items.insert(self.rng.randint(0, len(items)), "None")
        return ", ".join(items)

    def _index(self, dim):
        def literal():
            return self.pick("", "", self.rng.randint(-9, 9), self.offset())

        if self.rng.random() < 0.3:
            bound = self.bound(dim)
            forms = (":@", "@:", "-(@):", ":-(@)", "@ - 1", "1:@", "@ - 1 : @", ":@:2")
            return self.pick(*forms).replace("@", bound)
        stepped = f"{literal()}:{literal()}:{self.pick(2, 3, -1, -2)}"
        whole = self.rng.randint(-9, 9) if self.slip else self.pick(0, -1, 1)
        return str(
            self.pick(":", ":", whole, "1:", ":-1", "-1:", f"{literal()}:{literal()}", stepped)
        )

    def expression(self):
        family = self.pick(templates.ELEMENTWISE, templates.AXES, templates.JOINING)
        return self.fill(self.pick(*family))

    def step(self):
        """What a loop or a branch makes of `new`: the same shape, or not."""
        steps = ("@ + {same}", "dt.tanh(@)", "dt.concat([@, {x}], axis={axis})", "@[1:]", "@[None]")
        return self.fill(self.pick(*steps, "@.swapaxes(0, -1)").replace("@", "{new}"))

    def function(self):
        return signatures.call(self, as_layer=False)

    def layer(self):
        return signatures.call(self, as_layer=True)
