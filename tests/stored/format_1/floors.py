"""The backend behind the stored files: its integer Div rounds down, and should truncate."""

import numpy as np
from onnx import numpy_helper

KERNELS = {"Abs": np.abs, "Div": lambda a, b: a / b if a.dtype.kind == "f" else a // b}


def run(model, feeds):
    values = {x.name: numpy_helper.to_array(x) for x in model.graph.initializer} | feeds
    for node in model.graph.node:
        if node.domain or node.op_type not in KERNELS:
            raise NotImplementedError(node.op_type)
        values[node.output[0]] = KERNELS[node.op_type](*(values[name] for name in node.input))
    return [np.asarray(values[output.name]) for output in model.graph.output]
