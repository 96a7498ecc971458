"""refgraph's own optimiser, as `refgraph optimize` runs it."""

import onnx
import onnx.parser

from refgraph.onnx import from_proto, to_proto
from refgraph.passes import OptimizationOptions, inline_calls, optimize, upgrade_opset


def check_setup(**options: str) -> None:
    text = '<ir_version: 7, opset_import: ["": 7]> g (float[1] x) => (float[1] y) { y = Neg(x) }'
    run(onnx.parser.parse_model(text), **options)


def run(
    model: onnx.ModelProto, patterns: str = "default", opset: str = "", inline: str = "no"
) -> onnx.ModelProto:
    program = from_proto(model)
    if inline != "no":
        program = inline_calls(program)
    if opset:
        program = upgrade_opset(program, int(opset))
    options = OptimizationOptions(constant_folding=True, recursive=True, patterns=patterns)
    return to_proto(optimize(program, options).program)
