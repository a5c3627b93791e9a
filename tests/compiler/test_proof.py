"""A compiled function does what the function does, whatever Python state it reads or changes.

Each case is a program that defines `f(x)`, and perhaps `change()`. It is run twice, once compiled.
"""

import importlib.util
import sys
import textwrap
import threading

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import models, nn
from dimtensor.compiler.proof import watching

PRELUDE = """
import abc, argparse, array, collections, configparser, contextlib, contextvars, copy, dataclasses
import datetime, enum, functools, heapq, io, itertools, json, logging, math, operator, os, pathlib
import queue, random, threading, time, types, typing, weakref
import numpy as np
import dimtensor as dt
from dimtensor import nn
class Box:
    k = 1.0
box, log, n = Box(), [], 0
def change(): box.k = 2.0
"""

REPLAYED = {
    "global": "k = 1\nf = lambda x: x * k\ndef change(): global k; k = 2",
    "a global that comes to hide a builtin": """
        f = lambda x: x * abs(-1)
        def change(): global abs; abs = lambda k: 5""",
    "closure": """
        def make(k):
            def change(): nonlocal k; k = 2
            return (lambda x: x * k), change
        f, change = make(1)""",
    "namespaces compared": """
        box, usual = types.SimpleNamespace(k=1.0), types.SimpleNamespace(k=1.0)
        f = lambda x: x * (box == usual)""",
    "a namespace as text": """
        box = types.SimpleNamespace(k=1)
        f = lambda x: x * len(f"{box}")""",
    "instance over class": "f = lambda x: x * box.k",
    "class attribute": "f = lambda x: x * box.k\ndef change(): Box.k = 2",
    "class of a new instance": "f = lambda x: x * Box().k\ndef change(): Box.k = 2",
    "replaced __dict__": "f = lambda x: x * box.k\ndef change(): box.__dict__ = {'k': 3}",
    "replaced class": """
        class Other: k = 3
        f = lambda x: x * box.k
        def change(): box.__class__ = Other""",
    "patched method": """
        Box.get = lambda self: 1
        f = lambda x: x * box.get()
        def change(): Box.get = lambda self: 2""",
    "patched special method": """
        Box.__len__ = lambda self: 1
        f = lambda x: x * len(box)
        def change(): Box.__len__ = lambda self: 2""",
    "added special method": """
        f = lambda x: x if box else -x
        def change(): Box.__bool__ = lambda self: False""",
    "reloaded code": "f = lambda x: x\ndef change(): f.__code__ = (lambda x: -x).__code__",
    "default": "def f(x, s=[1]): return x * s[0]\ndef change(): f.__defaults__[0][0] = 2",
    "function attribute": "f = lambda x: x * f.k\nf.k = 1\ndef change(): f.k = 2",
    "slot": """
        class S: __slots__ = ('k',)
        box = S(); box.k = 1
        f = lambda x: x * box.k""",
    "empty slot": """
        class S: __slots__ = ('k',)
        box = S()
        f = lambda x: x * getattr(box, 'k', 1)""",
    "property": "Box.p = property(lambda self: self.k + 1)\nf = lambda x: x * box.p",
    "cached_property": """
        class C:
            @functools.cached_property
            def p(self): return box.k
        c = C(); c.p
        f = lambda x: x * c.p
        def change(): c.p = 4""",
    "__getattr__": """
        class Proxy:
            def __getattr__(self, name): return getattr(box, name)
        proxy = Proxy()
        f = lambda x: x * proxy.k""",
    "__getattribute__": """
        class Alias:
            def __getattribute__(self, name): return super().__getattribute__({'a': 'k'}[name])
        box = Alias(); box.k = 1
        f = lambda x: x * box.a""",
    "dict with attributes": """
        class Attributes(dict): __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__
        box = Attributes(k=1)
        f = lambda x: x * box.k""",
    "computed name": "i = 'k'\nf = lambda x: x * getattr(box, f'{i}'.lower())",
    "hasattr": "f = lambda x: x * hasattr(box, 'j')\ndef change(): box.j = 0",
    "vars": "f = lambda x: x * sum(vars(box).values())",
    "__dict__": "f = lambda x: x * box.__dict__.get('k', 7)",
    "__dict__ beside a file": """
        box.file, box.k = io.StringIO(), 1
        f = lambda x: x * box.__dict__['k'] * ('j' not in box.__dict__)""",
    "__dict__ as a whole": "def f(x): d = box.__dict__; return x * d.get('k', 7)",
    "attribute of a result": "get = lambda: box\nf = lambda x: x * get().k",
    "attribute of either": "other = Box()\nf = lambda x: x * (box if x.ndim else other).k",
    "comprehension": "boxes = [Box(), box]\nf = lambda x: x * sum([b.k for b in boxes])",
    "generator": "def ks(): yield box.k; yield 1\nf = lambda x: x * sum(k for k in ks())",
    "key function": """
        f = lambda x: x * len(min([[0, box], [Box()]], key=lambda b: -b[-1].k * 2 + len(b)))""",
    "match": """
        def f(x):
            match box:
                case Box(k=1): return x
            return -x""",
    "super": """
        class A(nn.Module):
            def __call__(self, x): return x * self.k
        class B(A):
            def __call__(self, x): return super().__call__(x) + 1
        f = box = B(); box.k = 1""",
    "recursion": """
        def g(depth): return (g(depth - 1) if depth else 0) + box.k
        f = nn.Sequential(nn.Sequential(nn.ReLU(), lambda x: x * g(2)), nn.ReLU())""",
    "a long function": """
        exec('f = lambda x: x * (' + ''.join(f'{i}.5 * n + ' for i in range(300)) + 'box.k)')""",
    "partial": "f = functools.partial(lambda b, x: x * b.k, box)",
    "decorated": "f = dt.checked(lambda x: x * box.k)",
    "in the guise of an op": """
        f = dt.custom_op(x=lambda g: g)(functools.wraps(dt.exp)(lambda x: x * box.k))""",
    "custom op": "f = dt.custom_op(x=lambda g: g)(lambda x: x * box.k)",
    "compiled inside": "g = dt.compile(lambda x: x * box.k)\nf = lambda x: g(x) + 1",
    "weak reference": "r = weakref.ref(box)\nf = lambda x: x * r().k",
    "namespace": "box = argparse.Namespace(k=1)\nf = lambda x: x * box.k",
    "thread-local": "box = threading.local(); box.k = 1\nf = lambda x: x * box.k",
    "context variable": """
        v = contextvars.ContextVar('v', default=1)
        f = lambda x: x * v.get()
        def change(): v.set(2)""",
    "environment": """
        os.environ.pop('DIMTENSOR_TEST_K', None)
        f = lambda x: x * float(os.getenv('DIMTENSOR_TEST_K', '1')) + nn.dropout(x, 1.0)
        def change(): os.environ['DIMTENSOR_TEST_K'] = '2'""",
    "ChainMap": """
        d = collections.ChainMap({}, collections.UserDict(k=1))
        f = lambda x: x * d['k']
        def change(): d['k'] = 2""",
    "unpacked mapping": """
        d = collections.UserDict()
        f = lambda x: x * (lambda k=1: k)(**d)
        def change(): d['k'] = 2""",
    "a sequence that NumPy reads": """
        items = collections.UserList([1.0])
        f = lambda x: x * float(np.sum(items))
        def change(): items.append(2.0)""",
    "order of a dict": """
        d = collections.OrderedDict(a=1, b=2)
        f = lambda x: x * next(iter(d.values()))
        def change(): d.move_to_end('a')""",
    "set": "s = {1}\nf = lambda x: x * (2 in s)\ndef change(): s.add(2)",
    "bound method": "d = {}\nget = d.get\nf = lambda x: x * get(0, 1)\ndef change(): d[0] = 2",
    "enum": """
        Mode = enum.Enum('Mode', 'A B'); box.k = Mode.A
        f = lambda x: x * box.k.value * (box.k is Mode.A)
        def change(): box.k = Mode.B""",
    "records": """
        P = collections.namedtuple('P', 'b')
        @dataclasses.dataclass(frozen=True)
        class Q: p: P
        f = lambda x: x * Q(P(box)).p.b.k""",
    "abstract class": """
        class A(abc.ABC): k = 1
        box = A()
        f = lambda x: x * box.k * isinstance(box, A)""",
    "ndarray": "a = np.ones(20_000)\nf = lambda x: x * float(a.mean())\ndef change(): a[7] = 9e4",
    "finfo": "f = lambda x: x * box.k * np.finfo(np.float32).eps",
    "local import": """
        def f(x):
            from math import sqrt
            import numpy.linalg
            return x * sqrt(box.k)""",
    "shape of a weight": """
        box.w = dt.ones(2)
        f = lambda x: x * box.w.shape[0]
        def change(): box.w = dt.ones(3)""",
    "parameters": """
        m = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
        f = lambda x: x * len(m.parameters(trainable=True))
        def change(): m[0].freeze()""",
    "NumPy beside dt.random": """
        f = lambda x: x * np.sqrt(box.k) + dt.random.normal(0.0, 0.0, x.shape)""",
    "its own containers": """
        kept = [1]
        def f(x):
            parts, rows, seen = [], [[], []], {}
            for i in range(2):
                rows[i].append(x * kept[0])
                parts += rows[i]
                seen[i] = x
            y = dt.zeros_like(x)
            y += parts[0] if box.k > 1 else -parts[1]
            y[0] += len(seen)
            return y""",
    "tensors updated in place": """
        box.t, ts = dt.zeros(2), [dt.zeros(2)]
        def f(x):
            box.t += x
            ts[0] -= box.t * box.k
            return ts[0] * 1""",
    "an unused logger": """
        box.logger, box.verbose = logging.getLogger('t'), False
        def f(x):
            if box.verbose: box.logger.info(time.time())
            return x * box.k""",
}

AS_WRITTEN = {
    "global counter": "def f(x): global n; n += 1; return x * n",
    "closure counter": """
        def make(n):
            def f(x): nonlocal n; n += 1; return x * n
            return f
        f = make(0)""",
    "attribute counter": "def f(x): box.k += 1; return x * box.k",
    "class counter": "def f(x): type(box).k += 1; return x * box.k",
    "counter in a result": "get = lambda: box\ndef f(x): get().k += 1; return x * box.k",
    "setattr": "def f(x): setattr(box, 'k', box.k + 1); return x * box.k",
    "counter in __dict__": "box.k = 1\ndef f(x): box.__dict__['k'] += 1; return x * box.k",
    "item counter": "d = {'a': [0]}\ndef f(x): d['a'][0] += 1; return x * d['a'][0]",
    "Counter": "c = collections.Counter()\ndef f(x): c.update('a'); return x * c['a']",
    "ndarray counter": "a = np.zeros(1)\ndef f(x): np.add(a, 1, out=a); return x * a[0]",
    "log": "def f(x): log.append(x.shape); return x",
    "log by +=": "def f(x): mine = log; mine += [1]; return x",
    "log by its method": "add = log.append\ndef f(x): add(1); return x",
    "log by its class": "def f(x): list.append(log, 1); return x",
    "log of a result": "get = lambda: log\ndef f(x): get().append(1); return x",
    "heap": "def f(x): heapq.heappush(log, 1); return x",
    "stored tensor": "box.t = 0\ndef f(x): box.t = box.t + x; return box.t",
    "print": "def f(x): print('sum', x.sum()); return x",
    "text of a tensor": "f = lambda x: x * len(str(x))",
    "text of a weight": "w = dt.ones(2)\nf = lambda x: x * len(repr(w))\ndef change(): w[0] = 1e3",
    "finally": """
        def f(x):
            try: return x * next(c)
            finally: log.append(1)
        c = itertools.count()""",
    "bare except": """
        def f(x):
            try: return x * next(c)
            except KeyError: pass
            except: log.append(1)
        c = itertools.count()""",
    "iterator": "items = iter(range(99))\nf = lambda x: x * next(items)",
    "loop over a generator": """
        items = (i for i in range(99))
        def f(x):
            for i in items: return x * i""",
    "queue": "q = queue.SimpleQueue(); [q.put(i) for i in range(99)]\nf = lambda x: x * q.get()",
    "random": "random.seed(0)\nf = lambda x: x * random.random()",
    "random by import": "random.seed(0)\ndef f(x):\n import random as r\n return x * r.gauss()",
    "np.random": "np.random.seed(0)\nf = lambda x: x * np.random.rand()",
    "NumPy generator": "rng = np.random.default_rng(0)\nf = lambda x: x * rng.normal()",
    "new stream": "f = lambda x: dt.random.default_rng(0).normal(x)",
    "seed": "def f(x): dt.random.seed(0); return dt.random.normal(x)",
    "clock": "start = time.time()\nf = lambda x: x * (time.time() >= start)",
    "date": "f = lambda x: x * (datetime.datetime.now().year > 0)",
    "file": """
        path.write_text('1')
        f = lambda x: x * float(path.read_text())
        def change(): path.write_text('2')""",
    "loadtxt": """
        path.write_text('1 2')
        f = lambda x: x * dt.loadtxt(path) + np.loadtxt(path)[0]
        def change(): path.write_text('2 3')""",
    "size of a file": """
        path.write_text('1 2'); name = str(path)
        f = lambda x: x * dt.loadtxt(name).size
        def change(): path.write_text('2 3 4')""",
    "C object": "a = array.array('d', [1])\nf = lambda x: x * a[0]\ndef change(): a[0] = 2",
    "large list": "a = [1] * 20_000\nf = lambda x: x * a[5]\ndef change(): a[5] = 2",
    "large ndarray": "a = np.ones(1 << 18)\nf = lambda x: x * a[5]\ndef change(): a[5] = 2",
    "memo": "get = functools.cache(Box)\nbox = get()\nf = lambda x: x * get().k",
    "attrgetter": "get = operator.attrgetter('k')\nf = lambda x: x * get(box)",
    "getattr passed on": "f = lambda x: x * sum(map(getattr, [box], ['k']))",
    "format": "f = lambda x: x * float('{0.k}'.format(box))",
    "globals": "f = lambda x: x * globals()['box'].k",
    "eval": "f = lambda x: x * eval('box.k')",
    "called by NumPy": "Box.sum = lambda self, **_: self.k\nf = lambda x: x * np.sum(box)",
    "exact type": "f = lambda x: x * (type(x) is dt.Tensor) * (type(x.shape[0]) is int)",
    "caught TraceError": """
        def f(x):
            try: return x * x.sum().item()
            except Exception: return x""",
    "errstate": """
        def f(x):
            try:
                with np.errstate(divide='raise'): return x / 0
            except FloatingPointError: return x""",
    "refilled buffer": """
        def f(x):
            a = np.zeros(2, np.float32)
            y = x + a
            a += 1
            return y * a""",
    "ndarray written by an op": """
        def f(x):
            a = np.zeros(2, np.float32)
            y = dt.asarray(a)
            y += x
            return x * a.sum()""",
    "error after a write": """
        w = dt.zeros(2)
        def f(x):
            w[0] += 1
            try: return x[x.astype(dt.int64)]
            except IndexError: return w * 1""",
}

EITHER = {
    "ConfigParser": """
        ini = configparser.ConfigParser(); ini['m'] = {'k': '1'}
        f = lambda x: x * ini.getfloat('m', 'k')
        def change(): ini.set('m', 'k', '2')""",
    "defaultdict": """
        d = collections.defaultdict(lambda: len(d))
        f = lambda x: x * d[len(d)]""",
    "deepcopy": "f = lambda x: x * copy.deepcopy(box).k",
    "copy": "f = lambda x: x * copy.copy(box).k",
    "asdict": """
        @dataclasses.dataclass
        class C: k: float = 1
        box = C()
        f = lambda x: x * dataclasses.asdict(box)['k'] * dataclasses.replace(box).k""",
    "json": "d = {'k': 1}\nf = lambda x: x * len(json.dumps(d))\ndef change(): d['k'] = 100",
    "error that depends on data": """
        def f(x):
            try: return x[x.astype(dt.int64)]
            except IndexError: return -x""",
    "error after a side effect": """
        def g(x): log.append(1); return x @ dt.ones(3)
        def f(x):
            try: return g(x)
            except dt.ShapeError: return x""",
}


def history(source, wrap, path, capsys):
    names = {"__name__": "program", "path": path}
    exec(PRELUDE + textwrap.dedent(source), names)
    function, results = wrap(names["f"]), []
    for call in range(6):
        if call == 3:
            names["change"]()
        results.append(function(dt.asarray([1.0, call])).tolist())
    return (results, names["log"], names["n"], capsys.readouterr().out), function


@pytest.mark.parametrize("name", [*REPLAYED, *AS_WRITTEN, *EITHER])
def test_it_does_what_the_function_does(name, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("DIMTENSOR_TEST_K", "")
    monkeypatch.setitem(sys.modules, "program", sys.modules[__name__])
    source, path = (REPLAYED | AS_WRITTEN | EITHER)[name], tmp_path / "k"
    wanted, _ = history(source, lambda f: f, path, capsys)
    found, compiled = history(source, dt.compile, path, capsys)
    assert found == wanted
    listing = compiled.graph(dt.asarray([1.0, 0.0]))
    if name in REPLAYED:
        assert "return" in listing and len(compiled._entries) == 2, listing
    elif name in AS_WRITTEN:
        assert listing.startswith("not compiled") and "followed:" not in listing


def test_a_new_generator_gives_new_numbers():
    compiled = dt.compile(lambda x: x + np.random.default_rng().normal())
    assert len({compiled(dt.zeros(())).item() for _ in range(4)}) == 4
    assert f"default_rng ({__file__}:" in compiled.graph(dt.zeros(()))


def test_an_argument_that_is_also_captured():
    weight = dt.ones(2)
    compiled = dt.compile(lambda x: x * (x is weight))
    assert [compiled(x).sum().item() for x in (weight, dt.ones(2), weight)] == [2, 0, 2]


def test_an_error_comes_after_the_writes_before_it():
    def function(x):
        x += 1
        raise ValueError("late")

    x = dt.zeros(())
    with pytest.raises(ValueError, match="late"):
        dt.compile(function)(x)
    assert x.item() == 1


def test_a_module_that_fills_a_memo_is_replayed_from_then_on():
    class Lazy(nn.Module):
        ramp = None

        def __call__(self, x):
            if self.ramp is None:
                self.ramp = dt.arange(3.0)
            return x + self.ramp

    compiled = dt.compile(Lazy())
    assert [compiled(dt.ones(3)).tolist() for _ in range(3)] == [[1, 2, 3]] * 3
    assert len(compiled._entries) == 1


def test_a_setting_that_changes_in_each_call_is_seldom_traced():
    compiled = dt.compile(lambda x: x * step)
    for step in range(200):
        assert compiled(dt.ones(())).item() == step
    assert len(compiled._entries) < 20


def test_each_thread_reads_its_own_setting():
    local, results = threading.local(), []
    compiled = dt.compile(lambda x: x * local.k)

    def work(k):
        local.k = k
        results.append((k, [compiled(dt.ones(())).item() for _ in range(3)]))

    threads = [threading.Thread(target=work, args=(k,)) for k in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert sorted(results) == [(k, [k] * 3) for k in range(4)]


def test_threads_that_run_the_same_code_meanwhile():
    log, layer = [], nn.Linear(2, 2)

    def function(x):
        for _ in range(20):
            x = layer(x)
        log.append(x.shape)

    def work(compiled):
        for _ in range(10):
            compiled(dt.ones(2))

    threads = [threading.Thread(target=work, args=(dt.compile(function),)) for _ in range(3)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    finally:
        sys.setswitchinterval(interval)
    assert log == [(2,)] * 30


def test_a_debugger_gets_its_hook_back():
    def hook(*_):
        return None

    earlier = sys.gettrace()
    sys.settrace(hook)
    try:
        dt.compile(lambda x: x + 1)(dt.ones(1))
        dt.compile(lambda x: x + np.random.rand())(dt.ones(1))
        assert sys.gettrace() is hook
    finally:
        sys.settrace(earlier)


SIZES = {
    "vocab_size": 11,
    "hidden_size": 8,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "max_position_embeddings": 16,
    "intermediate_size": 12,
}


def test_decoding_with_a_cache():
    layer, x = nn.MultiheadAttention(8, 2), dt.random.normal(0.0, 1.0, (1, 4, 8))
    compiled, cache = dt.compile(layer), nn.KVCache()
    steps = [compiled(x[:, i : i + 1], cache=cache, causal=True) for i in range(4)]
    np.testing.assert_allclose(dt.concat(steps, axis=1), layer(x, causal=True), atol=1e-5)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: models.GPT2(models.GPT2Config(**SIZES)), None),
        (lambda: models.Llama(models.LlamaConfig(**SIZES)), None),
        (lambda: models.Bert(models.BertConfig(**SIZES)), None),
        (lambda: nn.TransformerEncoderLayer(8, 2, 12), (2, 3, 8)),
        (lambda: nn.Residual(nn.RMSNorm(8), nn.SwiGLU(8, 4), nn.Bias1d(8), nn.PReLU()), (2, 3, 8)),
        (
            lambda: nn.Sequential(
                nn.Conv2d(2, 4, 3),
                nn.BatchNorm2d(4),
                nn.GroupNorm(2, 4),
                nn.MaxPool2d(2),
                nn.Dropout2d(),
                nn.Flatten(),
            ),
            (2, 2, 6, 6),
        ),
    ],
)
def test_the_bundled_layers_and_models_are_replayed(make, shape, training):
    model = make().train(training)
    x = dt.ones((2, 3), dtype=dt.int64) if shape is None else dt.ones(shape)
    compiled = dt.compile(model)
    for _ in range(2):
        assert "return" in compiled.graph(x)
        model(x)
    assert len(compiled._entries) == 1


def test_a_stored_view_of_a_weight_is_replayed_and_follows_it():
    class Tied(nn.Module):
        def __init__(self):
            self.weight = nn.parameter(dt.ones((2, 3)))
            self.head = self.weight.T

        def __call__(self, x):
            return x @ self.head * self.head.shape[1]

    model, x = Tied(), dt.ones(3)
    compiled = dt.compile(model)
    for value in (1.0, 2.0):
        nn.load(model, {"weight": dt.full((2, 3), value)})
        assert compiled(x).tolist() == [6 * value] * 2
        with dt.Tape() as tape:
            loss = compiled(x).sum()
            assert "return" in compiled.graph(x)
        assert tape.gradients(loss)[model.weight].tolist() == [[2] * 3] * 2
    assert len(compiled._entries) == 2


def test_each_module_that_has_a_role_exists():
    assert all(map(importlib.util.find_spec, watching._ROLES))
