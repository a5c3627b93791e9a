"""Calls of PyTorch's functions and of its tensors' methods, as `tests/analysis/oracle.py` reads."""

from tests.analysis.oracle import each

SAME = "neg negative sign sgn ceil floor round trunc fix frac nan_to_num relu abs square"
REAL = """sin cos tan asin acos atan arcsin arccos arctan sinh cosh tanh asinh acosh atanh arcsinh
    arccosh arctanh exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal sigmoid logit erf erfc
    erfinv lgamma digamma sinc i0 deg2rad rad2deg"""
SPECIAL = """erf erfc erfcx erfinv expit logit exp2 expm1 log1p gammaln digamma psi entr i0 i0e i1
    i1e ndtr ndtri log_ndtr sinc"""
BINARY = """add sub subtract mul multiply floor_divide remainder fmod nextafter heaviside pow div
    divide true_divide atan2 arctan2 hypot copysign xlogy ldexp eq ne lt le gt ge not_equal less
    less_equal greater greater_equal logical_and logical_or logical_xor"""
BITWISE = "gcd lcm bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift"
DTYPE = "torch.{float32|long|bool|float16|int32|cfloat|uint8}"
MAYBE_DTYPE = f"{{|, dtype={DTYPE}}}"
DATA = "{1|0.5|[]|[True]|[[1, 2.0]]|<fi>|[1] * $a}"
ALONG = "{|$axes|$axis, $flag|dim=$axes, keepdim=$flag|axis=$axis, keepdims=$flag}"
SLICE = "{:|:|$int:|:$int|::2|1::3|$int:$int|::$int}"
ENTRY = f"{{{SLICE}|{SLICE}|$int|0|None|...|[0, 0]|<i: b>|<i: b 1>|<i:>|<b: a>|True}}"

TENSORS = [
    "<f>.{size()|size($axis)|size(dim=$axis)|dim()|ndimension()|numel()|nelement()}",
    "<f>.{stride()|stride($axis)}",
    "<fi: {|1|1 1|a}>.item()",
    "? <fib>.tolist()",
    f"<fib>.{each('clone detach detach_ conj conj_physical resolve_conj resolve_neg')}()",
    f"<f>.{each('contiguous cpu share_memory_ requires_grad_ to_dense zero_ normal_ uniform_')}()",
    "<f>.{random_()|bernoulli_()|exponential_()|cauchy_()|log_normal_()|geometric_(0.5)|fill_(1)}",
    "<f: a a>.fill_diagonal_(0)",
    "? <f>.{cuda|xpu|pin_memory|coalesce}()",
    "{nn.Parameter|nn.Buffer|torch.autograd.Variable}(<f>)",
    f"nn.init.{each('uniform_ normal_ trunc_normal_ ones_ zeros_ orthogonal_')}(<f>)",
    "nn.init.{xavier_uniform_|xavier_normal_|kaiming_uniform_|kaiming_normal_}(<f>)",
    "nn.init.constant_(<f>, 0.5)",
    "<f>.clamp(torch.{finfo(torch.half).eps|finfo().min|iinfo(torch.int8).max})",
    "<fc>.{data|real|imag}",
    "torch.{real|imag}(<c>)",
    f"<fib>.{each('bool long int short char byte float double half bfloat16 cfloat cdouble')}()",
    f"<fib>.{{to({DTYPE})|to('cpu')|to('cpu', {DTYPE})|to(dtype={DTYPE})|to(<fib>)}}",
    f"<fib>.{{type_as(<fib>)|type({DTYPE})|type(torch.LongTensor)|to(<f>.device)|to(<ib>.dtype)}}",
]

ELEMENTWISE = [
    f"<fi>.{each(f'{SAME} {REAL} positive absolute angle')}()",
    f"<f>.{each(f'{SAME} {REAL} logical_not')}_()",
    f"torch.{each('relu sigmoid tanh exp log sqrt abs neg nan_to_num')}_(<f>)",
    f"torch.{each('isnan isinf isfinite isposinf isneginf isreal signbit logical_not')}(<fib>)",
    f"torch.special.{each(SPECIAL)}(<fi>)",
    "{-<fi>|+<fi>|~<ib>|abs(<fic>)|<ib>.bitwise_not()|<ib>.bitwise_not_()|<b>.square()}",
    f"torch.{each(f'{BINARY} maximum minimum fmax fmin logaddexp logaddexp2')}(<f: *s>, <fi: ~s>)",
    f"<f: *s>.{each(BINARY)}_(<f: ~s>)",
    f"(<i: ~s> + 1).{each(BITWISE)}(<i: ~s> + 1)",
    f"<i: *s>.{each(BITWISE)}_(<i: ~s>)",
    "torch.special.{xlogy|xlog1py|zeta|gammainc|gammaincc}(<f: ~s>, <f: ~s>)",
    "<fib: ~s> {+|-|*|/|//|%|**|==|!=|<|<=|>|>=} {<f: ~s>|<fib: ~s>|2|0.5}",
    "2 {+|-|*|/|//|%|**} <f>",
    "<ib: ~s> {&|^|<<|>>} <ib: ~s>",
    "1 {&|^|<<|>>} <i>",
    "<ib: ~s> | <ib: ~s>",
    "True | <b>",
    "x = <f: *s>; x {+|-|*|/|//|%|**}= <f: ~s>; x",
    "x = <i: *s>; x {&|^|<<|>>}= <i: ~s>; x",
    "x = <b: *s>; x |= <b: ~s>; x",
    "<f: *s>.copy_(<fi: ~s>)",
    "torch.div(<fi>, 2, rounding_mode={None|'floor'|'trunc'})",
    "torch.{complex|polar|isclose}(<f: ~s>, <f: ~s>)",
    "? torch.allclose(<f: ~s>, <f: ~s>)",
    "torch.isin(<i>, <i>)",
    "<fi: *s>.{clamp|clip|clamp_|clip_}({0|0, 0.5|max=<f: ~s>|<f: ~s>, None})",
    "<f: *s>.{clamp_min|clamp_max|clamp_min_|clamp_max_}({0|<f: ~s>})",
    "<f: *s>.{lerp|lerp_|addcmul|addcmul_|addcdiv|addcdiv_}(<f: ~s>, <f: ~s>)",
    "<fi: {*s|~s}>.masked_fill(<b: ~s>, 0)",
    "<fi: {*s|~s}>.masked_fill_(<b: ~s>, 0)",
    "<f: a b>.{masked_scatter|masked_scatter_}(<b: {a 1|b}>, <f: a b>)",
    "torch.broadcast_shapes(<f: ~s>.shape, {<f: ~s>.shape|$a|(1,), (), <f: ~s>.shape})",
    "torch.broadcast_tensors(<f: ~s>, <i: ~s>)",
]

CREATION = [
    f"torch.{each('zeros ones empty rand randn')}({{$a, $b|$*s|[$a, 1]|size=$*s|$a}}{MAYBE_DTYPE})",
    f"<fib>.{each('new_zeros new_ones new_empty')}({{$a, $b|$*s|size=$*s}}{MAYBE_DTYPE})",
    f"{{torch.full|<fi>.new_full}}($*s, {{1|0.5|True}}{MAYBE_DTYPE})",
    f"torch.{each('zeros ones empty rand randn')}_like(<fi>{MAYBE_DTYPE})",
    f"torch.{{full|randint}}_like(<fi>, 2{MAYBE_DTYPE})",
    f"torch.{{tensor|as_tensor|asarray}}({DATA}{MAYBE_DTYPE})",
    "{torch.from_numpy(np.zeros($*s))|torch.scalar_tensor(1)|<fi>.new_tensor([[1, 2]])}",
    "torch.{|Float|Double|Half|BFloat16}Tensor({$a, $b|[[1.0]]})",
    f"torch.{each('LongTensor IntTensor ShortTensor ByteTensor BoolTensor')}({{$a|[1, 0]|}})",
    "<fi>.new({$a, $b|[1, 2]|$*s|<f>.shape})",
    f"torch.arange({{$a|$int, $a|0, $a, 2|$a, 0, -1|0, 1, 0.25|end=$a|2.5"
    f"|1.0, $a|$a, 0, -2.0}}{MAYBE_DTYPE})",
    "torch.{linspace|logspace}(0, 1, {$a|steps=$a})",
    "torch.{hann|hamming|blackman|bartlett|kaiser}_window($a)",
    f"torch.eye({{$a|$a, $b}}{MAYBE_DTYPE})",
    "torch.{tril|triu}_indices($a, $b, $int)",
    "torch.randint({5, $*s|0, 5, $*s|5, size=$*s|low=0, high=5, size=$*s})",
    "torch.randperm($a)",
    "torch.normal({<f: ~s>, <f: ~s>|0.0, <f>|<f>|0, 1, $*s|0, 1, size=$*s})",
    "torch.{bernoulli|poisson}(<f>)",
    "torch.multinomial(<f: {a|b a}>, {1|$c}, $flag)",
]

VIEWS = [
    "<f: a b c>.{view|reshape}({-1|$a, -1|$a * $b, $c|(-1, $c)|$c, $b, $a, 1|$d, -1|-1, -1})",
    "{<f: a b>.view(size=($b, $a))|<f: a>.reshape(shape=(1, -1))|torch.reshape(<f: *s>, $*s)}",
    "? <f>.view({torch.int32|torch.int16|dtype=torch.float64})",
    "<f: a b>.{view_as|reshape_as|resize_as_}(<f: b 1 a>)",
    "x = <f>; x.{resize_($*s)|unsqueeze_($axis)|squeeze_($axis)|transpose_(0, $axis)|t_()}; x",
    "<f: 6 6>.as_strided((2, 3), (1, 1))",
    "<f>.{flatten()|flatten($axis)|flatten($axis, $axis)|flatten(end_dim=$axis)|ravel()}",
    "<f: a 6>.unflatten({1|-1|$axis}, {(2, 3)|(-1, 2)|($b, -1)})",
    "<f>.unsqueeze($axis)",
    "<f: {a 1 b|1 a 1|*s|~s}>.squeeze({|$axis|dim=$axis|($axis, $axis)|0, $axis})",
    "<f>.{transpose|swapdims|swapaxes|movedim|moveaxis}($axis, $axis)",
    "<f>.movedim((0, 1), ($axis, $axis))",
    "<f: a b c>.permute({2, 0, 1|(1, -1, 0)|dims=(0, 2, 1)|$axis, $axis, $axis|1, 0})",
    "<f>.{T|mT|mH|H|t()|adjoint()}",
    "<f: {a 1|1 b|b|}>.expand({$a, $b|-1, $b|($c, $a, -1)|size=($a, $b)|$b})",
    "<f: ~s>.{expand_as(<f: *s>)|broadcast_to($*s)}",
    "<f>.{repeat|tile}({$a, $b|$*s|1, $a, 1})",
    "<f: a b>.repeat_interleave({$c|$c, $axis|2, dim=$axis|<i: b>, 1|<i:>, 0})",
    "<f>.{flip($axis)|flip(0, $axis)|flip(dims=[$axis])|flipud()|fliplr()|rot90($int)}",
    "<f>.{tril|triu|tril_|triu_}({|$int})",
    "<f>.roll({1|1, $axis|(1, 2), (0, $axis)|(1, 2), 0})",
    "<f>.narrow($axis, $int, $a)",
    "<f>.unfold($axis, $a, $b)",
    "<f>.{diagonal|diag_embed}({|$int|$int, $axis, $axis})",
    "<f: {a|a b}>.{diag|diagflat}({|$int})",
    "{torch.view_as_real(<c>)|torch.view_as_complex(<f: *s 2>)}",
    "torch.atleast_{1|2|3}d(<f>)",
]

INDEXING = [
    f"<f: a b c>[{ENTRY}]",
    *[f"<f: a b a {rest}>[{ENTRY}, {ENTRY}]" for rest in ("", "c")],
    *[f"<f: a {rest} c>[{ENTRY}, {ENTRY}, {ENTRY}]" for rest in ("a", "b a", "a a b")],
    "<f: a b c>[{0, :, <i: d>|<i: d>, :, <i: d>|<i: d>, None, <i: d>|:, <i: d>, ..., <i: d>}]",
    "<f: a b c>[{<b: a b>|:, <b: b c>|..., <b: c>|[[0, 0], [0, 0]]|[[0, 0]], 0|[]|(0, 0), 0}]",
    "<f: a b>[{<b: a>.byte()|<i: a b>.byte()|<i: c>.int()|[<i: c>, <i: c>]|range(1)}]",
    f"x = <f: a b c>; x[{ENTRY}, {ENTRY}] = {{1|<f: c>|<f: 1 1 1 c>|<f: b 1>}}; x",
    "<f: a b>.{index_put|index_put_}((<i: c>,), <f: b>)",
    "<f>.select($axis, $int)",
    "<f>.index_select($axis, <i: {a|}>)",
    "<f: a b>.{index_add|index_add_|index_copy|index_copy_}({0|$axis}, <i: c>, <f: c b>)",
    "<f: a b>.{index_reduce|index_reduce_}(0, <i: c>, <f: c b>, 'amax')",
    "<f>.{index_fill|index_fill_}($axis, <i: a>, 0)",
    "<f: {a b|a|}>.gather($axis, <i: {a c|c b|c|}>)",
    "<f: a b>.{scatter|scatter_|scatter_add|scatter_add_}($axis, <i: a c>, <f: a c>)",
    "<f: a b>.{scatter|scatter_}(1, <i: a 1>, {1|value=1|<f:>})",
    "<f: a b>.{scatter_reduce|scatter_reduce_}(1, <i: a c>, <f: a c>, 'sum')",
    "<f: a b>.{take(<i>)|take_along_dim(<i>)|take_along_dim(<i: {a|1} c>, $axis)}",
    "<f: ~s>.masked_select(<b: ~s>)",
    "{<b>.nonzero()|torch.nonzero(<f>, as_tuple=$flag)|<f>.argwhere()|torch.where(<b>)}",
    "{torch.where(<b: ~s>, <fi: ~s>, {<fi: ~s>|0|0.5})|<f: ~s>.where(<b: ~s>, <f: ~s>)}",
    "{torch.bucketize(<f>, <f: a>)|torch.searchsorted(<f: {a|b a}>, <f: b c>)}",
]

JOINING = [
    "torch.{cat|concat|concatenate}([<fi: a b>, <f: {c b|a c|a b|0}>]{|, $axis|, dim=1|, axis=1})",
    "torch.{cat|stack}({[<f>] * 3|[<f>] * $a|(<f: *s>, <i: *s>)|[<f: 0>, <f: 0>]}, $axis)",
    "torch.{hstack|vstack|row_stack|dstack|column_stack}([<f: *s>, <f: *s>])",
    "torch.{block_diag(<f>, <f: a b>)|cartesian_prod(<f: a>, <f: b>)|cartesian_prod(<f: a>)}",
    "torch.meshgrid({<f: a>, <f: b>|[<i: a>, <i: b>, <i:>]|<f: a>}, indexing={'ij'|'xy'})",
    "<f>.unbind({|$axis})",
    "<f>.{split|tensor_split}({$a|2|3}{|, $axis|, dim=$axis})",
    "torch.zeros({1|2|4|5|7}, {1|4|6}).chunk({2|3|4}, $axis)",
    "F.pad(<f: a b>, (3, 3)).chunk({2|3}, -1)",  # a symbolic axis is taken to fill every chunk
    "torch.cat([<f: c a>, <f: c b>], 1).{split|split_with_sizes}([$a, $b], -1)",
    "<f: a 6>.tensor_split({[1, 4]|(2,)|<i: b>}, 1)",
    "torch.{split|chunk}(<f: b a>.repeat(1, 3), {$a|3}, 1)",
]

REDUCTIONS = [
    f"<fib>.{each('sum nansum prod amax amin argmax argmin all any logsumexp')}({ALONG})",
    f"<f>.{each('mean nanmean std var max min median nanmedian')}({ALONG.replace(', $flag', '')})",
    "<f>.{sum|max|mode|std|mean}($axis, $flag)",
    "{torch.special.logsumexp(<f>, $axis)|<f>.count_nonzero($axes)|<f>.std(False)}",
    f"<fib>.sum($axis{MAYBE_DTYPE})",
    "torch.{std_mean|var_mean}(<f>, dim=$axes, keepdim=$flag)",
    "<f>.norm({|2, $axes|dim=$axis, keepdim=$flag|p=1, keepdim=True})",
    "torch.{max|min}(<fi: ~s>, {|other=}<f: ~s>)",
    "<f>.{max(-1).values|min(0).indices|mode()|kthvalue($a, $axis)|aminmax(dim=$axis).max}",
    "<f>.{quantile|nanquantile}({0.5|<f: a>}{|, $axis|, dim=$axis, keepdim=$flag})",
    f"<f>.{each('softmax log_softmax logcumsumexp cumsum_ cumprod_ cummax cummin')}($axis)",
    "torch.special.{softmax|log_softmax}(<f>, $axis)",
    "<fib>.{cumsum|cumprod|sort|argsort}(dim=$axis)",
    "<f>.topk($a{|, $axis|, dim=$axis, largest=False})",
    "<f: a b>.diff({|$int|dim=$axis|prepend=<f: a c>|append=<f: a 1>, n=2})",
    "<i>.{unique|unique_consecutive}(return_inverse=$flag, return_counts=$flag{|, dim=$axis})",
    "{<i: a>.bincount()|<i: a>.bincount(<f: a>)|<f>.histc($a)}",
]

PRODUCTS = [
    "<f: {~s a b|b}> @ <f: {~s b c|b}>",
    "{torch.matmul|torch.linalg.matmul}(<f: ~s a b>, <f: ~s b c>)",
    "<f: b c>.__rmatmul__(<f: a b>)",
    "{<f: a b>.mm(<f: b c>)|<f: a b>.mv(<f: b>)|<f: d a b>.bmm(<f: d b c>)}",
    "<f: a>.{dot|vdot|outer|ger}(<f: a>)",
    "<f: {a c|c}>.{addmm|addmm_}(<f: a b>, <f: b c>, beta=2)",
    "<f: {d a c|a 1}>.{baddbmm|baddbmm_}(<f: d a b>, <f: d b c>)",
    "<f: a>.addmv(<f: a b>, <f: b>)",
    "torch.{inner|kron}(<f: *s a>, <f: {b a|a|}>)",
    "torch.tensordot(<f: a b c>, <f: {b|1} c d>{|, 0|, dims=([1], [0])|, $int})",
    "torch.einsum({'ij,jk->ik'|'ij,jk'|'...j,jk->...k'|'...j,jk->k'}, <f: a b>, <f: {b|1} c>)",
    "torch.einsum({'ii->i'|'b i -> i b'|'...->'}, <f: a a>)",
    "? torch.einsum({'ij,jk->ik', [<f: a b>, <f: b c>]|'ij->j', [<f: a b>]|<f: a b>, [0, 1]})",
    "torch.linalg.multi_dot([<f: {a b|b}>, <f: b c>, <f: c d>])",
    "torch.{linalg.vecdot|cosine_similarity}(<f: ~s a>, <f: ~s a>, dim=$axis)",
    "torch.cdist(<f: ~s a c>, <f: ~s b c>)",
    "torch.{cross|linalg.cross}(<f: a 3>, <f: {a|1} 3>{|, dim=$axis})",
]

SQUARE = "(<f: ~s a a> + 9 * torch.eye($a))"
LINALG = [
    "torch.{inverse|cholesky_inverse|matrix_exp|det|logdet|slogdet}(<f: ~s a a>)",
    f"torch.linalg.{{cholesky|cholesky_ex}}({SQUARE})",
    f"torch.{{linalg.matrix_power|matrix_power}}({SQUARE}, $int)",
    "torch.linalg.{eig|eigh|eigvals|eigvalsh|matrix_exp|inv|det|slogdet}(<f: ~s a a>)",
    f"torch.linalg.{each('pinv matrix_rank diagonal qr svd svdvals matrix_norm')}(<f: ~s a b>)",
    "<f: a b>.{pinverse()|trace()|svd($flag)|svd().V}",
    "torch.linalg.{qr(<f>, {'complete'|'r'})|svd(<f>, full_matrices=$flag).Vh}",
    f"torch.linalg.solve({SQUARE}, <f: {{~s a b|a|*s a|b a}}>{{||, left=$flag}})",
    f"torch.linalg.solve_triangular({SQUARE}, <f: ~s {{a b|b a}}>, upper=True, left=$flag)",
    f"torch.cholesky_solve(<f: ~s a b>, {SQUARE})",
    "torch.linalg.lstsq(<f: *s a b>, <f: *s {a c|a}>).solution",
    "torch.linalg.{norm|vector_norm}(<f>{|, 2|, dim=$axes|, 2, $axis, $flag|, keepdim=True})",
]

TRANSFORMS = "fft ifft rfft irfft hfft ihfft"
FOURIER = [
    f"torch.fft.{each(TRANSFORMS)}(<f>{{|, $a|, dim=$axis|, n=$a, dim=$axis}})",
    f"torch.fft.{each(TRANSFORMS)}2(<f>{{|, ($a, $b)|, dim=(0, $axis)|, s=(-1, $a)}})",
    f"torch.fft.{each(TRANSFORMS)}n(<f>{{|, ($a, $b)|, dim=$axes}})",
    "torch.fft.{fftshift|ifftshift}(<f>, $axes)",
    "torch.fft.{fftfreq|rfftfreq}($a)",
    "torch.stft(<fc: {b|} 20>, {4|5|8}{|, $a}, center=$flag, return_complex=True)",
]
