"""What the benchmark's models share: random weights, and a short way to write an ONNX graph."""

import numpy as np
from onnx import helper, numpy_helper


def random_weights(sizes, dtype):
    """One whose name ends in `scale` is near 1."""
    random = np.random.default_rng(0)
    return {
        name: (random.standard_normal(size, np.float32) / 30 + name.endswith("scale")).astype(dtype)
        for name, size in sizes.items()
    }


class Writer:
    """Calling it adds a node. An operand is a name, or the contents of a constant."""

    def __init__(self, weights):
        self._nodes, self._constants = [], dict(weights)

    def __call__(self, operator, *operands, outputs=None, **attributes):
        number = len(self._nodes)
        names = [x if isinstance(x, str) else f"c{number}_{i}" for i, x in enumerate(operands)]
        pairs = zip(names, operands, strict=True)
        self._constants.update((one, np.asarray(x)) for one, x in pairs if not isinstance(x, str))
        outputs = outputs or [f"v{number}"]
        self._nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs[0]

    def model(self, inputs, outputs, opset):
        """`inputs` has each one's dtype and shape, by name."""
        ports = [
            helper.make_tensor_value_info(name, code_of(dtype), shape)
            for name, (dtype, shape) in inputs.items()
        ]
        results = list(map(helper.make_empty_tensor_value_info, outputs))
        stored = [numpy_helper.from_array(x, name) for name, x in self._constants.items()]
        graph = helper.make_graph(self._nodes, "model", ports, results, stored)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def in_pytorch(weights, device):
    """A linear layer's `weight` is transposed, as PyTorch has it."""
    import torch

    return {
        name: torch.from_numpy(x.T.copy() if name.endswith("weight") else x).to(device)
        for name, x in weights.items()
    }
