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


X, W = ones(1, 2, 4), ones(2, 2, 2)

BREAKS = {
    **filter_breaks("Conv", plain("Conv")),
    "Conv.C8": node("Conv", X, W, auto_pad="SAME"),
    "Conv.C9": node("Conv", X, W, ones(3)),
    **filter_breaks("ConvTranspose", plain("ConvTranspose")),
    "ConvTranspose.C8": node("ConvTranspose", X, W, auto_pad="VALID", pads=(1, 0)),
    "ConvTranspose.C9": node("ConvTranspose", X, W, ones(2, 1)),
    "ConvTranspose.C10": node("ConvTranspose", X, W, strides=(2,), output_padding=(2,)),
}
