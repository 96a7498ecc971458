"""Families of graphs for the patterns of decoders, written as `pattern_cases.py` says."""

from tests.passes.support import Family

REAL = "«float|float16!double»"
CUTS = """int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] end = {99},
  int64[1] last = {-1}"""
QKV = "float[2,4,n,2] q, float[2,4,n,2] k, float[2,4,n,2] v"


def _rotations(pattern, dtype, opsets):
    return [
        Family(pattern, f"""g ({dtype}[«2|b»,2,n,4] x, {dtype}[«1,n,2|n,2|1,1,2»] f,
          {dtype}[«1,n,2|n,2|1,1,2»] h) => (y) <{CUTS}, int64[1] before = {{«-3|0»}}> {{
          angles = Concat<axis = -1>(«f, f!f, h»)  c = Cos(angles)  s = «Sin!Softmax»(angles)
          cos = Unsqueeze(c, before)  sin = Unsqueeze(s, before)
          «a = Slice(x, zero, two, last)  b = Slice(x, two, end, last)
          |a, b = Split<axis = 3, num_outputs = 2>(x)!b, a = Split<axis = 3, num_outputs = 2>(x)»
          minus = «Neg!Abs»(b)  turned = Concat<axis = -1>(«minus, a!a, minus»)
          p = Mul(«x, cos|cos, x»)  q = Mul(turned, sin)  y = Add(«p, q|q, p») }}""", opsets),
        Family(pattern, f"""g (float[2,«2,3|3,2»,4] x, float[«1,1,1,2|2,1,1,2!1,1,1,1»] cos,
          float[«1,1,1,2|2,1,1,2!1,1,1,1»] sin) => (y) <{CUTS}> {{
          a = Slice(x, zero, two, last)  b = Slice(x, «two, end!zero, two», last)
          ac = Mul(a, cos)  bs = Mul(b, sin)  bc = Mul(b, cos)  as = Mul(sin, a)
          p = Sub(«ac, bs!bs, ac»)  q = Add(as, bc)
          y = Concat<axis = «3|-1!2»>(p, q) }}""", opsets),
        Family(pattern, f"""g (float[1,2,2,4] x) => (y) <{CUTS}, int64[4] whole = {{0,0,0,4}},
          float[«2,4|2,1,4»] cos = {{0.5, «0.5!0.25», 1, 1, 0, 0, -1, -1}},
          float[«2,4|2,1,4»] sin = {{0.1, 0.1, 0, «0!-0.0», 1, 1, 2, 2}},
          int64[1] at = {{«-1|4!3»}}> {{
          a = Slice(x, zero, end, last, two)  b = Slice(x, «one!zero», end, last, two)
          minus = Neg(b)  l = Unsqueeze(minus, at)  r = Unsqueeze(a, at)
          pairs = Concat<axis = «-1!3»>(l, r)  turned = Reshape(pairs, whole)
          p = Mul(x, cos)  q = Mul(turned, sin)  y = Add(p, q) }}""", opsets),
        Family(pattern, f"""g (float[1,2,2,4] x, float[«2,2|2,1,2!2,2,2»] cos,
          float[«2,2|2,1,2!2,2,2»] sin) => (y) <{CUTS}, int64[4] whole = {{0,0,0,4}}> {{
          a = Slice(x, zero, end, last, two)  b = Slice(x, one, end, last, two)
          ac = Mul(a, cos)  bs = Mul(b, sin)  bc = Mul(b, cos)  as = Mul(sin, a)
          p = Sub(ac, bs)  q = Add(as, bc)  l = Unsqueeze(p, last)  r = Unsqueeze(q, last)
          pairs = Concat<axis = -1>(«l, r!r, l»)  y = Reshape(pairs, whole) }}""", opsets),
    ]  # fmt: skip


def _guarded(pattern, dtype, opsets):
    return Family(pattern, f"""g ({dtype}[2,2,n,4] q, {dtype}[2,2,4,m] k, {dtype}[2,2,m,4] v,
      bool[«2,1,n,m|2,1,1,m|n,m!2,1,j,m»] seen) => (y)
      <{dtype} zero = {{0}}, float low = {{«-1e4|-inf»}},
      {dtype} fill = {{«0!15360»}}> {{
      hidden = CastLike(low, zero)  mask = Where(seen, zero, hidden)
      p = MatMul(q, k)  b = Add(p, mask)  w = Softmax(b)  bad = IsNaN(«w!b»)
      safe = Where(bad, fill, w)  y = MatMul(safe, v) }}""", opsets)  # fmt: skip


DECODER_FAMILIES = [
    *_rotations("RotaryEmbedding", REAL, (23,)),
    *_rotations("ContribRotaryEmbedding", "«float!float16»", (18, 21)),
    Family("RotaryEmbeddingPartial", f"""g (float[1,2,n,5] x, float[1,n,1] cos, float[1,n,1] sin)
      => (y) <{CUTS}> {{ a = Slice(x, zero, two, last)  b = Slice(x, «two!one», end, last)
      r = RotaryEmbedding«|<interleaved = 1>»(a, cos, sin)
      y = Concat<axis = «3|-1»>(«r, b!b, r») }}""", (23,)),
    Family("RotaryEmbeddingHeads", """g (float[«2,2,8|2,2,2,4|4,8»] x, float[2,2,2] cos,
      float[2,2,2] sin) => (y) <int64[4] split = {2,2,2,4}> { a = Reshape(x, split)
      b = Transpose<perm = [«0,2,1,3!1,0,2,3»]>(a)
      y = RotaryEmbedding«|<interleaved = 1>»(b, cos, sin) }""", (23,)),
    _guarded("Attention", REAL, (23, 24)),
    _guarded("MultiHeadAttention", "«float!float16»", (18, 21)),
    Family("Attention", """g (float[2,2,n,4] q, float[2,«1|2»,4,3] k, float[2,«1|2»,3,4] v) => (y)
      <float c = {«0.5!4»}, float cap = {«2|50!-2»}> { p = MatMul(q, k)  s = Mul(p, c)
      d = Div(s, cap)  t = «Tanh!Sigmoid»(d)  u = Mul(t, cap)  w = Softmax(u)
      y = MatMul(w, v) }""", (23,)),
    Family("AttentionGQA", """g (float[2,4,n,3] q, float[2,2,m,3] k, float[2,2,m,3] v) => (y)
      <int64[1] at = {«2|-3!1»}, int64[5] times = {«1,1,2,1,1!1,1,1,1,1»}, int64[1] four = {4}> {
      first = Shape<end = 1>(q)  rest = Shape<start = 2>(k)  s = Concat<axis = 0>(first, four, rest)
      a = Unsqueeze(k, at)  b = «Expand|Tile»(a, times)  c = Reshape<allowzero = 1>(b, s)
      d = Unsqueeze(v, at)  e = «Expand|Tile»(d, times)  f = Reshape<allowzero = 1>(e, s)
      y = Attention«|<scale = 0.3>»(q, c, f) }""", (23, 24)),
    Family("AttentionCache", f"""g ({QKV}, float[2,4,«m|2»,2] old_k, float[2,4,«m|2»,2] old_v)
      => («y|y, keys, values|y, values») {{
      keys = Concat<axis = «2|-2»>(old_k, k)  values = Concat<axis = 2>(«old_v, v!v, old_v»)
      y = Attention«|<scale = 0.3>!<is_causal = 1>»(q, keys, values) }}""", (23, 24)),
    Family("AttentionCache", f"""g ({QKV}, float[2,4,m,2] old_k, float[2,4,m,2] old_v) => (y, z) {{
      keys = Concat<axis = 2>(old_k, k)  values = Concat<axis = 2>(old_v, v)
      «y = Attention(q, keys, values)  z = Neg(keys)
      !z = Neg(keys)  y = Attention(q, keys, values)» }}""", (23,)),
    Family("AttentionCausal", f"""g ({QKV}, float[2,4,m,2] old_k, float[2,4,m,2] old_v)
      => (y, keys, values) <int64 zero = {{0}}, int64 one = {{1}}, int64[1] column = {{1}},
      float open = {{«0!1»}}, float shut = {{«-inf!-3.4028234663852886e38»}}> {{
      a = Shape<start = 2, end = 3>(q)  b = Shape<start = 2, end = 3>(old_k)
      n = Squeeze(a)  m = Squeeze(b)  all = Add(n, m)  j = Range(zero, all, one)
      «r = Range(m, all, one)|from = Range(zero, n, one)  r = Add(from, m)!r = Range(zero, n, one)»
      i = Unsqueeze(r, column)
      «seen = LessOrEqual(j, i)|seen = GreaterOrEqual(i, j)|ahead = Greater(j, i)  seen = Not(ahead)
      !seen = Less(j, i)|seen = LessOrEqual(i, j)|seen = Greater(j, i)»
      mask = Where(seen, open, shut)
      y, keys, values = Attention(q, k, v, mask, old_k, old_v) }}""", (23, 24)),
    Family("AttentionCausal", """g (float[1,2,2,2] q, float[1,2,2,2] k) => (y)
      <«bool[2,2] mask = {1,0,1,1}|float[1,2,2] mask = {0,-inf,0,0}!bool[2,2] mask = {1,1,0,1}
      |bool[2,2] mask = {0,0,1,0}|float[2,2] mask = {0,-1e4,0,0}|bool[1,2] mask = {1,0}
      |bool[2,2,2] mask = {1,0,1,1,1,1,1,1}»> { y = Attention(q, k, k, mask) }""", (23,)),
    Family("AttentionCausal", f"""g ({QKV}) => (y) <bool yes = {{«1!0»}},
      int64 at = {{1}}> {{ n = Shape<start = 2, end = 3>(q)  s = Concat<axis = 0>(n, n)
      all = Expand(yes, s)  mask = Trilu<upper = «0!1»>(«all!all, at»)
      y = Attention(q, k, v, mask) }}""", (23,)),
    Family("AttentionCausal", f"""g ({QKV}) => (y) <float shut = {{«-inf!-1e4»}},
      int64 at = {{«1!0|2»}}> {{ n = Shape<start = 2, end = 3>(q)  s = Concat<axis = 0>(n, n)
      all = Expand(shut, s)  mask = Trilu(all, at)  y = Attention(q, k, v, mask) }}""", (23,)),
    Family("AttentionHeads", """g (float[2,n,4,2] q, float[2,n,2,2] k, float[2,2,m,2] old)
      => (y, keys, values) <int64[3] join = {0,0,8}, int64[4] order = {«0,0,1,1!0,1,0,1»},
      float zero = {«0!1»}, int64[1] axes = {«2!3»}> {
      a = Transpose<perm = [0,2,1,3]>(q)  b = Transpose<perm = [0,2,1,3]>(k)
      c, keys, values = Attention(a, b, b, , old, old)
      d = Mul(«values!keys», zero)  e = ReduceSum(d, axes)  blank = Gather<axis = 1>(e, order)
      bad = IsNaN(c)  f = Where(bad, blank, c)
      t = Transpose<perm = [0,2,1,3]>(f)  y = Reshape(t, join) }""", (23,)),
    Family("AttentionWithoutGuard", f"""g ({QKV}) => (y) <float«|[1]![1,1,1,1,1]» zero = {{0}}> {{
      a = Attention(q, k, v)  bad = IsNaN(«a!q»)  y = Where(bad, zero, a) }}""", (23,)),
    Family("MaskedFill", """g (float[n,3] x, bool[«3|n,3»] c) => (y) <float low = {«-inf!-1e4»}>
      { a = Where(«c, x, low|c, low, x»)  y = «Softmax!Tanh»(a) }"""),
]  # fmt: skip
