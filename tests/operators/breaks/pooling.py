import numpy as np

from tests.operators.breaks import node

X = np.ones((1, 1, 2), np.float32)
PLACES = [[[0, 1]]]


def window_breaks(name):
    return {
        f"{name}.C1": node(name, X, kernel_shape=(1, 1)),
        f"{name}.C2": node(name, X, kernel_shape=(1,), strides=(1, 1)),
        f"{name}.C3": node(name, X, kernel_shape=(0,)),
        f"{name}.C4": node(name, X, kernel_shape=(4,)),
        f"{name}.C5": node(name, X, kernel_shape=(1,), auto_pad="same"),
    }


BREAKS = {
    **window_breaks("MaxPool"),
    "MaxPool.C6": node("MaxPool", X, kernel_shape=(1,), storage_order=2),
    **window_breaks("AveragePool"),
    **window_breaks("LpPool"),
    "LpPool.C6": node("LpPool", X, kernel_shape=(1,), p=0),
    "GlobalAveragePool.C1": node("GlobalAveragePool", X[0]),
    "GlobalMaxPool.C1": node("GlobalMaxPool", X[0]),
    "GlobalLpPool.C1": node("GlobalLpPool", X[0]),
    "GlobalLpPool.C2": node("GlobalLpPool", X, p=-1),
    "MaxUnpool.C1": node("MaxUnpool", X, PLACES, kernel_shape=(2, 2)),
    "MaxUnpool.C2": node("MaxUnpool", X, PLACES, kernel_shape=(2,), pads=(0,)),
    "MaxUnpool.C3": node("MaxUnpool", X, PLACES, kernel_shape=(2,), strides=(-1,)),
    "MaxUnpool.C4": node("MaxUnpool", X, PLACES, [1, 1, -3], kernel_shape=(2,)),
    "MaxUnpool.C5": node("MaxUnpool", X, [[[0]]], kernel_shape=(2,)),
    "MaxUnpool.C6": node("MaxUnpool", X, PLACES, [[1, 1, 3]], kernel_shape=(2,)),
    "MaxUnpool.C7": node("MaxUnpool", X, PLACES, [3], kernel_shape=(2,)),
    "MaxUnpool.C8": node("MaxUnpool", X, [[[0, 3]]], kernel_shape=(2,)),
}
