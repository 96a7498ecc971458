"""For each pattern, families of graphs.

`«a|b!c|d»` is a choice: with `a` or `b` the pattern has to apply, and `c` or `d` makes a near miss
that it has to leave. Equal choices in one text are made alike.
"""

from typing import NamedTuple


class Family(NamedTuple):
    pattern: str
    text: str
    opsets: tuple[int, ...] = (13, 21)
    after: str = ""
    """The patterns that prepare the match."""


WIDE = "«float|double!int32»"
SINGLE = "«float!float16|double»"
NUMBER = "«float|double|int64»"


def _gelu(pattern, gate, constants, dtype, opsets):
    text = f"""g ({dtype}[n,«4|1»] x) => (y)
      <{dtype} one = {{«1!1.01»}}, {dtype}«|[1]![1,1,1]» half = {{«0.5!0.501»}}, {constants}> {{
      {gate}  s = Add(«e, one|one, e»)
      «p = Mul(x, s)  y = Mul(p, half)|p = Mul(half, x)  y = Mul(s, p)
      |p = Mul(s, half)  y = Mul(x, p)!p = Mul(e, s)  y = Mul(p, half)» }}"""
    return Family(pattern, text, opsets)


def _erf_gelu(pattern, dtype, opsets):
    constants = f"{dtype} root = {{«1.4142135623730951!1.41|2»}}"
    return _gelu(pattern, "d = Div(«x, root!root, x»)  e = «Erf!Tanh»(d)", constants, dtype, opsets)


def _tanh_gelu(pattern, dtype, opsets):
    constants = f"""{dtype} k = {{«0.7978845608!0.8»}}, {dtype} c = {{«0.044715!0.045»}},
      {dtype} three = {{3}}"""
    gate = """«u = Pow(x, three)|t = Mul(x, x)  u = Mul(x, t)!u = Mul(x, x)»
      v = Mul(c, u)  w = Add(x, v)  d = Mul(w, k)  e = Tanh(d)"""
    return _gelu(pattern, gate, constants, dtype, opsets)


_HEADS = "int64[4] split = {0, 0, 2, 2}, int64[3] join = {0, 0, 4}"

FAMILIES = [
    Family("SameChildren", """g (float[n,3] x, float[n,3] z) => (y) {
      «a = Neg(x)  b = Neg(x)|a = Elu(x)  b = Elu<alpha = 1.0>(x)|a = Sub(x, z)  b = Sub(x, z)
      !a = Sub(x, z)  b = Sub(z, x)|a = LeakyRelu<alpha = 0.0>(x)  b = LeakyRelu<alpha = -0.0>(x)
      |a = RandomUniformLike(x)  b = RandomUniformLike(x)»  y = Concat<axis = 0>(a, b) }"""),
    Family("ShapeBasedSameChildren", """g (float[n,3] x, int32[«n,3!m,3|?,3|3,n»] z) => (y) {
      a = Shape(x)  b = Shape(z)  y = Concat<axis = 0>(a, b) }"""),
    Family("Identity", f"""g ({NUMBER}[n,3] x) => (y)
      <{NUMBER}«|[1]|[1,1]![1,1,1]» c = {{«1!2|-1»}}>
      {{ y = «Mul(x, c)|Mul(c, x)|Div(x, c)!Add(x, c)» }}"""),
    Family("Identity", """g (float[n,«2!1»] x) => (y)
      <float[2] c = {«-0.0, -0.0!0, 0|-0.0, -1e-30»}>
      { y = «Add!Sub»(x, c) }"""),
    Family("Identity", """g (float[2,2] x) => (y)
      { y = Transpose«<perm = [0,1]>!<perm = [1,0]>|»(x) }"""),
    Family("ShapeBasedIdentity", """g (float[n,3] x) => (y) <int64[1] a = {«0|-3!1»},
      int64[1] b = {«3|99!2|-1»}, int64[1] axis = {«1|-1»}, int64[1] step = {«1!2|-1»}>
      { y = Slice(x, a, b, axis, step) }"""),
    Family("ShapeBasedIdentity", """g (float[n] x) => (y) <int64[2] p = {«0, 0!1, -1|0, 1»}>
      { y = Pad(x, p) }"""),
    Family("Dropout", """g (float[n,3] x) => («y!y, mask») <float r = {0.5}, bool t = {«0!1»}>
      { y, mask = Dropout(x, r, t) }"""),
    Family("Cast", "g («float!double|float16|int32»[n] x) => (y) { y = Cast<to = 1>(x) }"),
    Family("CastCast", """g («float16|int16|bool!double|int32|int64»[n] x) => (y)
      { a = Cast<to = 1>(x)  y = Cast<to = «10|11|9»>(a) }"""),
    Family("CastCast", """g (int16[n] x) => (y)
      { a = Cast<to = «6|7|11!3|9|10|12|16»>(x)  y = Cast<to = «1|3|9»>(a) }"""),
    Family("NotNot", "g (bool[n] x) => (y) { a = «Not(x)!Xor(x, x)»  y = Not(a) }"),
    Family("Reshape", """g (float[n,2,3] x) => (y)
      <int64[3] s = {«0,2,3|-1,2,3|0,0,0!0,3,2|2,-1,3»}>
      { y = Reshape(x, s) }"""),
    Family("Expand", """g (float[n,1] x) => (y) <int64«[2] s = {1,1}|[1] s = {1}![2] s = {1,2}
      |[3] s = {1,1,1}|[2] s = {3,1}»> { y = Expand(x, s) }"""),
    Family("ConcatEmpty", """g (float[2,n] x, float[2,«0!1|m»] z) => (y)
      { y = Concat<axis = «1|-1»>(x, z, x) }"""),
    Family("ConvBiasNull", """g (float[1,2,4] x, float[2,2,2] w) => (y)
      <float[2] b = {«0, 0|0, -0.0!0, 1e-30»}> { y = Conv«|<strides = [2]>»(x, w, b) }"""),
    Family("TransposeTranspose", """g (float[n,2,3] x) => (y) {
      a = «Transpose|Transpose<perm = [1,2,0]>|Transpose<perm = [0,2,1]>!Neg»(x)
      y = Transpose«|<perm = [2,0,1]>|<perm = [1,0,2]>»(a) }"""),
    Family("ReshapeReshape", """g (float[n,2,6] x) => (y)
      <int64[3] s = {«-1,4,3|-1,3,4»}, int64[2] t = {«-1,12|-1,2|0,12»}>
      { a = «Reshape(x, s)|Flatten(x)!Neg(x)»  y = Reshape(a, t) }"""),
    Family("ReshapeReshape", """g (float[«2,3,4|2,n,4»] x) => (y)
      <int64[2] s = {-1,2}, int64[3] t = {0,1,2}>
      { a = Reshape(x, s)  y = «Reshape(a, t)!Neg(a)» }"""),
    Family("ConcatReshape", """g (float[n,6] x, int64[1] k) => (y)
      <int64[2] c = {«2,3|1,6!-1,3|0,1»}> { t = Concat<axis = 0>(«k, c|c, k!k, c, k»)
      y = Reshape(x, t) }"""),
    Family("ShapeBasedEditDistanceReshape", """g (float[n,m,6] x, float[«n,m!m,n|?,?»] z) => (y)
      <int64[2] c = {«2,3|-1,2»}> { s = Shape(z)  t = Concat<axis = 0>(«s, c!c, s»)
      y = Reshape«|<allowzero = 0>»(x, t) }""", (14, 21)),
    Family("ConcatGather", """g (int64[1] a, int64[«2|3!n»] b) => (y)
      <int64«|[1]» i = {«0|1|2|-1»}> { c = Concat<axis = 0>(a, b)  y = Gather(c, i) }"""),
    Family("SqueezeUnsqueeze", """g (float[1,n] x) => (y) <int64[1] a = {«0|-3»},
      int64[1] b = {«0|-3!1»}> { u = Unsqueeze(x, a)  y = Squeeze(«u, b!u») }"""),
    Family("SqueezeUnsqueeze", """g (float[1,n,1] x) => (y)
      { u = Squeeze<axes = [«0|-3»]>(x)  y = Unsqueeze<axes = [«0!2|1»]>(u) }""", (11,)),
    Family("UnsqueezeUnsqueeze", """g (float[n,3] x) => (y) <int64[2] a = {«0,2|-1,1|3,0»},
      int64[2] b = {«0,1|-1,2|4,1»}> { u = Unsqueeze(x, a)  y = «Unsqueeze(u, b)!Neg(u)» }"""),
    Family("GatherUnsqueeze", """g (float[n,3] x) => (y) <int64«![1]» i = {«0|-1»},
      int64[1] a = {«1|-1!0»}> { u = Gather<axis = «1|-1»>(x, i)  y = Unsqueeze(u, a) }"""),
    Family("ShapeBasedExpandBroadcast", """g (float[1,3] x, float[«2,3|2,1!1,3|3|n,3»] z) => (y)
      <int64[2] s = {«2,3|2,1»}> { e = Expand(x, s)  y = «Add|Sub|Div|Less»(«e, z|z, e») }"""),
    Family("SlicesSplit", """g (float[n,«5!6|m»] x) => (y, z) <int64[1] a = {«0!1»},
      int64[1] b = {«2|-3!1|3»}, int64[1] c = {2}, int64[1] d = {5}, int64[1] axis = {«1|-1»},
      int64[1] step = {«1!2»}> { y = Slice(x, a, b, axis)  z = Slice(x, c, d, axis, step) }""",
      (11, 13, 21)),
    Family("MatMulAdd", f"""g ({WIDE}[«n,3!2,n,3|3»] a, {WIDE}[3,4] b,
      {WIDE}[«4|1,4|n,1|1!1,1,4|m,4»] c) => (y) {{ p = MatMul(a, b)  y = Add(«p, c|c, p») }}""",
      (9, 13, 21)),
    Family("TransposeMatMul", f"""g ({WIDE}[3,3] a, {WIDE}[3,3] b) => (y) {{
      t = Transpose«|<perm = [1,0]>!<perm = [0,1]>»(a)
      y = «MatMul|Gemm|Gemm<transA = 1>|Gemm<transB = 1>»(«t, b|b, t») }}"""),
    Family("MulMulMatMul", """g (float[«n,3!2,n,3»] a, float[3,4] b) => (y)
      <float c = {«0.3|-2!0»}, float«|[1]![1,1,1]» d = {«4|0.7»}>
      { s = «Mul(a, c)|Mul(c, a)|Div(a, c)!Div(c, a)»  t = Mul(b, d)  y = MatMul(s, t) }"""),
    Family("ScaleIntoWeights", """g (float[2,n,2] a) => («y!y, w») <float c = {«0.3|1e-3!-0.5|4|0»},
      float[2,2] w = {«1.5|0!1e-38», 2, -3, 0.1}>
      { «s = Mul(a, c)  y = MatMul(s, w)|s = MatMul(a, w)  y = Mul(c, s)» }"""),
    Family("ConvBatchNormalization", """g (float[n,2,3] x) => (y)
      <float[2,2,2] w = {0.1, -2, 3, 0.4, 5, -0.6, 0, 8}, float[2] b = {0.5, -1},
       float[2] scale = {«1.5|-0.3!0|3e38», 2}, float[2] shift = {«0|3!-0.0», 1},
       float[2] mean = {«0.2|100», 0}, float[2] var = {«0.7|1e-6!-1», 2}> {
      c = Conv«|<pads = [1,0]>»(«x, w|x, w, b»)
      «y = BatchNormalization|y = BatchNormalization<epsilon = 0.1>
      !y, m, v = BatchNormalization<training_mode = 1>»(c, scale, shift, mean, var) }""", (15, 21)),
    Family("ConvAdd", """g (float[n,2,3] x, float[2,2,2] w) => (y)
      <float[«2,1|1,2,1!2|1,1,2|2,1,1|1,2,1,1»] b = {0.5, -1}>
      { c = Conv(x, w)  y = Add(«c, b|b, c») }"""),
    Family("LayerNormalization", """g («float!double»[4,4,4] x) => (y)
      <«float!double» two = {«2!3»}, «float!double»«|[1]![1,1,1,1]» eps = {«1e-5|0.5!-1»}> {
      m = ReduceMean<axes = [«-1|2|1,2!1»], keepdims = «1!0»>(x)  d = Sub(«x, m!m, x»)
      s = Pow(d, two)  v = ReduceMean<axes = [«-1|2|1,2!1»]«!, keepdims = 0»>(s)
      e = Add(«v, eps|eps, v»)  r = Sqrt(e)
      «y = Div(d, r)|i = Reciprocal(r)  y = Mul(i, d)!y = Div(x, r)» }""",
      (17,)),
    Family("LayerNormalizationScale", """g (float[n,3] x) => («y!y, mean»)
      <float[3] s = {«1!2», 1, 1}, float[«3|1,3!1,1,3|3,1»] w = {0.5, -2, 0}> {
      a, mean = LayerNormalization«|<epsilon = 0.5>»(«x, s!x, s, s»)  y = Mul(«a, w|w, a») }""",
      (17, 21)),
    Family("LayerNormalizationScale", """g (float[n,3] x, float[3] s, float[«3!n,3|1»] b) => (y)
      { a = LayerNormalization(«x, s!x, s, s»)  y = «Add(a, b)|Add(b, a)!Sub(a, b)» }""", (17,)),
    Family("RMSNormalization", """g («float!double»[n,«4!m»] x) => (y)
      <«float!double» one = {«1!2»},
      «float!double» eps = {«1e-6|1»}, int64[1] axes = {«-1|1!0»}> {
      s = Mul(x, x)  v = ReduceMean«!<keepdims = 0>»(s, axes)  e = Add(v, eps)  r = Sqrt(e)
      i = Div(one, r)  y = Mul(«x, i|i, x!s, i») }""", (23,)),
    Family("RMSNormalizationMul", """g (float[n,3] x, float[«3!n,1»] w) => (y)
      <float[3] s = {«1!0.5», 1, 1}>
      { a = RMSNormalization(x, s)  y = Mul(«a, w|w, a») }""", (23,)),
    _erf_gelu("GeluErf", "«float!double»", (20,)),
    _tanh_gelu("Gelu", "«float!double»", (20,)),
    Family("Attention", """g (float[2,2,n,4] q, float[«2,2!1,2|2,1»,4,3] k, float[2,2,3,4] v,
      float[«2,1,1,3|n,3|3|1!1,1,1,1,3»] mask) => (y) <float c = {«2|5.6!0.5|-2»}> {
      p = MatMul(q, k)  s = Div(p, c)  b = «Add(s, mask)|Add(mask, s)!Mul(s, mask)»
      w = Softmax«|<axis = 3>!<axis = 2>»(b)  y = MatMul(w, v) }""", (23, 24)),
    Family("Attention", """g (float[1,«2!h|0»,2,4] q, float[1,«2!h|0»,4,3] k,
      float[1,«2!h|0»,3,4] v) => (y)
      <float c = {«0.7|0.1»}> { a = Mul(q, c)  b = «Mul(k, c)|Neg(k)»  s = MatMul(a, b)
      w = «Softmax!LogSoftmax»(s)  y = MatMul(w, v) }""", (23,)),
    Family("AttentionHeads", f"""g (float[2,n,4] q, float[2,2,4] k) => (y) <{_HEADS}> {{
      a = Reshape(q, split)  b = Transpose<perm = [0,2,1,3]>(a)
      c = Reshape(k, split)  d = Transpose<perm = [«0,2,1,3!2,0,1,3|0,1,2,3»]>(c)
      e = Attention«|<scale = 0.3>|<is_causal = 1>»(b, d, d)
      f = Transpose<perm = [«0,2,1,3!0,2,3,1»]>(e)  y = Reshape(f, join) }}""", (23,)),
    Family("FusedMatMul", f"""g ({SINGLE}[n,3,3] a, {SINGLE}[«n,3,3|3,3!3»] b) => (y) {{
      t = Transpose<perm = [«0,2,1!0,1,2»]>(a)  y = MatMul(«t, b|b, t») }}"""),
    Family("FusedMatMulDiv", f"""g ({SINGLE}[2,n,3] a, {SINGLE}[«3,2!3»] b) => (y)
      <{SINGLE}«|[1]![1,1,1,1]» c = {{«3|-2!0»}}>
      {{ p = MatMul(a, b)  y = «Div(p, c)|Mul(c, p)!Div(c, p)» }}"""),
    _erf_gelu("GeluOrt", "«float!double»", (13, 21)),
    _tanh_gelu("FastGelu", "«float!double»", (13, 21)),
    Family("BiasGelu", """g (float[n,3] x, float[«3!1|n,1|1,3»] b) => (y) { s = Add(«x, b|b, x»)
      y = Gelu<approximate = "«none|tanh»">(s) }""", (20,), "GeluOrt,FastGelu"),
    Family("SkipLayerNormalization", f"""g ({SINGLE}[2,n,3] x, {SINGLE}[«2,n,3!n,3|3»] z,
      {SINGLE}[«3!1»] s) => («y!y, mean») {{ t = Add(x, z)
      y, mean = LayerNormalization«|<epsilon = 0.5>!<axis = 1>»(«t, s|t, s, s») }}""", (17, 21)),
    Family("AddZero", """g (float[n] x) => (y) <float«|[1]![1,1]» c = {«0|-0.0!1e-30»}>
      { y = «Add(x, c)|Add(c, x)|Sub(x, c)!Sub(c, x)» }"""),
    Family("MulZero", """g (float[n] x) => (y) <float«|[1]![1,1]» c = {«0!1e-30»}>
      { y = Mul(«x, c|c, x») }"""),
    Family("CastRoundTrip", """g (float[n] x) => (y)
      { a = Cast<to = «10|16!6|9»>(x)  y = Cast<to = «1!11»>(a) }"""),
    Family("MulMulMatMulBatched", """g (float[2,n,3] a, float[2,3,2] b) => (y)
      <float c = {«0.3|-2!0»}, float«![1,1,1,1]» d = {3}>
      { s = Mul(a, c)  t = «Mul|Div!Add»(b, d)  y = MatMul(s, t) }"""),
]  # fmt: skip
