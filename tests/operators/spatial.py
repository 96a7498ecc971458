"""What the tests of windows, images and signals share."""

from dataclasses import dataclass, field, replace

import numpy as np
from hypothesis import strategies as st

from refgraph.ir import Port, Tensor, dims
from refgraph.ir.values import shapes_differ
from refgraph.onnx import from_proto
from refgraph.oracle import judge
from refgraph.semantics.shapes import unknown
from refgraph.semantics.verify import verify
from tests import support


@dataclass
class Case:
    """One node and its operands."""

    op: str
    inputs: list
    attributes: dict = field(default_factory=dict)

    def model(self):
        return support.one_node(self.op, *self.inputs, **{"opset": 22, **self.attributes})

    def result(self):
        return support.apply(self.op, *self.inputs, **{"opset": 22, **self.attributes})

    def judged(self, *results):
        model, feeds = self.model()
        return judge(from_proto(model), feeds, results)

    def allows(self, result, dtype=np.float32):
        judgement = self.judged(np.asarray(result, dtype))
        assert judgement.verdict in ("conforms", "violation"), judgement
        return judgement.verdict == "conforms"

    def assert_onnxruntime_conforms(self):
        judgement = self.judged(*support.onnxruntime_run(*self.model()))
        assert judgement.verdict == "conforms", judgement
        assert not judgement.undefined, judgement

    def symbolic_shape(self):
        """The inferred shape when each size of the first input is a symbol: `a`, `b` and so on.
        The other inputs are constants."""
        model, feeds = self.model()
        program, (name, x), *others = from_proto(model), *feeds.items()
        port = Port(name, Tensor(x.dtype, tuple(map(dims.symbol, "abcdef"[: x.ndim]))))
        main = replace(program.main, inputs=(port,), constants=dict(others))
        return verify(replace(program, main=main)).outputs[0].shape

    def shape(self):
        result = self.result()
        return (result[0] if isinstance(result, list) else result).shape

    def assert_vague_types_are_accepted(self):
        """With no contents known, and with sizes or ranks forgotten, inference is not wrong."""
        program, shape = from_proto(self.model()[0]), self.shape()
        for forget in (lambda sizes: sizes, lambda sizes: unknown(len(sizes)), lambda _: None):
            for kept in ((), program.main.inputs[:1], program.main.inputs[1:]):
                ports = tuple(
                    x if x in kept else Port(x.name, Tensor(x.type.dtype, forget(x.type.shape)))
                    for x in program.main.inputs
                )
                typed = verify(replace(program, main=replace(program.main, inputs=ports)))
                assert not shapes_differ(typed.outputs[0].shape, shape)

    def assert_shape_is_inferred(self):
        sizes = dict(zip("abcdef", np.shape(self.inputs[0]), strict=False))
        assert tuple(dims.substitute(dim, sizes) for dim in self.symbolic_shape()) == self.shape()
        self.assert_vague_types_are_accepted()


def noise(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def one_of(draw, *options):
    return draw(st.sampled_from(options))


def some(draw, count, low, high):
    return tuple(draw(st.integers(low, high)) for _ in range(count))


def tensor(draw, *shape, dtype=np.float32):
    """Noise of some size, perhaps far from zero, perhaps mostly zeros."""
    x = noise(*shape, seed=draw(st.integers(0, 99)))
    x = one_of(draw, x, x + 10, x * (x > 1))
    return (x * one_of(draw, 1, 0.01, 30)).astype(dtype)


def floats(draw):
    return one_of(draw, np.float32, np.float32, np.float16)


def window(draw, rank, auto_pads=("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")):
    """Spatial sizes, and the attributes of a window that fits them."""
    kernel, strides = some(draw, rank, 1, 4), some(draw, rank, 1, 3)
    attributes = {"kernel_shape": kernel, "strides": strides}
    attributes["dilations"] = dilations = some(draw, rank, 1, 2)
    if (auto_pad := one_of(draw, "NOTSET", *auto_pads)) == "NOTSET":
        attributes["pads"] = tuple(draw(st.integers(0, size - 1)) for size in kernel * 2)
    else:
        attributes["auto_pad"] = auto_pad
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    return [span + draw(st.integers(0, 5)) for span in spans], attributes
