import numpy as np

from tests.operators.breaks import node

X, BOX = np.ones((1, 1, 2, 2), np.float32), [0.0, 0.0, 1.0, 1.0]

BREAKS = {
    "RoiAlign.C1": node("RoiAlign", X, [BOX], [0, 0]),
    "RoiAlign.C2": node("RoiAlign", X, [BOX], [1]),
    "RoiAlign.C3": node("RoiAlign", X, [[0.0, 0.0, np.inf, 1.0]], [0]),
    "RoiAlign.C4": node("RoiAlign", X, [BOX], [0], sampling_ratio=-1),
    "RoiAlign.C5": node("RoiAlign", X, [BOX], [0], mode="min"),
    "RoiAlign.C6": node("RoiAlign", X[..., :0], [BOX], [0]),
    "MaxRoiPool.C1": node("MaxRoiPool", X, [BOX], pooled_shape=(1, 1)),
    "MaxRoiPool.C2": node("MaxRoiPool", X, [[-1.0, *BOX]], pooled_shape=(1, 1)),
    "MaxRoiPool.C3": node("MaxRoiPool", X, [[np.nan, *BOX]], pooled_shape=(1, 1)),
    "MaxRoiPool.C4": node("MaxRoiPool", X, [[0.0, *BOX]], pooled_shape=(1,)),
    "NonMaxSuppression.C1": node("NonMaxSuppression", [[BOX]], [[[1.0, 2.0]]]),
    "NonMaxSuppression.C2": node("NonMaxSuppression", [[BOX]], [[[1.0]]], center_point_box=2),
    "NonMaxSuppression.C3": node("NonMaxSuppression", [[BOX]], [[[1.0]]], [1, 1]),
    "NonMaxSuppression.C4": node("NonMaxSuppression", [[BOX]], [[[1.0]]], 1, 1.5),
}
