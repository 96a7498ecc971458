"""The names that the specification's examples use: `from refgraph.notation import *`."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

import refgraph
from refgraph.engine.model import Model
from refgraph.interpreter import eager
from refgraph.ir import Opt, Program, Seq, Tensor, Value, dtypes
from refgraph.onnx import from_proto
from refgraph.onnx.files import parse_text

OPSET = 21
"""That of the chapters' examples."""


def parse(text: str, opset: int = OPSET) -> Any:
    """An ONNX model from its text. The header may be left out, and a function's be `<local>`."""
    imports = f'opset_import: ["" : {opset}, "refgraph" : 1, "local" : 1]'
    header = "" if text.lstrip().startswith("<") else f"<ir_version: 10, {imports}>"
    return parse_text(header + text.replace("<local>", f'<domain: "local", {imports}>'))


def program(text: str, opset: int = OPSET) -> Program:
    return from_proto(parse(text, opset))


def types(text: str, opset: int = OPSET) -> list[Value | None]:
    """The types that the verifier finds for the outputs."""
    return [port.type for port in refgraph.compile(program(text, opset)).outputs]


def feeds_for(model: Model, given: Mapping[str, Any]) -> dict[str, Any]:
    """Turns lists and numbers into arrays of the dtypes that the inputs declare."""

    def convert(value: Any, declared: Any) -> Any:
        if isinstance(declared, Opt):
            return None if value is None else convert(value, declared.element)
        if isinstance(declared, Seq):
            return [convert(item, declared.element) for item in value]
        is_plain = isinstance(declared, Tensor) and not isinstance(value, np.ndarray)
        return np.array(value, declared.dtype) if is_plain else value

    declared = {port.name: port.type for port in model.inputs}
    return {name: convert(value, declared.get(name)) for name, value in given.items()}


def names(opset: int = OPSET, domain: str = "") -> dict[str, Any]:
    """What an example takes for granted. `op` has the operators of `domain`."""

    def run(text: str, /, **given: Any) -> Any:
        model = refgraph.compile(program(text, opset))
        return _shown(model.run(feeds_for(model, given)))

    return {
        **{name: dtype for name, dtype in dtypes.BY_NAME.items() if name != "bool"},
        "refgraph": refgraph,
        "op": eager(opset, domain),
        "program": partial(program, opset=opset),
        "run": run,
        "types": partial(types, opset=opset),
        "np": np,
        "array": np.array,
        "zeros": partial(np.zeros, dtype=np.float32),
        "ones": partial(np.ones, dtype=np.float32),
        "inf": math.inf,
        "nan": math.nan,
    }


def _shown(value: Any) -> Any:
    """A Tensor prints its dtype and its shape, which an array leaves out."""
    if isinstance(value, list):
        return [_shown(item) for item in value]
    return Tensor.of(value) if isinstance(value, np.ndarray) else value


_NAMES = names()
globals().update((name, value) for name, value in _NAMES.items() if name not in globals())
__all__ = ["names"]
__all__ += list(_NAMES)
