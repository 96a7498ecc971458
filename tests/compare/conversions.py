"""Small models, and the conversions that users make of them."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests import support


def build(text, opset=17, **constants):
    """A model in ONNX's text syntax, with these initializers."""
    model = support.parse(f'<ir_version: 10, opset_import: ["" : {opset}]> {text}')
    for name, x in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(support.as_array(x), name))
    return model


def normal(*shape, seed=0, scale=1.0):
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) * scale).astype("f")


def mlp(layers=4, width=32, gemm=False):
    """Layers `fc0`... with a bias, a Tanh and a skip connection each."""
    lines, constants = [], {}
    for i in range(layers):
        x, y = f"h{i}" if i else "x", f"h{i + 1}" if i < layers - 1 else "y"
        if gemm:
            lines.append(f"[fc{i}] b{i} = Gemm({x}, W{i}, B{i})")
        else:
            lines.append(f"[fc{i}] m{i} = MatMul({x}, W{i})  [bias{i}] b{i} = Add(m{i}, B{i})")
        lines.append(f"[tanh{i}] t{i} = Tanh(b{i})  [skip{i}] {y} = Add(t{i}, {x})")
        constants[f"W{i}"] = normal(width, width, seed=i, scale=width**-0.5)
        constants[f"B{i}"] = normal(width, seed=i, scale=0.1)
    ports = f"(float[8,{width}] x) => (float[8,{width}] y)"
    return build(f"g {ports} {{ {' '.join(lines)} }}", **constants)


def cnn():
    return build(
        """g (float[2,3,12,12] x) => (float[2,10] y) {
        [conv0] c0 = Conv<pads = [1,1,1,1]>(x, W0, B0)   [relu0] r0 = Relu(c0)
        [pool] p = MaxPool<kernel_shape = [2,2], strides = [2,2]>(r0)
        [conv1] c1 = Conv<pads = [1,1,1,1]>(p, W1, B1)   [relu1] r1 = Relu(c1)
        [conv2] c2 = Conv<pads = [1,1,1,1]>(r1, W2, B2)
        [skip] s = Add(c2, p)                            [relu2] r2 = Relu(s)
        [flat] f = Flatten(r2)                           [head] y = Gemm(f, W3, B3) }""",
        W0=normal(8, 3, 3, 3, scale=0.3),
        W1=normal(8, 8, 3, 3, seed=1, scale=0.15),
        W2=normal(8, 8, 3, 3, seed=2, scale=0.15),
        W3=normal(288, 10, scale=0.06),
        B3=normal(10, scale=0.1),
        **{f"B{i}": normal(8, seed=i, scale=0.1) for i in range(3)},
    )


def rms_norm(eps=2.0**-10):
    return build(
        """g (float[2,16] x) => (float[2,16] y) {
        [proj] h = MatMul(x, W)  [square] p = Pow(h, two)  [mean] v = ReduceMean<axes = [-1]>(p)
        [shift] e = Add(v, eps)  [root] r = Sqrt(e)        [norm] y = Div(h, r) }""",
        W=normal(16, 16, scale=0.25),
        two=2.0,
        eps=eps,
    )


def inputs(model, seed=0, scale=1.0):
    shapes = {
        x.name: [d.dim_value for d in x.type.tensor_type.shape.dim] for x in model.graph.input
    }
    return {name: normal(*shape, seed=100 + seed, scale=scale) for name, shape in shapes.items()}


def tokens(seed=0):
    """Inputs for MiniLM: 2 x 24 random tokens."""
    ids = np.random.default_rng(seed).integers(1000, 30_000, (2, 24))
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def copy(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def constant(model, name):
    return numpy_helper.to_array(next(x for x in model.graph.initializer if x.name == name))


def with_constant(model, name, change):
    model = copy(model)
    tensor = next(x for x in model.graph.initializer if x.name == name)
    old = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(change(old)).astype(old.dtype), name))
    return model


def coarse(codes, step=16):
    """Integer codes with only every `step`th level."""
    limits = np.iinfo(codes.dtype)
    return np.clip(np.round(codes / step) * step, limits.min, limits.max)


def with_rounded_weights(model, bits):
    """These weights as codes of so many bits, each column with a scale of its own."""
    model = copy(model)
    for tensor in [x for x in model.graph.initializer if x.name in bits]:
        name, w = tensor.name, numpy_helper.to_array(tensor)
        scale = np.abs(w).max(0) / (2 ** (bits[name] - 1) - 1)
        tensor.CopyFrom(numpy_helper.from_array(np.round(w / scale).astype("b"), f"{name}_codes"))
        model.graph.initializer.append(numpy_helper.from_array(scale, f"{name}_scale"))
        model.graph.node.insert(0, helper.make_node("Mul", [f"{name}_f", f"{name}_scale"], [name]))
        model.graph.node.insert(0, helper.make_node("Cast", [tensor.name], [f"{name}_f"], to=1))
    return model


def renamed(model, shuffled=False):
    """With new names for all nodes and inner values, or with the values' names changing places."""
    model = copy(model)
    graph = model.graph
    ports = {"", *(x.name for x in (*graph.input, *graph.output))}
    old = [x.name for x in graph.initializer] + [x for node in graph.node for x in node.output]
    old = [name for name in old if name not in ports]
    new = [f"v{i}" for i in range(len(old))]
    names = dict(
        zip(old, np.random.default_rng(0).permutation(old) if shuffled else new, strict=True)
    )
    for i, node in enumerate(graph.node):
        node.name = f"n{i}"
        node.input[:] = [names.get(x, x) for x in node.input]
        node.output[:] = [names.get(x, x) for x in node.output]
    for tensor in graph.initializer:
        tensor.name = names[tensor.name]
    del graph.value_info[:]
    return model


def quantised(model, form, samples=None, **options):
    """By onnxruntime's quantiser. `form` is dynamic, QDQ or QOperator."""
    from onnxruntime import quantization as q

    class Reader(q.CalibrationDataReader):
        def __init__(self):
            self.left = iter(samples or [inputs(model, seed) for seed in range(2)])

        def get_next(self):
            return next(self.left, None)

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "quantised.onnx")
        if form == "dynamic":
            q.quantize_dynamic(copy(model), file, weight_type=q.QuantType.QUInt8, **options)
        else:
            options |= {"quant_format": q.QuantFormat[form], "activation_type": q.QuantType.QUInt8}
            q.quantize_static(copy(model), file, Reader(), **options)
        return onnx.load(file)


def in_four_bits(model, **options):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(copy(model), block_size=16, **options)
    quantiser.process()
    return quantiser.model.model


def in_float16(model, keep_io_types=True, keep=()):
    """By onnxruntime's converter, without the casts that it leaves between two kept nodes."""
    from onnxruntime.transformers.float16 import convert_float_to_float16

    with warnings.catch_warnings(action="ignore"):
        half = convert_float_to_float16(
            copy(model), keep_io_types=keep_io_types, node_block_list=list(keep)
        )
    added = [node for node in half.graph.node if node.name.endswith("_node")]
    narrowed = {x.output[0]: x.input[0] for x in added if x.name.endswith("_to_fp16_node")}
    for node in added:
        if node.name.endswith("_to_fp32_node"):
            node.input[0] = narrowed.get(node.input[0], node.input[0])
    return half


def in_bfloat16(model):
    """With bfloat16 inputs and outputs."""
    import ml_dtypes

    model = copy(model)
    for tensor in model.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT:
            narrow = numpy_helper.to_array(tensor).astype(ml_dtypes.bfloat16)
            tensor.CopyFrom(numpy_helper.from_array(narrow, tensor.name))
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.elem_type = TensorProto.BFLOAT16
    return model


def with_node(model, name, op, **attributes):
    model = copy(model)
    node = next(x for x in model.graph.node if x.name == name)
    node.CopyFrom(helper.make_node(op, node.input, node.output, name, **attributes))
    return model


def error_on_onnxruntime(a, b, feeds):
    x, y = (support.onnxruntime_run(model, feeds)[0].astype(np.float64) for model in (a, b))
    return np.linalg.norm(y - x) / np.linalg.norm(x)
