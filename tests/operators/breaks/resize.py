import numpy as np

from tests.operators.breaks import node

X = [1.0, 2.0]

BREAKS = {
    "Resize.C1": node(
        "Resize", X, None, [2.0], coordinate_transformation_mode="half_pixel_symmetric", opset=18
    ),
    "Resize.C2": node("Resize", [True, False], None, [2.0], mode="linear"),
    "Resize.C3": node("Resize", X, None, [2.0], axes=(1,)),
    "Resize.C4": node("Resize", X, None, [2.0, 2.0], axes=(0, -1)),
    "Resize.C5": node("Resize", X, None, [[2.0]]),
    "Resize.C6": node("Resize", X, None, [2.0], [4]),
    "Resize.C7": node("Resize", X, None, None, [4, 4]),
    "Resize.C8": node("Resize", X, None, [np.nan]),
    "Resize.C9": node("Resize", np.zeros(0, np.float32), None, None, [4]),
    "Upsample.C1": node("Upsample", X, [2.0], mode="cubic", opset=9),
    "Upsample.C2": node("Upsample", ["a"], [2.0], mode="linear", opset=9),
    "Upsample.C3": node("Upsample", X, 2.0, opset=9),
    "Upsample.C4": node("Upsample", X, scales=(2.0, 2.0), opset=7),
    "Upsample.C5": node("Upsample", X, [0.5], opset=9),
}
