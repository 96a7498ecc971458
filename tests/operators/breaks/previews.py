import numpy as np

from refgraph.ir import Node, Port, Region
from tests.operators.breaks import node
from tests.support import NEWEST

HEAD = np.ones((1, 1, 2, 2), np.float32)
FLATTEN = Region(
    "flat", (Port("s"),), (Node("Flatten", ("s",), ("t",), opset=NEWEST),), (Port("t"),)
)


def flex(q=HEAD, k=HEAD, **attributes):
    return node("FlexAttention", q, k, k, domain="ai.onnx.preview", **attributes)


def steps(op, states, **attributes):
    def step(rate=0.5, x=(1.0, 2.0), outputs=1 + states, **changed):
        given = [x, *[[1.0, 2.0]] * (1 + states)]
        options = {"outputs": outputs, "domain": "ai.onnx.preview.training"}
        return node(op, rate, 1, *given, **options, **attributes | changed)

    cases = [step(rate=[0.5, 0.5]), step(outputs=1), step(x=np.ones(2)), step(x=[1.0] * 3)]
    cases += [step(mode="fast")] if op == "Momentum" else []
    return {f"{op}.C{number}": case for number, case in enumerate(cases, 1)}


BREAKS = {
    "FlexAttention.C1": flex(q=HEAD[0]),
    "FlexAttention.C2": flex(k=np.ones((1, 2, 2, 2), np.float32)),
    "FlexAttention.C3": flex(softmax_precision=7),
    "FlexAttention.C4": flex(score_mod=FLATTEN),
    **steps("Momentum", 1, alpha=0.5, beta=1.0, mode="standard", norm_coefficient=0.0),
    **steps("Adagrad", 1),
    **steps("Adam", 2),
}
