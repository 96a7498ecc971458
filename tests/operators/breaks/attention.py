import numpy as np

from tests.operators.breaks import node


def ones(*shape):
    return np.ones(shape, np.float32)


X, PACKED, TABLE = ones(1, 2, 3, 4), ones(1, 3, 8), ones(3, 2)

BREAKS = {
    "Attention.C1": node("Attention", X, ones(1, 2, 3, 5), X),
    "Attention.C2": node("Attention", PACKED, PACKED, PACKED),
    "Attention.C3": node("Attention", ones(1, 3, 3, 4), X, X),
    "Attention.C4": node("Attention", X, X, X, ones(3, 4)),
    "Attention.C5": node("Attention", X, X, X, None, X),
    "Attention.C6": node("Attention", X, X, X, left_window_size=-2),
    "Attention.C7": node("Attention", X, X, X, None, None, None, [4]),
    "RotaryEmbedding.C1": node("RotaryEmbedding", X, TABLE, TABLE),
    "RotaryEmbedding.C2": node("RotaryEmbedding", PACKED, TABLE, TABLE, [[0, 1, 2]], num_heads=3),
    "RotaryEmbedding.C3": node("RotaryEmbedding", X, TABLE, TABLE, rotary_embedding_dim=3),
    "RotaryEmbedding.C4": node("RotaryEmbedding", X, TABLE, TABLE, [[0, 1]]),
    "RotaryEmbedding.C5": node("RotaryEmbedding", X, TABLE, TABLE, [[0, 1, 3]]),
}
