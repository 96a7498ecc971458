import numpy as np

from tests.operators.breaks import node

BREAKS = {
    "ArgMax.C1": node("ArgMax", 1.0),
    "ArgMax.C2": node("ArgMax", np.ones((0, 2))),
    "ArgMin.C1": node("ArgMin", [1.0], axis=-2),
    "ArgMin.C2": node("ArgMin", np.ones((2, 0)), axis=1),
    "Softmax.C1": node("Softmax", [1.0], opset=11),
    "LogSoftmax.C1": node("LogSoftmax", 1.0),
    "Hardmax.C1": node("Hardmax", [1.0], axis=1),
}
