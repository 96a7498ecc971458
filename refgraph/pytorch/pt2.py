"""Reading a `.pt2` file without running anything in it.

`torch.export.load` trusts its file. It unpickles weights, constants and sample inputs, imports the
modules that a pytree names, evaluates sizes with SymPy, loads compiled libraries, and pastes names
and guards into Python source. So the archive is opened here. What a run does not need is dropped,
the rest is vetted, and only then does PyTorch's deserialiser see it.
"""

import ast
import dataclasses
import json
import os
import re
import zipfile
from collections.abc import Iterator
from typing import Any

import torch
from torch._export.serde import schema, serialize
from torch._export.serde.union import _Union
from torch.utils import _pytree as pytree

from refgraph.errors import GraphError, InputError, RefgraphError
from refgraph.pytorch import origins

_NAME = re.compile(r"\w*", re.ASCII)
_PATH = re.compile(r"[\w./:@+ -]+")
"""Of a weight. It ends up between quotes."""
_LEAVES_A_COMMENT = re.compile(r"""[^ -~]|\\|'''|\"\"\"""")
_OPERATOR = re.compile(r"torch\.ops\.(\w+)\.(\w+)(\.\w+)?", re.ASCII)
_SIZE_OPERATOR = re.compile(r"(_operator|math|torch)\.\w+", re.ASCII)
_SIZE_FUNCTIONS = """
    Abs Add And CeilDiv CeilToInt CleanDiv Eq Equality Float FloatPow FloatTrueDiv FloorDiv
    FloorToInt GreaterThan Identity IntTrueDiv Integer IsNonOverlappingAndDenseIndicator LShift
    LessThan Max Min Mod ModularIndexing Mul Ne Not OpaqueUnaryFn_sqrt Or Piecewise ExprCondPair Pow
    PowByNatural PythonMod RShift Rational RoundDecimal RoundToInt StrictGreaterThan StrictLessThan
    Symbol ToFloat TruncToFloat TruncToInt Unequality Where ceiling floor
""".split()  # noqa: SIM905
_SYMBOL = re.compile(r"(s|u|zf|zuf)\d{1,6}|true|false|oo")
_NUMBER = re.compile(r"-?\d+\.?\d*(e[+-]?\d{1,3})?")
_HIGHER_ORDER = """
    associative_scan auto_functionalized auto_functionalized_v2 cond flex_attention map_impl scan
    while_loop wrap_with_autocast wrap_with_set_grad_enabled
""".split()  # noqa: SIM905
_REACHES_OUT = re.compile(r"aten\.(from_file|save)|(prim|debugprims|inductor|\w*c10d\w*)\.\w+")
"""These touch files, the network or TorchScript's interpreter."""


class _NeedsCode(InputError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}, and refgraph runs no code from a file")


def read(file: str | os.PathLike[str]) -> Any:
    """An `ExportedProgram` whose arguments and results are flat tuples."""
    try:
        with zipfile.ZipFile(file) as archive:
            return _program(archive)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror or error}") from None
    except RefgraphError as error:
        raise InputError(f"cannot load {file}: {error}") from None
    except MemoryError:
        raise
    except Exception as error:  # the deserialiser raises whatever it meets
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        raise GraphError(f"{file} is not a valid .pt2 file ({cause})") from None


def _program(archive: zipfile.ZipFile) -> Any:
    entries = {name.partition("/")[2]: name for name in archive.namelist()}
    if "models/model.json" not in entries:
        if any(name.startswith("data/aotinductor/") for name in entries):
            raise _NeedsCode("it holds only code that AOTInductor compiled")
        if "serialized_exported_program.json" in archive.namelist():
            raise _NeedsCode("PyTorch before 2.9 saved it, with pickled weights")
        raise InputError("it has no models/model.json, which torch.export.save writes")

    def contents(name: str) -> bytes:
        return archive.read(entries[name])

    def tensors(folder: str) -> dict[str, Any]:
        if (config := f"data/{folder}/model_{folder}_config.json") not in entries:
            raise _NeedsCode(f"its {folder} are pickled, as PyTorch before 2.9 saved them")
        listed = serialize._dict_to_dataclass(schema.PayloadConfig, json.loads(contents(config)))
        stored: dict[str, bytearray] = {}
        for name, payload in listed.config.items():
            _require(_PATH, name, "the name")
            if payload.use_pickle or payload.tensor_meta is None:
                raise _NeedsCode(f"{name!r} is a pickled object and no plain tensor")
            _vet(payload.tensor_meta)
            if payload.path_name not in stored:
                stored[payload.path_name] = bytearray(
                    contents(f"data/{folder}/{payload.path_name}")
                )
        return {name: _tensor(x, stored[x.path_name]) for name, x in listed.config.items()}

    saved = serialize._bytes_to_dataclass(schema.ExportedProgram, contents("models/model.json"))
    _flatten(saved.graph_module)
    saved.guards_code = []
    _vet(saved.graph_module.graph)
    _vet(saved.graph_module.signature)
    deserializer = serialize.ExportedProgramDeserializer()
    return deserializer.deserialize(saved, tensors("weights"), tensors("constants"))


def _tensor(payload: Any, data: bytearray) -> Any:
    meta = payload.tensor_meta
    dtype, shape = (
        serialize.deserialize_scalar_type(meta.dtype),
        serialize.deserialize_size(meta.sizes),
    )
    if data:
        strides = serialize.deserialize_stride(meta.strides)
        offset = serialize.deserialize_storage_offset(meta.storage_offset)
        tensor = torch.frombuffer(data, dtype=dtype).as_strided(shape, strides, offset)
    elif 0 in shape:
        tensor = torch.zeros(shape, dtype=dtype)
    else:
        raise InputError("a weight has no values, as after an export on the meta device")
    tensor = tensor.to(serialize.deserialize_device(meta.device))
    return torch.nn.Parameter(tensor, meta.requires_grad) if payload.is_param else tensor


def _flatten(module: Any) -> None:
    """The nesting of the arguments and results names classes, which would have to be imported."""
    specs = module.signature
    inputs = sum(x.type in ("user_input", "constant_input") for x in specs.input_specs)
    outputs = sum(x.type == "user_output" for x in specs.output_specs)
    trees: tuple[Any, Any] = ((0,) * inputs, {}), (0,) * outputs
    flat = (pytree.treespec_dumps(pytree.tree_structure(tree)) for tree in trees)
    module.module_call_graph = [
        schema.ModuleCallEntry("", schema.ModuleCallSignature([], [], *flat))
    ]
    module.metadata, module.treespec_namedtuple_fields = {}, {}


def _vet(part: Any, field: str = "") -> None:
    """A string has to be a plain name, unless it is known to be something else."""
    match part:
        case schema.Node():
            _vet_node(part)
        case schema.SymExpr():
            if not _is_arithmetic(ast.parse(part.expr_str, mode="eval").body):
                raise _NeedsCode(f"the size {part.expr_str!r:.80} is not plain arithmetic")
        case schema.Device():
            here = getattr(
                torch.accelerator.current_accelerator(check_available=True), "type", None
            )
            if part.type != here:
                part.type, part.index = "cpu", None
            _vet(part.index)
        case schema.CustomObjArgument():
            raise _NeedsCode(f"{part.name!r:.80} is a pickled object and no plain tensor")
        case _Union():
            _vet(part.value, str(part.type))
        case str() if field == "as_operator":
            _vet_operator(part)
        case str() if field in ("parameter_name", "buffer_name", "tensor_constant_name"):
            _require(_PATH, part, "the name")
        case str() if field not in ("as_string", "as_strings"):
            _require(_NAME, part, "the name")
        case list():
            for item in part:
                _vet(item, field)
        case dict():
            _vet([*part])
            _vet([*part.values()])
        case _ if dataclasses.is_dataclass(part):
            for one in dataclasses.fields(part):
                _vet(getattr(part, one.name), one.name)


def _vet_node(node: Any) -> None:
    _vet_operator(node.target)
    _vet([node.name, node.inputs, node.outputs])
    # Inductor quotes a node's arguments and origin in comments of the code that it generates.
    for given in node.inputs:
        if given.arg.type == "as_string" and node.target.startswith("torch.ops.aten._assert"):
            message = _LEAVES_A_COMMENT.sub(" ", given.arg.value)
            given.arg = schema.Argument.create(as_string=message)
        for text in _texts(given.arg):
            if _LEAVES_A_COMMENT.search(text):
                raise _NeedsCode(f"the argument {text!r:.80} might be taken for code")
    source = origins.source_in(node.metadata.get("stack_trace", ""))
    kept = {"nn_module_stack": node.metadata.get("nn_module_stack", "")}
    kept["stack_trace"] = origins.as_trace(source.replace("\\", "/")) if source else ""
    node.metadata = {key: x for key, x in kept.items() if x.isprintable() and "'''" not in x}


def _texts(argument: Any) -> Iterator[str]:
    match argument.type:
        case "as_string":
            yield argument.value
        case "as_strings":
            yield from argument.value
        case "as_string_to_argument":
            yield from (text for x in argument.value.values() for text in _texts(x))


def _vet_operator(target: str) -> None:
    if _SIZE_OPERATOR.fullmatch(target) and target in map(_spelling, serialize._SYM_OPS):
        return
    found = _OPERATOR.fullmatch(target)
    if not found or _REACHES_OUT.fullmatch(f"{found[1]}.{found[2]}"):
        raise _NeedsCode(f"it calls {target!r:.80}, which is no operator on tensors")
    if found[1] == "higher_order":
        if found[2] not in _HIGHER_ORDER or found[3]:
            raise _NeedsCode(f"it calls {target!r:.80}, which can run any code")
        return
    packet = getattr(getattr(torch.ops, found[1], None), found[2], None)
    if not isinstance(getattr(packet, (found[3] or ".")[1:], None), torch._ops.OpOverload):
        raise InputError(
            f"PyTorch has no operator {target!r:.80}; in Python, import the library that defines"
            " it before you load the file"
        )


def _spelling(function: Any) -> str:
    return f"{function.__module__}.{function.__name__}"


def _is_arithmetic(part: ast.expr) -> bool:
    """SymPy evaluates a string that a function is given, so only two may have one."""
    match part:
        case ast.Constant(value):
            return isinstance(value, int | float)
        case ast.Name(name):
            return bool(_SYMBOL.fullmatch(name))
        case ast.UnaryOp(ast.USub(), operand):
            return _is_arithmetic(operand)
        case ast.Call(ast.Name(name), arguments, keywords) if name in _SIZE_FUNCTIONS:
            match name, arguments:
                case "Symbol" | "Float", [ast.Constant(str(text))]:
                    if not (_SYMBOL if name == "Symbol" else _NUMBER).fullmatch(text):
                        return False
                    arguments = []
            return all(map(_is_arithmetic, (*arguments, *(x.value for x in keywords))))
    return False


def _require(pattern: re.Pattern[str], text: str, what: str) -> None:
    if not pattern.fullmatch(text):
        raise _NeedsCode(f"{what} {text!r:.80} might be taken for code")
