"""For each pattern, families of graphs.

`«a|b!c|d»` is a choice: with `a` or `b` the pattern has to apply, and `c` or `d` makes a near miss
that it has to leave. Equal choices in one text are made alike.
"""

from tests.passes.decoder_cases import DECODER_FAMILIES
from tests.passes.support import Family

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
    *DECODER_FAMILIES,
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
    Family("MulMulMulScalar", """g (float[n,3] a, float[3] b) => (y)
      <float c = {«0.3|-2!0»}, float«![1,1,1]» d = {3}>
      { s = Mul(a, c)  t = «Mul|Div!Add»(b, d)  y = Mul(s, t) }"""),
    Family("QuickGelu", """g («float!double»[n,3] x, «float!double»[n,3] z) => (y)
      <«float!double» c = {1.702}>
      { «s = Sigmoid(x)|t = Mul(c, x)  s = Sigmoid(t)!s = Sigmoid(z)|s = Tanh(x)»
      y = Mul(«x, s|s, x») }"""),
    Family("FusedConv", f"""g ({SINGLE}[n,2,3] x, {SINGLE}[2,2,2] w, {SINGLE}[2] b) => (y)
      {{ c = Conv«|<pads = [1,0]>»(«x, w|x, w, b»)  y = «Relu!Abs»(c) }}"""),
    Family("SkipLayerNormalization", """g (float[2,n,3] x, float[2,n,3] z, float[3] s) => (y) {
      t = Add(x, z)  «a = LayerNormalization(t, s)  b = Neg(t)
      !b = Neg(t)  a = LayerNormalization(t, s)»  y = Sub(a, b) }""", (17,)),
    Family("SkipSimplifiedLayerNormalization", """g (float[2,n,3] x, float[«2,n,3!n,3»] z,
      float[«3!1»] s) => («y|y, t») { t = Add(x, z)
      y = RMSNormalization«|<epsilon = 0.5>!<axis = 1>»(t, s) }""", (23,)),
    Family("SkipSimplifiedLayerNormalization", """g (float[n,3] x, float[n,3] z, float[3] s)
      => («y|y, t») <float eps = {«1e-6|1!-1»}, int64[1] axes = {«-1|1!0»}> {
      t = Add(x, z)  q = Mul(t, t)  v = ReduceMean(q, axes)  e = Add(v, eps)  r = Sqrt(e)
      u = Div(«t!x», r)  y = Mul(«u, s|s, u») }""", (18,)),
    Family("BatchNormalization", """g (float[n,2,3] x) => (y) <float[2] scale = {«1!2», 1},
      float[2] shift = {«0|3», 0}, float[2] mean = {«0!1|-0.0», 0}, float[2] var = {«1!4», 1}>
      { y = BatchNormalization«<epsilon = 0.0>!»(x, scale, shift, mean, var) }""", (15,)),
    Family("ReshapeTransposeReshape", """g (float[n,2,m,3] x) => (y) <int64[1] any = {-1},
      int64[1] two = {2}, int64[1] three = {3}> {
      n = Shape<end = 1>(x)  m = Shape<start = 2, end = 3>(x)
      s = Concat<axis = 0>(«any, m, three!any, three, m»)  f = Reshape(x, s)
      t = Transpose<perm = [«0,2,1!1,0,2»]>(f)
      u = Concat<axis = 0>(«n, two, three, m|n, two, three, any!two, n, three, m|n, two, m, three»)
      y = Reshape«|<allowzero = 1>»(t, u) }""", (21,)),
    Family("ReshapeTransposeReshape", """g (float[«1,2,2,4,3|2,2,4,3|48»] x) => (y)
      <int64[3] s = {4,4,3}, int64[4] u = {«2,2,3,4|1,4,3,4!2,2,4,3»}>
      { f = Reshape(x, s)  t = Transpose<perm = [0,2,1]>(f)  y = Reshape(t, u) }"""),
    Family("TransposeEqualReshape", """g (float[n,«1!2|m»,3] x) => (y)
      { y = Transpose<perm = [«1,0,2|0,2,1!2,1,0»]>(x) }"""),
    Family("ShapeOfInput", """g (float[n,m] x) => (y)
      { a = «Neg(x)|Abs(x)!Concat<axis = 1>(x, x)|NonZero(x)»
      y = Shape«|<start = 1>»(a) }""", (15, 21)),
    Family("ShapeBasedStaticExpand", """g (float[«n,1!1,1|m,1»] x, float[n,«3!k»] z) => (y)
      { s = Shape(z)  y = Expand(x, s) }"""),
    Family("ShapeBasedReshapeIsSqueeze", """g (float[«n,m|1,n,1,m!m,n»] x, float[n,1,m] z) => (y)
      { s = Shape(z)  y = Reshape<allowzero = 1>(x, s) }""", (14, 21)),
    Family("SwapRangeAddScalar", """g (float[n] x, float[m] z, int64 k) => (y)
      <int64 zero = {«0!1»}, int64 one = {«1!2»}> { a = Size(x)  b = Size(z)
      r = Range(zero, a, one)  y = Add(«r, b|b, r!r, k») }"""),
    Family("GathersSplit", """g (float[n,«3!4|m»] x) => (y, z) <int64[1] a = {«0|-3!1»},
      int64[2] b = {«1,2|1,-1!2,1»}>
      { y = Gather<axis = 1>(x, a)  z = Gather<axis = -1>(x, b) }"""),
    Family("SplitConcat", """g (float[«4|n»,4] x) => (y) <int64[2] s = {«1,3|2,2»}>
      { a, b = Split<axis = «1|-1»>(x, s)  y = Concat<axis = 1>(«a, b!b, a|a, b, a») }"""),
    Family("SplitConcat", """g (float[n,4] x) => (y) <int64[1] i = {«0!1»}, int64[1] j = {«2!3»},
      int64[1] k = {2}, int64[1] l = {«4|99!3»}, int64[1] axis = {1}>
      { a = Slice(x, i, j, axis)  b = Slice(x, k, l, axis)  y = Concat<axis = -1>(a, b) }"""),
    Family("SliceSlice", """g (float[n,4] x) => (y) <int64[1] a = {«0|1|-1»},
      int64[1] b = {«3|-9»}, int64[1] first = {«0|-2!1|-1»}, int64[1] second = {«1|-1»},
      int64[1] step = {«1|2|-1»}>
      { s = Slice(x, a, b, first)  y = Slice(s, a, b, second, step) }"""),
    Family("TransposeGather", """g (float[2,3,4] x) => (y) <int64«![1]» i = {«0|-1»}>
      { t = Transpose«|<perm = [1,0,2]>|<perm = [2,0,1]>»(x)
      y = Gather<axis = «0|1|-1»>(t, i) }"""),
    Family("SequenceConstructAt", """g (float[n] a, float[n] b, int64 k) => (y)
      <int64 i = {«0|1|-2»}> { s = SequenceConstruct(a, b)  y = SequenceAt(s, «i!k») }"""),
    Family("ShapeBasedMatMulToMul", f"""g ({NUMBER}[«n,3|3»,«1!2»] a, {NUMBER}[«1!2»«,4|,1!»] b)
      => (y) {{ y = MatMul(a, b) }}"""),
    Family("ShapeBasedExpandBroadcastMatMul", """g (float[«1,3,3|3,3!1,1,3»] x,
      float[«2,3,3!1,3,3|3,3»] z) => (y) <int64[3] s = {2,3,3}>
      { e = Expand(x, s)  y = MatMul(«e, z|z, e») }"""),
    Family("ReshapeMatMulReshape", """g (float[«2,n,3!2,3,n|n,2,3»] a, float[3,4] b) => (y)
      <int64[2] s = {-1,3}, int64[3] t = {«2,-1,4!4,-1,2»}>
      { r = Reshape(a, s)  p = MatMul(r, b)  y = Reshape(p, t) }"""),
    Family("ReshapeMatMulReshape", """g (float[2,3,1,2] a, float[«2,3!3,2|6,1»,2,4] b) => (y)
      <int64[3] s = {6,1,2}, int64[3] u = {6,2,4}, int64[4] t = {«2,3!3,2»,1,4}>
      { r = Reshape(a, s)  q = Reshape(b, u)  p = MatMul(r, q)  y = Reshape(p, t) }"""),
    Family("SwapUnary", """g (float[n,2,3] x) => (y) <int64[2] s = {-1,3}, int64[2] t = {-1,2}> {
      a = Reshape(x, s)  b = «Tanh|Cast<to = 11>!Softmax»(a)  y = Reshape(b, t) }"""),
    Family("SwapUnary", """g (float[n,2,3] x) => (y) { a = Transpose(x)
      b = «Neg|Elu<alpha = 2.0>!Softmax»(a)  y = Transpose«|<perm = [1,0,2]>»(b) }"""),
    Family("ReshapeReshapeBinary", """g (float[n,6] x, float[«n,6!n,2,3|6,n»] z) => (y)
      <int64[2] s = {-1,3}> { a = Reshape(x, s)  b = «Reshape(z, s)!Neg(a)»
      y = «Add|Sub|Less»(«a, b|b, a») }"""),
    Family("ReshapeBinaryReshape", """g (float[2,6] x, float[«4,3|1!3|4,1|1,1,1»] z) => (y)
      <int64[2] s = {4,3}, int64[2] t = {«2,6|-1,6!6,2»}>
      { a = Reshape(x, s)  b = «Add|Sub|Div»(«a, z|z, a»)  y = Reshape(b, t) }"""),
    Family("ReshapeBinaryReshape", """g (int64[1] x, int64 k) => (y) <int64[1] axes = {0}>
      { a = «Squeeze(x)!ReduceMax<keepdims = 0>(x)»  b = Mul(a, k)  y = Unsqueeze(b, axes) }"""),
    Family("ExpandSwap", """g (float[n,1] x, float[«1|n,1!3»] z, bool[«1|n,1!3»] c) => (y)
      <int64[«3] s = {2,1,3}|2] s = {1,3}»> { e = Expand(x, s)
      y = «Sub(z, e)|Mul(e, z)|Where(c, e, z)!Softmax(e)» }"""),
    Family("ExpandSwap", """g (float[«2!n»,1] x) => (y) <int64[2] s = {1,«3!0»}>
      { e = Expand(x, s)  y = Cast<to = 11>(e) }"""),
    Family("ConcatTwiceUnary", """g (float[n,2] x, float[n,2] z) => (y)
      { c = Concat<axis = «0|-1»>(«x, x!x, z»)  y = «Cos|Neg!Softmax»(c) }"""),
    Family("CastOpCast", """g («float16!int16|double»[n,3] x, float16[3] z) => (y)
      { a = Cast<to = 1>(x)  b = Cast<to = 1>(z)
      s = «Add(a, b)|Div(b, a)|Softmax<axis = -1>(a)|Sigmoid(a)!Floor(a)»
      y = Cast<to = «10!11|6»>(s) }"""),
    Family("CastOpCast", """g (float16[n] x) => (y) <float c = {«0.5!0.1|1e6»}>
      { a = Cast<to = 1>(x)  s = Mul(a, c)  y = Cast<to = 10>(s) }"""),
    Family("CastLayerNormalizationCast", """g («float16!double»[n,3] x) => (y)
      <float[3] s = {«1|0.5!0.1», 1, 1}> { a = Cast<to = 1>(x)
      b = «LayerNormalization|RMSNormalization»«|<epsilon = 0.5>!<stash_type = 16>»(a, s)
      y = Cast<to = «10!11»>(b) }""", (23,)),
    Family("NotWhere", """g (bool[n] c, float[n] a, float[«n|1»] b) => (y)
      { d = «Not(c)!Xor(c, c)»  y = Where(d, a, b) }"""),
    Family("ClipClip", """g (float[n,3] x, float k) => (y) <float a = {«-1|0»}, float b = {1},
      float c = {«-0.5|0.5»}, float d = {«0.75|6»}> { s = Clip(«x, a, b|x, a|x, , b!x, k, b»)
      y = Clip(«s, c, d|s, c|s, , d») }"""),
    Family("ClipClip", """g (float[n,3] x) => (y) <float a = {«0!-0.0|2»}, float zero = {0},
      float one = {1}> { s = Clip(x, a)  y = Clip(s, zero, one) }"""),
    Family("LeakyRelu", """g («float!double»[n,3] x) => (y) <«float!double» zero = {«0!1»},
      «float!double»«|[1]![1,1,1]» k = {«0.1|2!0|-1»}>
      { up = «Greater(x, zero)|Less(zero, x)!Less(x, zero)»  low = Mul(k, x)
      y = Where(up, x, low) }"""),
    Family("ReduceReshape", """g (float[2,3,4] x) => (y) <int64[1] axes = {«1|-2»},
      int64[2] s = {«2,4|0,-1!4,2»}> { r = «ReduceSum|ReduceMax|ReduceMean»(x, axes)
      y = Reshape(r, s) }""", (18, 21)),
    Family("ReduceReshape", """g (float[1,2,n,3] x) => (y)
      { r = ReduceL1<axes = [2]>(x)  y = Squeeze<axes = [«2|-2!0»]>(r) }""", (11,)),
]  # fmt: skip
