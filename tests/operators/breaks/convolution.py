import numpy as np

from tests.operators.breaks import node


def ones(*shape):
    return np.ones(shape, np.float32)


def filter_breaks(name, make):
    """`make` builds a node from `x`, `w` and attributes."""
    x, w = ones(1, 2, 4), ones(2, 2, 2)
    cases = [
        make(x, w, kernel_shape=(3,)),
        make(x, w, group=3),
        make(ones(1, 3, 4), w),
        make(ones(1, 2), ones(2, 2)),
        make(x, w, pads=(1,)),
        make(x, w, strides=(0,)),
        make(x, w, pads=(9, 9)) if name == "ConvTranspose" else make(x, w, dilations=(9,)),
    ]
    return {f"{name}.C{number}": case for number, case in enumerate(cases, 1)}


def plain(name):
    return lambda *inputs, **attributes: node(name, *inputs, **attributes)


def integer(x, w, *zero_points, **attributes):
    return node("ConvInteger", x.astype(np.uint8), w.astype(np.uint8), *zero_points, **attributes)


def linear(x, w, x_scale=1.0, w_scale=1.0, b=None, **attributes):
    zero, x, w = np.uint8(0), x.astype(np.uint8), w.astype(np.uint8)
    return node("QLinearConv", x, x_scale, zero, w, w_scale, zero, 1.0, zero, b, **attributes)


def deformed(x, w, *others, **attributes):
    return node("DeformConv", x, w, ones(1, 2, 3), *others, **attributes)


X, W = ones(1, 2, 4), ones(2, 2, 2)
DEPTHWISE = ones(2, 1, 2)

BREAKS = {
    **filter_breaks("Conv", plain("Conv")),
    "Conv.C8": node("Conv", X, W, auto_pad="SAME"),
    "Conv.C9": node("Conv", X, W, ones(3)),
    **filter_breaks("ConvTranspose", plain("ConvTranspose")),
    "ConvTranspose.C8": node("ConvTranspose", X, W, auto_pad="VALID", pads=(1, 0)),
    "ConvTranspose.C9": node("ConvTranspose", X, W, ones(2, 1)),
    "ConvTranspose.C10": node("ConvTranspose", X, W, strides=(2,), output_padding=(2,)),
    **filter_breaks("ConvInteger", integer),
    "ConvInteger.C8": integer(X, W, auto_pad=""),
    "ConvInteger.C9": integer(X, W, np.zeros(2, np.uint8)),
    "ConvInteger.C10": integer(X, W, None, np.zeros(3, np.uint8)),
    **filter_breaks("QLinearConv", linear),
    "QLinearConv.C8": linear(X, W, auto_pad="SAME"),
    "QLinearConv.C9": linear(X, W, x_scale=[1.0, 1.0]),
    "QLinearConv.C10": linear(X, W, w_scale=ones(2, 1)),
    "QLinearConv.C11": linear(X, W, b=np.zeros(3, np.int32)),
    **filter_breaks("DeformConv", deformed),
    "DeformConv.C8": deformed(X, W, ones(1)),
    "DeformConv.C9": deformed(X, W, offset_group=0),
    "DeformConv.C10": deformed(X, W, None, ones(1, 1, 3)),
    "CausalConvWithState.C1": node("CausalConvWithState", X, W, outputs=2),
    "CausalConvWithState.C2": node("CausalConvWithState", X, DEPTHWISE, dilation=0, outputs=2),
    "CausalConvWithState.C3": node("CausalConvWithState", X, DEPTHWISE, None, X, outputs=2),
    "CausalConvWithState.C4": node("CausalConvWithState", X, DEPTHWISE, activation="", outputs=2),
    "Col2Im.C1": node("Col2Im", [[["a"]]], [1, 1], [1, 1]),
    "Col2Im.C2": node("Col2Im", X, [[2, 3]], [1, 2]),
    "Col2Im.C3": node("Col2Im", X, [2, 3], [2]),
    "Col2Im.C4": node("Col2Im", X, [2, 4], [1, 2]),
    "Col2Im.C5": node("Col2Im", X, [2, 3], [1, 2], pads=(0, 0)),
    "Col2Im.C6": node("Col2Im", X, [2, 3], [0, 2]),
    "Col2Im.C7": node("Col2Im", X, [2, 3], [1, 9]),
}
