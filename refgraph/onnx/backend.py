"""The reference interpreter behind ONNX's standard backend interface.

    onnx.backend.test.BackendTest(refgraph.onnx.backend)

Options that the interface passes on and that mean nothing here, such as tolerances, are ignored.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from refgraph.errors import InputError, RefgraphError
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.main_graph import run_main
from refgraph.interpreter.policies import Canonical
from refgraph.ir import dtypes
from refgraph.ir.graphs import ONNX_DOMAIN
from refgraph.onnx.files import Source, as_program
from refgraph.semantics.table import DOMAINS
from refgraph.semantics.verify import verify

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


class BackendRep(base.BackendRep):
    """A verified model, ready to run."""

    def __init__(self, model: Source) -> None:
        self._main = verify(as_program(model))
        self._region = self._main.block.region
        self._outputs = base.namedtupledict("Outputs", [port.name for port in self._region.outputs])

    def run(self, inputs: Any = (), *, seed: int = 0, **options: Any) -> tuple[Any, ...]:
        """The outputs, which can be had by position or by name.

        `inputs` is a dict by name, one array, or a list: of all the inputs, or of those that have
        no default. `seed` decides the draws of random operators.
        """
        names = [port.name for port in self._region.inputs]
        required = [name for name in names if name not in self._region.constants]
        feeds = _by_name(inputs, names, required)
        return self._outputs(*run_main(self._main, feeds, Interpreter(Canonical(seed, print))))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: Source, device: str = "CPU", **options: Any) -> bool:
        """Whether `prepare` would accept the model."""
        try:
            cls.prepare(model, device)
        except RefgraphError:
            return False
        return True

    @classmethod
    def prepare(cls, model: Source, device: str = "CPU", **options: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise InputError(f"the reference interpreter runs on the CPU, not on {device!r}")
        return BackendRep(model)

    @classmethod
    def run_model(
        cls, model: Source, inputs: Any, device: str = "CPU", **options: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device).run(inputs, **options)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, at the opset `opset_version` or else the newest. A list of inputs leaves
        out those that the node omits. The outputs' types are inferred, so `outputs_info` is unused.
        """
        names = [name for name in node.input if name]
        feeds = _by_name(inputs, names, list(dict.fromkeys(names)))
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [onnx.helper.make_value_info(name, _type(name, fed)) for name, fed in feeds.items()],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        versions = {name: domain.newest for name, domain in DOMAINS.items()}
        versions[ONNX_DOMAIN] = options.get("opset_version", versions[ONNX_DOMAIN])
        opsets = [onnx.helper.make_opsetid(*entry) for entry in versions.items()]
        model = onnx.helper.make_model(graph, opset_imports=opsets)
        return cls.run_model(model, feeds, device, **options)


def _by_name(inputs: Any, names: Sequence[str], fewest: Sequence[str]) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    for listed in (names, fewest):
        if len(values) == len(listed):
            return dict(zip(listed, values, strict=True))
    raise InputError(f"{len(values)} input(s) are given for {list(fewest)}")


def _type(name: str, fed: Any) -> onnx.TypeProto:
    """A type for what is fed to a lone node. Nothing tells the dtype of an empty container."""
    if isinstance(fed, list | tuple) and fed:
        element = _type(name, fed[0])
        element.tensor_type.ClearField("shape")
        return onnx.helper.make_sequence_type_proto(element)
    if not isinstance(fed, np.ndarray | np.generic):
        raise InputError(f"the input {name!r} must be a NumPy array, or a list of one or more")
    dtype = dtypes.STRING if fed.dtype.kind in "UT" else fed.dtype
    if dtype not in dtypes.TABLE:
        raise InputError(f"the input {name!r} has the dtype {dtype}, which ONNX lacks")
    return onnx.helper.make_tensor_type_proto(dtypes.TABLE[dtype].code, fed.shape)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
