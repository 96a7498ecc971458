"""What a builder holds, its names and opsets, and the switches that help to debug it."""

import difflib
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import onnx

from refgraph.errors import GraphError, InputError, printable
from refgraph.ir.dims import Dim
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import ONNX_DOMAIN, Function, FunctionId, Program
from refgraph.ir.values import Value
from refgraph.onnx.builder.typer import EMPTY, UNTYPED, Typer
from refgraph.passes import OptimizationOptions
from refgraph.semantics import table

_SWITCHES = (
    "ONNXSTOP",
    "ONNXSTOPSHAPE",
    "ONNXSTOPTYPE",
    "ONNXSTOPOUTPUT",
    "ONNXSTOPSEQUENCE",
    "ONNXSTOPVALUESHAPE",
    "ONNXNODETYPE",
    "ONNXSHAPECOMPUTE",
    "ONNXCONSTANTFOLD",
    "NULLSHAPE",
    "ONNXCST",
    "ONNXFUNC",
    "ONNXDYNDIM",
    "ONNX_BUILDER_PROGRESS",
    "DROPPATTERN",
    "DUMPPATTERNS",
    "LOG_PATTERN_OPTIMIZE",
)


def function_key(key: FunctionId) -> tuple[str, ...]:
    """The key in `functions`, which has an overload only if there is one."""
    return tuple(key) if key.overload else (key.domain, key.name)


class BuilderState:
    """The public protobufs and arrays are the graph. All else is derived from them, or noted."""

    as_function: bool
    optimization_options: OptimizationOptions
    input_args: Sequence[Any] | None
    ir_version: int
    verbose: int
    dynamic_shapes: Any
    local_domain: str
    signature: Any

    def __init__(self, raise_list: Iterable[str] | None) -> None:
        self.opsets: dict[str, int] = {}
        self.input_names: list[str] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self.value_info: list[onnx.ValueInfoProto] = []
        self.functions: dict[tuple[str, ...], onnx.FunctionProto] = {}
        self.dynamic_objects: dict[str, Any] = {}
        self.dynamic_objects_rev: dict[str, str] = {}
        self.constraints_: dict[str, set[Any]] = {}
        self.statistics_: dict[str, Counter[str]] = {}
        self._raise_list = {raise_list} if isinstance(raise_list, str) else set(raise_list or ())
        self._switches = {key: os.environ.get(key, "").split(",") for key in _SWITCHES}
        self._watching = any(map(self._is_on, _SWITCHES))
        self._origin = Program(EMPTY)
        """The names, documentation and metadata of the model that the builder started from."""
        self._function: Function | None = None
        self._infer_shapes = True
        self._parameter_renaming: dict[str, str] = {}
        self._external: set[str] = set()
        self._dynamic_alias: dict[str, Dim] = {}
        self._stated_sources: dict[Dim, tuple[str, int]] = {}
        self._declared: dict[str, Value] = {}
        """What the user said of a result. It is checked against what the type rules find."""
        self._claimed: dict[str, Value] = {}
        """What a file said of a result. It counts only where the type rules do not reach."""
        self._sequences: dict[str, dict[str, Any]] = {}
        self._dimension_names: set[str] = set()
        self._outer: set[str] = set()
        """Names that `set_name` declared and that nothing here defines."""
        self._taken: set[str] = set()
        self._tries: Counter[str] = Counter()
        self._node_names: set[str] = set()
        self._users: dict[str, set[str]] = {}
        self._traced_types: dict[str, int] = {}
        self._clear()

    def _clear(self) -> None:
        """Empties the graph's body and all that is derived from it."""
        self.nodes: list[onnx.NodeProto] = []
        self.initializers_dict: dict[str, Array] = {}
        self.constants_: dict[str, onnx.NodeProto | None] = {}
        self.constants_computed_: dict[str, Array] = {}
        self.constants_node_: dict[bytes, onnx.NodeProto] = {}
        self.constants_alias_: dict[str, str] = {}
        self._known_names: set[str] = set()
        self._types: dict[str, Value] = {}
        self._values: dict[Any, str] = {}
        self._cache_shape: dict[Any, str] = {}
        self._sources: dict[Dim, tuple[str, int]] = {}
        """For each dynamic dim, the first result and axis that has it."""
        self._digests: dict[FunctionId, bytes] = {}
        self._typer = Typer()

    @property
    def main_opset(self) -> int:
        return self.get_opset(ONNX_DOMAIN)

    def get_opset(self, domain: str) -> int:
        domain = ONNX_DOMAIN if domain == "ai.onnx" else domain
        if domain not in self.opsets:
            raise InputError(f"the domain {domain!r} has no opset; there are {self.opsets}")
        return self.opsets[domain]

    def add_domain(self, domain: str, version: int = 1) -> None:
        """Declares a domain, or checks that it already has this version."""
        if not isinstance(domain, str) or type(version) is not int or version < 1:
            raise GraphError(f"an opset is a domain and a version, not {domain!r}: {version!r}")
        domain = ONNX_DOMAIN if domain == "ai.onnx" else domain
        newest = table.STANDARD.newest
        if domain == ONNX_DOMAIN and version > newest:
            raise GraphError(
                f"the newest opset that this refgraph knows is {newest}, not {version}"
            )
        if self.opsets.setdefault(domain, version) != version:
            raise GraphError(
                f"the domain {domain!r} has version {self.opsets[domain]}, not {version}"
            )

    def has_name(self, name: str) -> bool:
        return name in self._known_names

    def set_name(self, name: str, marker: str = "") -> None:
        """Declares a result that is defined later, or by the graph around this one."""
        self._check_new(name, marker)
        self._outer.add(name)
        self._known_names.add(name)
        self._types.setdefault(name, UNTYPED)

    def unique_name(self, prefix: str) -> str:
        """A result name that is not in use, and that the builder will not choose again."""
        name = prefix
        while not name or name in self._taken or name in self._known_names:
            self._tries[prefix] += 1
            name = f"{prefix}_{self._tries[prefix]}"
        self._taken.add(name)
        return name

    def unique_node_name(self, prefix: str) -> str:
        name = prefix
        while name in self._node_names:
            self._tries[f"node {prefix}"] += 1
            name = f"{prefix}_{self._tries[f'node {prefix}']}"
        return name

    def _check_new(self, name: str, marker: str = "") -> None:
        note = f" ({marker})" if marker else ""
        if not isinstance(name, str) or not name:
            raise GraphError(f"a result needs a name, not {name!r}{note}")
        if name in self._known_names and name not in self._outer:
            raise GraphError(f"{name!r} is defined twice{note}", "G1")
        if name in self._raise_list:
            raise GraphError(f"stopped at {name!r}, which is in raise_list{note}")

    def _check_known(self, name: str) -> None:
        if not isinstance(name, str) or name not in self._known_names:
            close = difflib.get_close_matches(str(name), self._known_names, 1)
            advice = f"; did you mean {close[0]!r}?" if close else ""
            raise GraphError(f"{name!r} is not defined{advice}", "G2")

    def _is_on(self, switch: str) -> bool:
        return self._switches[switch] not in ([""], ["0"])

    def _stop_at(self, switch: str, name: str, what: str) -> None:
        if name in self._switches[switch]:
            raise GraphError(f"stopped by {switch}={name}: {what}")

    def _log(self, wanted: object, message: str) -> None:
        if wanted:
            print(f"[GraphBuilder] {printable(message)}")

    def add_stat(self, kind: str, name: str) -> None:
        """Increments the counter `statistics_[kind][name]`."""
        self.statistics_.setdefault(kind, Counter())[name] += 1

    def register_users(self, name: str, users: Iterable[str]) -> None:
        """Notes who reads a result in the graph that is being converted, for `get_debug_msg`."""
        if name in self._users:
            raise GraphError(f"the users of {name!r} are already registered")
        self._users[name] = set(map(str, users))
