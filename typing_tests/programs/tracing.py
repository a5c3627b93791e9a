"""Runs lines of a program, and notes what each assignment, return and test gives."""

import ast
import itertools
import math
import re
import sys
import traceback

from dimtensor import ShapeError

NAME = "_trace"
FILE = "<program>"
MAX_STEPS = 300
MAX_ELEMENTS = 2000
MAX_INT = 200

# Each statement of a program has a line to itself. `@` is that line's number.
_REWRITES = [
    (re.compile(pattern), rewrite)
    for pattern, rewrite in [
        (r"( *while )(.*):", "{0}_trace.step({1}):"),
        (r"( *for .*? in )(.*):", "{0}_trace.items({1}):"),
        (r"( *return )(.*)", "{0}_trace.shown(@, ({1}))"),
        (r"( *\w+ = )(\[.* for .*\])", "{0}_trace.shown(@, _trace.filled({1}))"),
        (r"( *[\w.,* ]+ = )(.*)", "{0}_trace.shown(@, ({1}))"),
        (r"( *)([\w.]+)( \S+= .*)", "{0}_trace.shown(0, {1}); {1}{2}; _trace.shown(@, {1})"),
        (r"( *\S+\] = | *\S+\.append)(.*)", "{0}(_trace.step({1}))"),
    ]
]


class OutOfBounds(BaseException):
    """A run is too long or too large, or has an empty axis, list or loop, which is assumed away."""


def compiled(lines, *, suspect=None):
    """The code of some lines, which reports to the `Trace` in its global `NAME`.

    With the number of a `suspect` line, it reports its branches too. One of them is whether the
    function that has this line is called.
    """
    traced = []
    for number, line in enumerate(lines, 1):
        line = line.partition("  # ")[0]
        for pattern, rewrite in _REWRITES:
            if match := pattern.fullmatch(line):
                line = rewrite.replace("@", str(number)).format(*match.groups())
                break
        traced.append(line)
    source = "\n".join(traced)
    if not (suspect or "finally" in source):
        return compile(source, FILE, "exec")
    tree = _with_tests(ast.parse(source), suspect) if suspect else ast.parse(source)
    return compile(_with_unwinding(tree), FILE, "exec")


def _with_unwinding(tree):
    """Have each `finally` block say when an exception reaches it, which is assumed away."""
    for node in [*ast.walk(tree)]:
        if isinstance(node, ast.Try) and node.finalbody:
            (watcher,) = ast.parse(f"try: 0\nexcept: {NAME}.is_unwound = True; raise").body
            inner = ast.copy_location(ast.Try(node.body, node.handlers, node.orelse, []), node)
            node.body = [inner] if node.handlers else node.body
            node.handlers, node.orelse = watcher.handlers, []
    return tree


def _with_tests(tree, suspect):
    for place, node in enumerate([*ast.walk(tree)]):
        if isinstance(node, ast.If | ast.IfExp | ast.While):
            call = ast.parse(f"{NAME}.test({place})", mode="eval").body
            call.args.append(node.test)
            node.test = call
        elif isinstance(node, ast.Try) and node.handlers:
            for block, fails in ((node.orelse, False), (node.handlers[0].body, True)):
                block[:0] = ast.parse(f"{NAME}.test({place}, {fails})").body
            node.handlers[0].body[:0] = ast.parse(f"{NAME}.note_failure()").body
        elif isinstance(node, ast.Match):
            for case, other in itertools.product(node.cases, repeat=2):
                taken = f"{NAME}.test({place, other.pattern.lineno}, {case is other})"
                case.body[:0] = ast.parse(taken).body
        elif isinstance(node, ast.FunctionDef) and node.lineno <= suspect <= node.end_lineno:
            for block, is_called in ((tree.body, False), (node.body, True)):
                block[:0] = ast.parse(f"{NAME}.test({place}, {is_called})").body
    return tree


def is_about_shapes(error):
    kinds = ShapeError | ValueError | RuntimeError | IndexError
    return isinstance(error, kinds) and not re.search(r"list|empty|at least one|dtype", str(error))


def _snapshot(frame):
    """The variables as they are now, as a list may grow later."""
    return {name: [*x] if type(x) is list else x for name, x in frame.f_locals.items()}


class Trace:
    """One run. `scopes` has the local variables as they were at each of the `values`."""

    def __init__(self, max_elements=MAX_ELEMENTS):
        self.max_elements = max_elements
        self.values = set()  # a line's number, a shape or else None, and the exception under way
        self.tests = set()  # a test's number, and whether it held
        self.failed = set()  # the lines that were running when an exception was raised
        self.scopes, self.steps, self.error = [], 0, None
        self.is_unwound = False  # an exception has reached a `finally`, so no more values count

    def call(self, function, *arguments):
        """What a function returns, or None. A program that refuses its input has not failed."""
        try:
            return function(*arguments)
        except NotImplementedError:
            pass
        except (Exception, OutOfBounds) as error:
            self.note_failure()
            self.error = error.with_traceback(None)
        return None

    def note_failure(self):
        frames = traceback.walk_tb(sys.exception().__traceback__)
        self.failed |= {line for frame, line in frames if frame.f_code.co_filename == FILE}

    def step(self, value):
        self.steps += 1
        size = math.prod(getattr(value, "shape", ()))
        is_large = type(value) is int and value > MAX_INT
        if self.steps > MAX_STEPS or is_large or not 0 < size < self.max_elements:
            self.steps = MAX_STEPS  # a `finally` block cannot go on
            raise OutOfBounds
        return value

    def shown(self, line, value):
        shape = getattr(self.step(value), "shape", None)
        frame = sys._getframe(1)
        self.scopes.append(scope := _snapshot(frame))
        # A method is shown as it is for an object of its own class, and not of a subclass.
        owner = f"{type(scope['self']).__name__}." if "self" in scope else ""
        if owner in frame.f_code.co_qualname and not self.is_unwound:
            self.values.add((line, None if shape is None else tuple(shape), sys.exception()))
        return value

    def filled(self, items):
        if not items:
            raise OutOfBounds
        return items

    def test(self, place, value):
        self.tests.add((place, holds := bool(value)))
        return holds

    def items(self, sequence):
        steps = self.steps
        for item in sequence:
            yield self.step(item)
            self.scopes.append(_snapshot(sys._getframe(1)))
        if self.steps == steps:
            raise OutOfBounds
