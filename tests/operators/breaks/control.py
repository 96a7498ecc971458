from tests.operators.breaks import graph


def branching(otherwise):
    return f"""g (bool[?] c, float x, int64 n) => (float y) {{
      y = If(c) <then_branch = t () => (float a) {{ a = Identity(x) }},
                 else_branch = e () => (b) {{ b = Identity({otherwise}) }}>
    }}"""


def looping(body):
    return f"""g (int64[?] n, float[1] x) => (y, s) {{
      y, s = Loop(n, "", x) <body = b (i, c, v) => (c, w, v) {{ {body} }}>
    }}"""


BREAKS = {
    "If.C1": graph(branching("x"), c=[True, True], x=1, n=1),
    "If.C2": graph(branching("n"), c=[True], x=1, n=1),
    "Loop.C1": graph(looping("w = Identity(v)"), n=[1, 2], x=[1]),
    "Loop.C2": graph(looping("w = Identity(i)"), n=[2], x=[1]),
    "Loop.C3": graph(looping("k = Constant<value_ints=[0]>() w = Unsqueeze(v, k)"), n=[2], x=[1]),
    "Loop.C4": graph(
        """g (int64 n, optional(float) x, float k) => (float y) {
          y = Loop(n, "", x) <body = b (i, c, optional(float) v) => (c, w) { w = Identity(k) }>
        }""",
        n=0,
        x=None,
        k=1,
    ),
}
