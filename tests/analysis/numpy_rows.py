"""A row for each entry of NumPy's table. `oracle` explains the blanks."""

from tests.analysis.oracle import each

DTYPE = (
    "{None|int|float|bool|np.float32|np.uint8|np.complex64|'f8'|'<i4'|'int32'|np.dtype('?')|object}"
)
SHAPE = "{$*s|$a|[$a, $b]|($a,)}"
KEEP = "{|, $axes|, axis=$axis|, axis=$axes, keepdims=$flag|, keepdims=True}"
ENTRY = (
    "{$int|0|-1|:|:|1:|:-1|::2|::-1|:2|None|...|[0, 1]|[[0], [0]]|[]|(0, 0)|True|<i>|<i: ~s>|<i:>"
    "|<b: a>|<b: a b>|[True, False]}"
)

UNARY = each("""
    negative positive sign abs absolute square reciprocal conj conjugate floor ceil trunc fix
    isnan isinf isfinite isposinf isneginf signbit logical_not sqrt cbrt exp exp2 expm1 log log2
    log10 log1p sin cos tan arcsin arccos arctan asin acos atan sinh cosh tanh arcsinh arccosh
    arctanh asinh acosh atanh deg2rad rad2deg degrees radians rint fabs spacing sinc i0 invert
    bitwise_not real imag angle isreal iscomplex real_if_close nan_to_num round around modf frexp
    copy emath.sqrt emath.log emath.log2 emath.log10
""")
BINARY = each("""
    add subtract multiply maximum minimum fmax fmin bitwise_and bitwise_or bitwise_xor gcd lcm
    floor_divide mod remainder fmod power pow left_shift right_shift divide true_divide
    float_power arctan2 atan2 hypot copysign nextafter logaddexp logaddexp2 heaviside ldexp equal
    not_equal less less_equal greater greater_equal logical_and logical_or logical_xor
""")
REDUCTION = each("""
    sum prod mean max min amax amin ptp argmax argmin any all std var nansum nanprod nanmean
    nanmax nanmin nanargmax nanargmin nanstd nanvar count_nonzero median nanmedian average
""")
OPERATOR = each("+ - * / // % ** & ^ << >>")

CREATION = [
    "np.{array|asarray|asanyarray|asarray_chkfinite|require|ascontiguousarray|asfortranarray}"
    f"({{<fib>|[<f: *s>, <f: *s>]|[1, 2]|[[1.0], [2]]|3|[]|[$a, $b]|range($a)}}, {DTYPE})",
    "np.array(<f>, ndmin={0|1|3}, copy=True)",
    "?np.array({[[1], [2, 3]], object|[(1, 2), (3, 4)], 'i4,i4'"
    "|[(1, 2)], [('a', int), ('b', int)]})",
    "?np.array([<f: a>, <f>], {object|'O'})",
    "?np.zeros($a, {(float, 3)|'3f4'|np.dtype([('a', int)])|np.dtype((int, (2,)))})",
    "<f> * {np.finfo(float).eps|np.finfo(<f>.dtype).max|np.iinfo(int).bits}",
    "np.{float64|int32|bool_}({<f>|2.5|$a})",
    f"np.{{zeros|ones|empty}}({SHAPE}, {DTYPE})",
    f"np.full({SHAPE}, {{0|1.5|True|None|'a'|<f: ~s>|[1, 2]}}, {{None|int|object}})",
    f"np.{{zeros|ones|empty}}_like(<fib>, {DTYPE}{{||, shape={SHAPE}}})",
    f"np.full_like(<fi: *s>, {{0|<f: ~s>}}{{||, dtype=bool|, shape={SHAPE}}})",
    f"<fi>.{{copy()|byteswap()|__copy__()|__deepcopy__(None)|view()|astype({DTYPE})|conj()"
    f"|conjugate()}}",
    "?<f>.view({np.uint8|np.int32|np.matrix})",
    "np.astype(<f>, np.int32)",
    "<fi: {|1|1 1|a}>.item()",
    "<fc>.{size|itemsize|nbytes|real|imag|T|mT}",
    "np.{size|ndim|shape}({<f>|[1, 2]|3})",
    "np.size(<f>, $axis)",
    "np.{eye|tri}($a{|, $b|, $b, $int|, k=1|, dtype=int})",
    "np.identity($a{|, bool})",
    "np.arange({$a|$a, $b|1, $a|$int, $int, $int|0, $a, 2|1.0, $a|0, $a, 2.0|2.5"
    "|0, 1, 0.25|$a, dtype=float|stop=$a"
    "|<f:>})",
    "np.{linspace|geomspace|logspace}({1|<f: ~s>}, {2.0|<f: *s>}{|, $a|, num=$a, axis=$axis})",
    "np.linspace(0, 1, $a, retstep=$flag, dtype={None|int})",
    "np.logspace(0, 1, $a, base={2|<f>})",
    "np.{fromiter(range(3), int)|frombuffer(b'abcd', np.uint8)|fromfile(np.__file__, 'u1', 4)}",
    "np.{hanning($a)|hamming($a)|blackman($a)|bartlett($int)|kaiser($a, 2.0)}",
    "np.{diag|diagflat|tril|triu}({<f>|<i: a>|<f: a b>}{|, $int})",
    "np.vander(<fi: a>{|, $b})",
    "np.meshgrid(<f: a>{|, <i: b>|, <f>, [1, 2]}{|, indexing='ij'}{|, sparse=$flag})",
    "np.indices($*s)",
    "np.apply_along_axis({np.sum|np.sort|np.diff|lambda v: np.outer(v, v)}, {0|1|-1}, <f: a b c>)",
    "np.{mgrid|ogrid}[{:$a|0:$a, 1:4|0:1:5j, :$b|0:1:0.25|-1:$a:2, :2}]",
]

ELEMENTWISE = [
    f"np.{UNARY}(<ffibc>)",
    "np.{exp|abs|isnan}(<f: ~s>, {out=<f: *s>|<f: *s>|out=(<f: *s>,)|dtype=None|where=<b: ~s>})",
    f"np.{BINARY}(<fib: ~s>, {{<fib: ~s>|<i: *s>|2|[1, 2]}})",
    "np.{add|less}(<f: ~s>, <f: ~s>, {out=<f: *s>|<f: *s>|out=None, where=<b: *s>|dtype=None})",
    f"np.{BINARY}.outer(<fi>, <fib>)",
    f"np.{BINARY}.reduce(<fib>{KEEP})",
    f"np.{BINARY}.accumulate(<fib>{{|, $axis}})",
    f"np.{BINARY}.reduceat(<fib>, <i: a>{{|, $axis}})",
    f"<fib: ~s> {OPERATOR} {{<fib: ~s>|<i: *s>|2|1.5|[1, 2]}}",
    f"z = <fib>; y = 2; y {OPERATOR} z",
    f"y = <fi: 2 *s>; y {OPERATOR}= {{<i: ~s>|2|<i>}}; y",
    "y = <i: *s>; z = <ib: ~s>; y |= z; y ^= z; (y | z, 1 | z)",
    "y = <f>.sum(); y += <f>; y",
    f"<fi: ~s> {each('== != < <= > >=')} {{<f: ~s>|2}}",
    "?<f> == {None|'a'}",
    "{-|+|~}<i>",
    "{abs(<fc>)|<f: ~s>.__divmod__(<f: ~s>)|np.divmod(<i: ~s>, 2)}",
    "?{[0] * <i>.sum()|<i>.sum() * (1,)|[1, 2] * <i: 2>}",
    "<f>.round({|1})",
    "{np.clip(<fi: ~s>, |<f: ~s>.clip(}{0, 1|None, <f: ~s>|min=<f: ~s>|0, 1, out=<f: *s>})",
    "np.{isclose|allclose}(<f: ~s>, {<f: ~s>|0}{|, atol=0.1})",
    "np.where(<bf: ~s>{|, <fi: ~s>, {0|<f: ~s>|None}})",
    "np.select([<b: ~s>, <b: ~s>], [<i: ~s>, 2]{|, 0.5})",
    "y = <f: *s>; np.copyto(y, {<f: ~s>|<f: 1 *s>|0}{|, where=<b: ~s>}); y",
    "np.broadcast(<f: ~s>, <f: ~s>).{shape|size|ndim}",
    "np.piecewise(<f: *s>, [<b: *s>], [0, 1])",
    "np.broadcast_shapes(<f: ~s>.shape, {$*s|$a|<f: ~s>.shape, (), (1,)})",
]

REDUCTIONS = [
    f"np.{REDUCTION}({{<fibc>|<f>|[1, 2]}}{KEEP})",
    f"<fib>.{each('sum prod mean max min argmax argmin any all std var')}"
    "({|$axes|axis=$axis, keepdims=$flag})",
    "np.{sum|mean|std}(<f: a b>, {0, float|1, None, <f: a>|dtype=int|0, out=<f: b>|where=<b: b>})",
    "np.max(<f: a b>, {0, <f: b>|1, None, True|initial=0, where=<b: a 1>})",
    "np.prod({$*s|<f>.shape[1:]|[$a, 2]|(2.5, 2)})",
    f"np.{{quantile|percentile|nanquantile|nanpercentile}}(<fi>, {{0.5|[0, 1]|<f: a b>}}{KEEP})",
    "np.average(<fi: a b>, {None, <f: a b>|0, <f: a>|1, <i: b>|(1, 0), <f: b a>}, returned=$flag)",
    "np.{cumsum|cumprod|nancumsum|nancumprod}(<fib>{|, $axis|, axis=$axis, dtype=float})",
    "<fb>.{cumsum|cumprod}({|$axis})",
    "np.diff(<fib: *s a>{|, $b|, axis=$axis|, prepend=0|, append=<f: *s b>})",
    "np.ediff1d(<f>{|, to_begin=0|, <f>})",
    "np.gradient(<fi: a b>{|, 0.5|, axis=$axes|, <f: a>, 2.0|, <f: b>, axis=1})",
    "np.trapezoid(<fi: a b>{|, <f: b>|, <f: a>, axis=0|, dx=0.5|, <f: a b>})",
    "np.unwrap(<fi>{|, axis=$axis})",
    "np.{cov|corrcoef}({<f: a>|<fi: a b>|<f: a b>, <f: c b>|<f: a>, <f: a>}{|, rowvar=$flag})",
    "np.polyfit(<f: a>, <f: a {|b}>, $c)",
    "np.roots(<f: a>)",
    "np.polyval({<fi: a>|[1, 2]}, <fi>)",
]

INDEXING = [
    f"<fb: a b *t>[{ENTRY}]",
    f"<f: a b *t>[{ENTRY}, {ENTRY}]",
    f"<i: a a b *t>[{ENTRY}, {ENTRY}, {ENTRY}]",
    f"<f>[{ENTRY}, {ENTRY}]",
    f"y = <f: a b *t>; y[{ENTRY}] = {{0|<f: ~t>|<f: b *t>|<f: 1 1 *t>|[1, 2]}}; y",
    f"y = <f: a b *t>; y[{ENTRY}, {ENTRY}] {{=|+=}} {{0|<f: ~t>}}; y",
    "y = <f: a b>; y[{: len(y) // 2|len(y) // 2 :|:, : y.shape[1] - 1|np.arange(len(y)), <i: a>}]",
    "?y = <f: a b>; y[np.asarray({<i: c>|<b: a>|<b: a b>}, {<i>|<b>}.dtype.name)]",
    "?y = <f>; k = [slice(None)] * y.ndim; k[$axis] = {0|slice(1, None)}; y[tuple(k)]",
    "?<f>[(slice(None),) * $int + (0,)]",
    "?y = np.empty($a, object); y[0] = <f>; y[0]",
    "?np.array(['ab', 'cd'])[0][1]",
    "{np.take(<f>, |<f>.take(}{0|[0, 0]|<i>}{|, $axis|, axis=$axis, mode='clip'})",
    "np.take_along_axis(<f: a b>, {<i: a c>, 1|<i: c b>, 0|<i: c>, None|<i: 1 c>, $axis})",
    "y = <f: a b>; np.put_along_axis(y, <i: a c>, {0|<f: a c>|<f: c>}, 1); y",
    "{np.compress(<b: a>, <f: a b>|<f: a b>.compress(<b: a>}{|, 0})",
    "np.extract(<b: *s>, <f: *s>)",
    "np.delete(<f>, {$int|[0]|slice(1, None)|<i: a>|<i:>}{|, $axis})",
    "np.insert(<f: a b>, {0|[0]|[0, 1]|$int}, {0|<f: b>|<f: c b>|<f: a>}{|, 0|, $axis})",
    "{np.diagonal(<f>, |<f>.diagonal(}{|$int|0, $axis, $axis})",
    "y = <f: a b>; np.fill_diagonal(y, {0|<f: a>}); y",
    "np.ix_(<ib: a>{|, [0, 1]|, <i: b>, []})",
    "np.{diag_indices($a)|triu_indices($a, 1)|tril_indices($a)|triu_indices_from(<f: a a>)"
    "|tril_indices_from(<f: a b>)}",
    "np.unravel_index({0|<i>}, $*s)",
    "np.ravel_multi_index({(<i: ~s>, <i: ~s>)|<i: 2 a>|(0, 0)}, (2, 3))",
]

VIEWS = [
    "<f: a b c>.reshape({-1|$a, -1|($a * $b, $c)|-1, $c|$a, $b, $c, 1|[$d, -1]|$*s|-2, $c})",
    "np.reshape(<f: a b>, {-1|($b, $a)|(-1, 1)|()}{|, order='F'})",
    "<f>.{ravel|flatten}({|'F'})",
    "np.resize(<f>, {$*s|$a})",
    "y = <f>.copy(); y.resize({$*s|$a, $b}, refcheck=False); y",
    "?y = <f: a b>.copy(); y.shape = {($a * $b,)|-1|($b, $a)}; y",
    "np.{transpose|permute_dims}(<f>{|, (1, 0)|, [2, 0, 1]|, ($axis, $axis)|, $axes})",
    "<f>.transpose({|1, 0|(0, 2, 1)|None|$axis, $axis, $axis|0})",
    "{np.swapaxes(<f>, |<f>.swapaxes(|np.moveaxis(<f>, |np.rollaxis(<f>, }$axis, $axis)",
    "np.moveaxis(<f>, {(0, 1)|$axes}, {(-1, 0)|$axes})",
    "np.{matrix_transpose|linalg.matrix_transpose|flipud|fliplr}(<f>)",
    "np.{expand_dims|flip}({<f>|[1, 2]}, $axes)",
    "{np.squeeze(<f: a 1 *s>, |<f: 1 a 1>.squeeze(|<f>.squeeze(}{|$axes})",
    "np.{atleast_1d|atleast_2d|atleast_3d}({<f>|2|<f>, <i>})",
    "np.broadcast_to({<f: ~s>|0}, {$*s|$a})",
    "np.broadcast_arrays(<f: ~s>, <i: ~s>{|, 2})",
    "np.rot90(<f>{|, $int|, 1, ($axis, $axis)})",
    "np.roll(<f>, {1|(1, 2)}{|, $axes})",
    "np.tile({<f>|[1, 2]}, {$a|$*s|($a, 1)})",
    "{np.repeat(<f: a *s>, |<i: a>.repeat(|np.repeat(2.0, }{$b|<i: a>|<i:>|[2]}{|, $axis})",
    "np.pad(<f: a b>, {$c|(1, $c)|((0, 1), ($c, 2))|[(1, 1)]|((1,), (2,))|<i: 2 2>}{|, 'edge'})",
    "np.trim_zeros(<fi: a>)",
    "np.lib.stride_tricks.as_strided(<f: 9>{|, ($a, $b), (0, 0)})",
    "np.lib.stride_tricks.sliding_window_view(<f: a b>, {$c, $axis|(2, 2)|(1, $c), (0, 0)})",
]

JOINING = [
    "np.{concatenate|concat}({[<fi: a *s>, <fb: b *s>]|(<f: *s a>, <f: *s b>)|<f>|([0], <i: a>)}"
    "{|, -1|, $axis|, axis=None|, dtype=float})",
    "np.stack({[<fi: *s>, <f: *s>]|<f>|[<f>] * $a|[1, 2]}{|, $axis})",
    "np.{hstack|vstack|dstack|column_stack}"
    "({[<fi: *s>, <f: *s>]|(<f: a b>, <f: a>)|(<f: a b>, <f: b>)|<f>|(0, <f: a>)})",
    "np.append(<f: a *s>, {1|<i: b *s>|[1, 2]}{|, $axis})",
    "np.block({[[<f: a b>, <f: a c>], [<f: d b>, <i: d c>]]|[<f: a>, 1]|[[<f: a>], [<f: b a>]]"
    "|<f>})",
    "np.{r_|c_}[{<f: a>, <i: a>|0, <f: a>, [1, 2]|<f: a b>, <f: a b>|:$a|0:1:3j, 1"
    "|'-1', <f>, <f>}]",
    "np.{split|array_split|hsplit|vsplit|dsplit}(<f>, {2|$a|[1]|[1, 2]|<i: a>})",
    "np.{split|array_split}(<f>, {2|[1, -1]}, $axis)",
    "?y = np.split(<f: 4 a>, 2); y.append(<f: b a>); np.concatenate(y)",
    "np.unstack(<f>{|, axis=$axis})",
]

SEARCHING = [
    "np.{sort|argsort}(<fi>{|, $axis|, axis=None|, kind='stable'})",
    "y = <f>; y.sort({|$axis}); y",
    "np.{partition|argpartition}(<f>, {$int|[0, 1]}{|, $axis|, None})",
    "np.lexsort({(<f: *s>, <i: *s>)|<f>})",
    "np.{nonzero|flatnonzero|argwhere}(<fb>)",
    "np.searchsorted(<f: a>, {<f>|0.5}{|, side='right'})",
    "np.digitize(<f>, np.sort(<f: a>))",
    "np.isin(<i>, {<i>|[1]}{|, invert=True})",
    "np.unique(<fi>{|, $flag, $flag, $flag|, return_counts=True}{|, axis=$axis})",
    "np.{union1d|intersect1d|setxor1d|setdiff1d}(<fi>, <fi>)",
    "?np.intersect1d(<i>, <i>, return_indices=True)",
    "np.bincount(<ib: a>{|, <fi: a>|, minlength=$b})",
    "np.histogram(<fi: *s>{|, $a|, 'auto'|, [0, 1, 2]|, np.sort(<f: a>)}{|, density=$flag"
    "|, weights=<fi: *s>})",
    "np.histogram_bin_edges(<f>, {$a|[0, 1]})",
    "np.histogram2d(<f: a>, <f: a>{|, $b|, ($b, $c)|, [0, 1, 2]|, ([0, 1], 3)})",
    "np.interp({<f>|0.5}, <f: a>, <fic: a>)",
    "np.{convolve|correlate}(<fi: a>, {<f: b>|[1, 2]}{|, 'same'|, 'valid'|, mode='full'})",
]

_PAIRS = (
    "{<fi: a b>, <f: b c>|<f: a b>, <f: b>|<i: b>, <i: b c>|<f: *s a b>, <f: ~s b c>|<f>, <f>"
    "|<f: a>, <f: a>|<f>, 2}"
)
_SQUARE = "<fic: {*s|} a a>"
LINALG = [
    "np.{matmul|dot|inner|outer|vdot|vecdot|kron|linalg.matmul|linalg.outer|linalg.vecdot}"
    f"({_PAIRS})",
    "{<f: ~s a b> @ <f: ~s b c>|<f> @ <f>|[1, 2] @ <f: 2 a>|<f: a b>.dot(<f: b>)}",
    "y = <f: *s a b>; y @= <f: b {b|c}>; y",
    "np.{matmul|dot}(<f: a b>, <f: b c>, out=<f: a c>)",
    "np.{tensordot|linalg.tensordot}(<f: a b c>, <f: b c d>{|, axes=0|, axes=([1], [0])"
    "|, axes=$int|, axes=(2, 1)})",
    "np.einsum({'ij,jk->ik'|'ij,jk'|'...j,jk->...k'|'ij,j...'}, <f: a b>, <fi: b c>{"
    "|, optimize=True})",
    "np.einsum({'ii'|'ii->i'|'...ii->...'|'ij->'}, np.eye({2|3}, {2|3}) + <f: *s 1 1>)",
    "?np.einsum(<f: a b>, [0, 1], [1])",
    "np.{cross|linalg.cross}(<f: ~s {3|3|2}>, <fi: ~s {3|3|2}>)",
    "{np.trace(<fb>, |<i>.trace(}{|1|0, $axis, $axis|dtype=float})",
    "np.linalg.{trace|diagonal}(<f>{|, offset=$int})",
    "np.linalg.multi_dot([<f: {a|} b>, <f: b c>{|, <f: c d>|, <f: c>}])",
    f"np.linalg.{each('inv det slogdet eig eigh eigvals eigvalsh')}({_SQUARE})",
    "np.linalg.cholesky(np.eye($a) + 0 * <f: *s a a>)",
    f"np.linalg.matrix_power({_SQUARE}, $int)",
    "np.linalg.solve(<f: ~s a a>, {<f: a>|<fc: ~s a b>})",
    "np.linalg.lstsq(<f: a b>, <f: a {|c}>, rcond=None)",
    f"np.linalg.{each('pinv matrix_rank svdvals cond matrix_norm qr svd')}({{<fic: a b>|<f>}})",
    "np.linalg.qr(<f: *s a b>, {'reduced'|'complete'|'r'|'raw'})",
    "np.linalg.svd(<fc: *s a b>, $flag{|, compute_uv=$flag}){|[0]}",
    "np.linalg.{svd(<f: a b>).Vh|qr(<f: a b>).R|eigh(<f: a a>).eigenvalues|slogdet(<f: a a>).sign}",
    "np.linalg.norm(<fic>{|, 1|, 'fro'|, np.inf}{|, axis=$axes}{|, keepdims=$flag})",
    "np.linalg.vector_norm(<fc>{|, axis=$axes}, keepdims=$flag)",
]

FOURIER = [
    f"np.fft.{each('fft ifft rfft irfft hfft ihfft')}(<ffc>{{|, $a|, axis=$axis|, $a, $axis}})",
    f"np.fft.{each('fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn')}"
    "(<f>{|, ($a, $b)|, axes=$axes|, (-1, $a), ($axis, $axis)})",
    "np.fft.{fftfreq|rfftfreq}($a{|, 0.5})",
    "np.fft.{fftshift|ifftshift}(<f>{|, $axes})",
]

_SIZE = "{|, $*s|, size=$a|, size=$*s}"
_OF_ONE = "exponential chisquare standard_gamma standard_t pareto weibull rayleigh power poisson"
_OF_TWO = "normal uniform beta gamma laplace logistic lognormal gumbel vonmises wald f"
_DRAWS = [
    f"{each('random standard_normal standard_exponential standard_cauchy')}({{|$*s|size=$a}})",
    f"{each(f'{_OF_ONE} geometric')}({{0.5|<f: ~s>}}{_SIZE})",
    f"zipf(2{_SIZE})",
    f"{each(_OF_TWO)}({{0.5|<f: ~s>}}, {{2|1 + <f: ~s>}}{_SIZE})",
    "{normal(scale=<f>)|uniform(size=$*s)|uniform(low=<f: ~s>, high=2, size=$*s)|poisson(lam=<f>)}",
    f"{{binomial|negative_binomial}}(3, {{0.5|<f: ~s>}}{_SIZE})",
    f"triangular(0, <f: ~s>, 1{_SIZE})",
    "permutation({$a|<fi>|[1, 2]})",
    f"choice({{$a|<f: a>|<f: a b>|[1, 2]|['a', 'b']}}{_SIZE}{{|, replace=False"
    f"|, p=np.ones($a) / $a}})",
    f"dirichlet(<f: a>{_SIZE})",
    f"multinomial(3, <f: a> / 9{_SIZE})",
    f"multivariate_normal(<f: a>, <f: a a>{_SIZE})",
]
_INTEGERS = "({5|0, 5|<i: ~s>, 5}{|, size=$*s|, size=$a}{|, dtype=np.int8})"
_LEGACY = [*_DRAWS, "{rand|randn}({|$a|$a, $b|*$*s})", "random_sample($*s)", f"randint{_INTEGERS}"]
RANDOM = [
    *(f"np.random.{row}" for row in _LEGACY),
    *(f"np.random.RandomState(0).{row}" for row in _LEGACY),
    *(f"np.random.default_rng(0).{row}" for row in [*_DRAWS, f"integers{_INTEGERS}"]),
    "np.random.Generator(np.random.PCG64(0)).{permuted(<f>|permutation(<f>"
    "|choice(<f>, $a}, axis=$axis)",
    "np.random.default_rng(0).random($*s, dtype=np.float32)",
]

CHAPTERS = {
    "creation": CREATION,
    "elementwise": ELEMENTWISE,
    "reductions": REDUCTIONS,
    "indexing": INDEXING,
    "views": VIEWS,
    "joining": JOINING,
    "searching": SEARCHING,
    "linalg": LINALG,
    "fourier": FOURIER,
    "random": RANDOM,
}
