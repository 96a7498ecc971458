from tests.operators.breaks import node

BREAKS = {
    "Pad.C1": node("Pad", [1], [1, 1], mode="wrap", opset=18),
    "Pad.C2": node("Pad", [1], [1, 1], [0, 0]),
    "Pad.C3": node("Pad", [1], [[1, 1]]),
    "Pad.C4": node("Pad", [1], [1, 1], None, [1]),
    "Pad.C5": node("Pad", [1], [1, 1, 1, 1], None, [0, 0]),
    "Pad.C6": node("Pad", [[1]], [1, 1]),
    "Pad.C7": node("Pad", [1], [-1, -1]),
    "Pad.C8": node("Pad", [1], [-1, 2], mode="edge"),
    "CenterCropPad.C1": node("CenterCropPad", [1], 2),
    "CenterCropPad.C2": node("CenterCropPad", [1], [-2]),
    "CenterCropPad.C3": node("CenterCropPad", [1], [2], axes=[1]),
    "CenterCropPad.C4": node("CenterCropPad", [1], [2, 2], axes=[0, -1]),
    "CenterCropPad.C5": node("CenterCropPad", [[1]], [2]),
}
