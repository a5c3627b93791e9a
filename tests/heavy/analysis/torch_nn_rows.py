"""Calls of PyTorch's layers and distributions, as `tests/analysis/oracle.py` reads them."""

from tests.analysis.oracle import each

ACTIVATIONS = """relu relu_ relu6 hardtanh gelu silu mish elu selu celu leaky_relu leaky_relu_ rrelu
    softplus logsigmoid hardsigmoid hardswish hardshrink softshrink sigmoid tanh softsign tanhshrink
    dropout dropout1d dropout2d dropout3d alpha_dropout"""
SIZELESS = """ReLU ReLU6 Hardtanh Dropout Dropout1d Dropout2d Dropout3d AlphaDropout Sigmoid Tanh
    Softsign Tanhshrink GELU SiLU Mish ELU SELU CELU LeakyReLU RReLU PReLU Softplus LogSigmoid
    Hardsigmoid Hardswish Hardshrink Softshrink Softmax2d LazyBatchNorm1d LazyBatchNorm2d
    LazyBatchNorm3d Identity Flatten GLU Softmax"""

DENSE = [
    "F.linear(<f: *s a>, {<f: b a>|<f: b a>, <f: {b|1|}>|<f: a>})",
    "nn.Linear($a, $b{|, bias=$flag}){(<f: *s a>)|.weight|.bias|.out_features}",
    "nn.LazyLinear($b)(<f: *s a>)",
    "nn.Bilinear($a, $b, $c)(<f: *s a>, <f: *s b>)",
    "{F.embedding(<i>, <f: a b>)|nn.Embedding($a, $b)(<i>)|nn.Embedding($a, $b).weight}",
    "nn.EmbeddingBag($a, $b)({<i: c d>|<i: c>, <i: d>})",
    "F.one_hot(<i>{|, $a|, num_classes=$a})",
    f"F.{each(ACTIVATIONS)}(<f>)",
    "{F.threshold(<f>, 0, 0)|F.prelu(<f>, <f: 1>)|nn.Threshold(0, 0)(<f>)}",
    f"nn.{each(SIZELESS)}()(<f>)",
    "nn.LocalResponseNorm(2)(<f: a b c>)",
    "F.{softmax|log_softmax|softmin|gumbel_softmax|normalize|glu}(<f>, dim=$axis)",
    "nn.{Softmax|LogSoftmax|Softmin|GLU|Flatten}($axis)(<f>)",
    "nn.Unflatten({1|$axis}, {(2, 3)|($b, -1)})(<f: a 6>)",
    "{F.cosine_similarity|nn.CosineSimilarity($axis)}(<f: ~s a>, <f: ~s a>)",
    "{F|torch}.pairwise_distance(<f: ~s>, <f: ~s>, keepdim=$flag)",
]

NORMS = [
    "{F.layer_norm|torch.layer_norm|F.rms_norm|torch.rms_norm}(<f: *s a>, ($a,){|, <f: a>})",
    "nn.{LayerNorm|RMSNorm}({$a|($b, $a)|[$a]}, elementwise_affine=$flag)(<f: ~s b a>)",
    "nn.LayerNorm({$a|($b, $a)}){.weight|.bias|.normalized_shape}",
    "F.{batch_norm|instance_norm}(<f: b a c>, <f: a>, <f: a>{|, <f: a>, <f: a>})",
    "nn.{BatchNorm1d|SyncBatchNorm}($a, affine=$flag, track_running_stats=$flag)(<f: b a {|c}>)",
    "nn.{BatchNorm2d($a)(<f: b a c d>)|BatchNorm3d($a)(<f: b a c 2 2>)|BatchNorm1d($a).weight}",
    "nn.InstanceNorm1d($a, affine=$flag)(<f: {b|} a c>)",
    "nn.{InstanceNorm2d($a)(<f: {b|} a c d>)|InstanceNorm3d($a, affine=True)(<f: b a c 2 2>)}",
    "{F.group_norm(<f: b a c>, {1|2}, <f: a>)|nn.GroupNorm({1|2|$a}, $a)(<f: b a *s>)}",
]


def _windows(n):
    image = f"<f: {{e|e|}} a {' '.join('hw5'[:n])}>"
    setting = f"{{1|2|{(2, 1, 3)[:n]}}}"
    kernel, sizes = f"{{1|2|3|{(3, 2, 1)[:n]}}}", "2 1 2"[: 2 * n]
    sliding = f"stride={setting}, padding={{0|1|{(1, 0, 1)[:n]}}}"
    pooling = f"{kernel}{{|, {sliding}|, {sliding}}}, ceil_mode=$flag"
    output = f"{{1|$b|{(2, 1, 3)[:n]}|{(None, 2, 1)[:n]}}}"
    return [
        f"{{F|torch}}.conv{n}d({image}, <f: b a {sizes}>, {{None|<f: b>}}, {sliding})",
        f"nn.Conv{n}d($a, $b, {kernel}, {sliding}, dilation={setting})({image})",
        f"nn.Conv{n}d($a, $a, $k, padding={{'same'|'valid'|$k // 2}}, groups={{1|2|$a}})({image})",
        f"nn.Conv{n}d($a, $b, {kernel}, {setting}){{.weight|.bias|.stride|.kernel_size|.padding}}",
        f"{{F|torch}}.conv_transpose{n}d({image}, <f: a b {sizes}>, {sliding})",
        f"nn.ConvTranspose{n}d($a, $a, {kernel}, {sliding}, output_padding={{0|1}}, "
        f"groups={{1|$a}}, dilation={setting})({image})",
        f"F.{{max|avg}}_pool{n}d({image}, {pooling})",
        f"nn.{{Max|Avg}}Pool{n}d({pooling})({image})",
        f"nn.MaxPool{n}d({pooling}, dilation=2, return_indices=$flag)({image})",
        f"x = <f: b c{' 4' * n}>; y = F.max_pool{n}d(x, 2, return_indices=True); "
        f"F.max_unpool{n}d(*y, 2), nn.MaxUnpool{n}d(2)(*y, output_size=x.shape)",
        f"F.adaptive_{{max|avg}}_pool{n}d({image}, {output})",
        f"nn.Adaptive{{Max|Avg}}Pool{n}d({output})({image})",
        f"nn.{{Zero|Reflection|Replication|Circular}}Pad{n}d({{1|{(1, 0) * n}}})({image})",
        f"nn.ConstantPad{n}d($b, 0.5)(<f>)",
    ]


WINDOWS = [
    *_windows(1),
    *_windows(2),
    *_windows(3),
    "nn.ConvTranspose1d($a, $b, 3, 2)(<f: c a 4>, output_size=[10])",
    "F.adaptive_avg_pool{2|3}d(<f>, 1)",
    "{F.unfold(<f: e a h w>, 2, stride=$b)|nn.Unfold((2, 1), padding=1)(<f: {e|} a h w>)}",
    "{F.fold(<f: e 8 h>, (2, $h + 1), 2)|nn.Fold(4, 2, stride=2)(<f: {e|} 4 4>)}",
]

SCALE = "scale_factor={2|2.0|0.5|1.5|0.7|$d|(2, 1.5)}"
RESIZING = [
    "F.pad(<f>, {($a, $b)|[0, 0, $int, $int]|(1,)|(0, 0, 0, 0, 1, 0)}{||, 'replicate'})",
    f"F.{{interpolate|upsample}}(<f: a b h w>, {{$c|size=($c, $d)|{SCALE}}})",
    "F.interpolate(<f: a b {c|c d|c d 2}>, 3, mode={'linear'|'bilinear'|'trilinear'|'area'})",
    f"nn.{{Upsample|UpsamplingNearest2d|UpsamplingBilinear2d}}({{$c|{SCALE}}})(<f: a b h w>)",
    "{F.pixel_shuffle|torch.pixel_shuffle}(<f: ~s {4|8} h w>, 2)",
    "{F.pixel_unshuffle|torch.pixel_unshuffle}(<f: ~s a h w>, 2)",
    "nn.{PixelShuffle|PixelUnshuffle}(2)(<f: a 4 h w>)",
    "F.grid_sample({<f: a b h w>, <f: a c d 2>|<f: a b 2 h w>, <f: a 2 c d 3>})",
    "F.affine_grid(<f: a 2 3>, ($a, $b, $h, $w))",
    "nn.utils.rnn.pad_sequence([<f: a c>, <f: {a|b} c>], batch_first=$flag)",
]

REDUCTION = "reduction={'none'|'none'|'mean'|'sum'}"
CLASSES = "{<f: a c>, <i: a>|<f: a c b>, <i: a b>|<f: c>, <i: {|1}>|<f: *s>, <f: *s>}"
LOSSES = [
    f"F.{each('mse_loss l1_loss smooth_l1_loss huber_loss kl_div')}(<f: *s>, <f: ~s>, {REDUCTION})",
    f"nn.{each('MSE L1 SmoothL1 Huber KLDiv')}Loss({{|{REDUCTION}}})(<f: *s>, <f: ~s>)",
    f"F.binary_cross_entropy{{|_with_logits}}(<f: *s>, <f: *s>, {REDUCTION})",
    f"nn.{{BCE|BCEWithLogits}}Loss({REDUCTION})(<f: *s>, <f: *s>)",
    f"F.{{cross_entropy|nll_loss}}({CLASSES}{{||, <f: c>}}, {REDUCTION})",
    f"nn.{{CrossEntropy|NLL}}Loss({REDUCTION})({CLASSES})",
    *(
        row
        for function, layer, tensors in (
            ("margin_ranking", "MarginRanking", "<f: *s>, <f: {*s|~s}>, <f: *s>"),
            ("cosine_embedding", "CosineEmbedding", "<f: a b>, <f: {a|1} b>, <f: a>"),
            ("triplet_margin", "TripletMargin", "<f: *s a>, <f: {*s|~s} a>, <f: *s a>"),
            ("ctc", "CTC", "<f: 7 a 3>, <i: a 2>, <i: a> + 1, <i: a> + 1"),
        )
        for row in (
            f"F.{function}_loss({tensors}, {REDUCTION})",
            f"nn.{layer}Loss({REDUCTION})({tensors})",
        )
    ),
    "? F.mse_loss(<f: *s>, <f: *s>, reduce=False)",
]

MASKS = "{|, key_padding_mask=<b: b k>|, attn_mask=<f: q k>|, average_attn_weights=False}"
ATTENTION = [
    "F.scaled_dot_product_attention(<f: *s q d>, <f: *s k d>, <f: *s k e>{|, <b: ~s {q|1} k>})",
    "F.scaled_dot_product_attention(<f: b 4 q d>, <f: b 2 k d>, <f: b 2 k e>, enable_gqa=$flag)",
    "F.scaled_dot_product_attention(<f: ~s q d>, <f: ~s k d>, <f: ~s k e>)",
    f"nn.MultiheadAttention($d, {{1|2}})(<f: q b d>, <f: k b d>, <f: k b d>{MASKS})",
    "nn.MultiheadAttention(4, 2, kdim=$d, vdim=$e, add_zero_attn=$flag, batch_first=True)"
    f"(<f: b q 4>, <f: b k d>, <f: b k e>{MASKS}, need_weights=$flag)",
    "x = <f: q d>; nn.MultiheadAttention($d, 1, add_bias_kv=$flag)(x, x, x, attn_mask=<f: 1 q q>)",
    "nn.TransformerEncoderLayer($d, 1, 8, batch_first=$flag)(<f: {b|} q d>{|, <f: q q>})",
    "nn.TransformerDecoderLayer($d, 1, 8, batch_first=$flag)(<f: q b d>, <f: {k b|q k} d>)",
    "nn.TransformerEncoder(nn.TransformerEncoderLayer($d, 1, 8), 1)(<f: q b d>)",
    "nn.TransformerDecoder(nn.TransformerDecoderLayer($d, 1, 8), 1)(<f: q b d>, <f: k b d>)",
    "nn.Transformer($d, 1, 1, 1, 8, batch_first=$flag)(<f: k b d>, <f: {q b|k q} d>)",
]

RECURRENT = [
    "nn.{RNN|GRU|LSTM}($a, $h, {1|2}, batch_first=$flag, bidirectional=$flag)(<f: s {b|} a>)",
    "nn.{RNN|GRU}($a, $h, 2, batch_first=$flag)(<f: s b a>, <f: 2 {b|s} h>)",
    "nn.LSTM($a, 5, proj_size={2|0})(<f: s b a>, (<f: 1 b {2|5}>, <f: 1 b 5>))",
    "R = nn.utils.rnn; x = R.pack_padded_sequence(<f: 2 2 a>, [2, 1], batch_first=$flag); "
    "y, h = nn.{GRU|LSTM}($a, $h, batch_first=$flag, bidirectional=$flag)(x); "
    "h, R.pad_packed_sequence(y, batch_first=$flag, total_length=3)",
    "nn.{RNN|GRU|LSTM}Cell($a, $h)(<f: {b|} a>)",
    "{nn.GRUCell($a, $h)(<f: b a>, <f: b h>)|nn.LSTMCell($a, $h)(<f: b a>, (<f: b h>, <f: b h>))}",
]

USES = "d.sample(), d.sample(($e,)), d.log_prob(d.sample(($e,))), d.mode"
FAMILIES = {
    "Normal LogNormal Laplace Cauchy Gumbel Beta Gamma": "<f: ~s>, {<f: ~s>|1.0}",
    "Uniform": "<f: ~s> - 1, 1",
    "Exponential": "<f>",
    "Dirichlet": "<f: ~s a>",
    "MultivariateNormal": "<f: ~s a>, {|scale_tril=}torch.eye($a)",
}
DISTRIBUTIONS = [
    *(
        f"d = D.{name}({arguments}); {USES}, d.rsample(), d.entropy(), d.mean, d.stddev"
        for names, arguments in FAMILIES.items()
        for name in names.split()
    ),
    *(
        f"d = D.{name}({{|logits=}}<f: ~s a>); {USES}, d.entropy(), d.probs, d.logits"
        for name in ("Bernoulli", "Geometric", "Categorical", "OneHotCategorical")
    ),
    f"d = D.Independent(D.Normal(<f: ~s a b>, 1), {{0|1|2}}); {USES}, d.entropy(), d.mean",
    "D.kl_divergence(D.Normal(<f: *s>, 1), D.Normal(<f: ~s>, 1))",
    "d = D.Categorical(<f: ~s a> + 1); D.kl_divergence(d, d)",
    f"d = D.Poisson(<f>); {USES}, d.rate",
    "D.{normal.Normal(<f>, 1).scale|one_hot_categorical.OneHotCategorical(<f: a>).sample()}",
]
