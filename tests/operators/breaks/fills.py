import numpy as np

from tests.operators.breaks import node

BREAKS = {
    "ConstantOfShape.C1": node("ConstantOfShape", 2),
    "ConstantOfShape.C2": node("ConstantOfShape", [2, -1]),
    "ConstantOfShape.C3": node("ConstantOfShape", [2], value=np.array([1, 2])),
    "Range.C1": node("Range", [0, 1], 5, 1),
    "Range.C2": node("Range", 0, 5, 0),
    "Range.C3": node("Range", *np.float16([0, 5, 1]), stash_type=7),
    "EyeLike.C1": node("EyeLike", [1, 2]),
    "OneHot.C1": node("OneHot", [0], [2, 2], [0, 1]),
    "OneHot.C2": node("OneHot", [0], np.nan, [0, 1]),
    "OneHot.C3": node("OneHot", [0], 2, [0, 1, 2]),
    "OneHot.C4": node("OneHot", [0], 2, [0, 1], axis=2),
}
