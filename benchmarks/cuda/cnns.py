"""A residual network of ResNet-18's shape with random weights, as an ONNX model and in PyTorch.
Its batch norms are folded into the convolutions, as exporters do."""

import numpy as np

from benchmarks.cuda import models

WIDTHS = (64, 64, 128, 128, 256, 256, 512, 512)
"""Of the blocks. One that widens also halves the image."""


def weights(widths):
    kernels = {"stem": (widths[0], 3, 7, 7), "classes": (1000, widths[-1], 1, 1)}
    for i, (before, width) in enumerate(zip((widths[0], *widths), widths, strict=False)):
        kernels |= {f"{i}.first": (width, before, 3, 3), f"{i}.second": (width, width, 3, 3)}
        kernels |= {f"{i}.skip": (width, before, 1, 1)} if width != before else {}
    biases = {f"{name}.bias": size[:1] for name, size in kernels.items()}
    return models.random_weights(kernels | biases, np.float32)


def _network(widths, given, x, convolve, op):
    """`op` has Relu, Add, MaxPool and GlobalAveragePool."""

    def layer(x, name, stride=1):
        return convolve(x, name, f"{name}.bias", stride, given[name].shape[-1] // 2)

    x = op("MaxPool", op("Relu", layer(x, "stem", 2)))
    for i in range(len(widths)):
        stride = 2 if f"{i}.skip" in given else 1
        y = layer(op("Relu", layer(x, f"{i}.first", stride)), f"{i}.second")
        x = op("Relu", op("Add", y, layer(x, f"{i}.skip", 2) if stride == 2 else x))
    return layer(op("GlobalAveragePool", x), "classes")


def model(widths, given):
    write, pool = models.Writer(given), {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}

    def convolve(x, kernel, bias, stride, pad):
        return write("Conv", x, kernel, bias, strides=[stride] * 2, pads=[pad] * 4)

    def op(name, *operands):
        return write(name, *operands, **(pool if name == "MaxPool" else {}))

    inputs = {"images": (np.float32, ["batch", 3, "height", "width"])}
    return write.model(inputs, [_network(widths, given, "images", convolve, op)], opset=21)


def in_pytorch(widths, given, device):
    import torch
    from torch.nn import functional

    w = models.in_pytorch(given, device)
    functions = {
        "Relu": functional.relu,
        "Add": torch.add,
        "MaxPool": lambda x: functional.max_pool2d(x, 3, 2, 1),
        "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    }

    def convolve(x, kernel, bias, stride, pad):
        return functional.conv2d(x, w[kernel], w[bias], stride, pad)

    return lambda images: _network(widths, w, images, convolve, lambda f, *x: functions[f](*x))
