"""NHWC convolution with uneven padding, then max and average pooling."""

import numpy as np

from refgraph.driver import CPU
from refgraph.dtype import DType
from refgraph.engine import InferenceSession
from refgraph.graph import DeviceRef, Graph, TensorType, Weight, ops

cpu = DeviceRef.CPU()


def run() -> list[np.ndarray]:
    rng = np.random.default_rng(19)
    kernel = Weight("kernel", DType.float32, [3, 3, 2, 4], cpu)
    bias = Weight("bias", DType.float32, [4], cpu)

    with Graph("cnn", input_types=[TensorType(DType.float32, [1, 7, 6, 2], cpu)]) as graph:
        image = graph.inputs[0].tensor
        features = ops.conv2d(image, kernel, stride=(1, 2), padding=(1, 0, 2, 1), bias=bias)
        graph.output(
            features,
            ops.max_pool2d(ops.relu(features), kernel_size=(2, 2), stride=2),
            ops.avg_pool2d(features, kernel_size=(3, 3), stride=2, padding=1),
            ops.avg_pool2d(features, kernel_size=(3, 3), stride=2, padding=1, count_boundary=False),
        )

    registry = {
        "kernel": rng.standard_normal((3, 3, 2, 4), dtype=np.float32),
        "bias": rng.standard_normal(4, dtype=np.float32),
    }
    model = InferenceSession(devices=[CPU()]).load(graph, weights_registry=registry)
    return [
        out.to_numpy() for out in model.execute(rng.standard_normal((1, 7, 6, 2), dtype=np.float32))
    ]
