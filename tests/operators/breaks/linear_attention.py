import numpy as np

from tests.operators.breaks import node

X = np.ones((1, 2, 6), np.float32)


def linear(*inputs, **changes):
    attributes = {"q_num_heads": 2, "kv_num_heads": 2, "update_rule": "linear", **changes}
    return node("LinearAttention", X, X, X, *inputs, outputs=2, **attributes)


BREAKS = {
    "LinearAttention.C1": linear(None, None, X, update_rule="delta"),
    "LinearAttention.C2": linear(q_num_heads=4),
    "LinearAttention.C3": linear(q_num_heads=3),
    "LinearAttention.C4": linear(v_num_heads=-2),
    "LinearAttention.C5": linear(update_rule="gated"),
}
