"""Models whose large tensors stay outside the protobuf, which holds less than 2 GiB."""

import contextlib
import copy
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from google.protobuf.message import EncodeError
from onnx.model_container import ModelContainer, make_large_tensor_proto

from refgraph.errors import InputError, LimitError
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import Function, Node, Program, Region
from refgraph.ir.names import Names
from refgraph.onnx.extras import INTERPRETED
from refgraph.onnx.mapped import Place, place_of
from refgraph.onnx.reader import from_proto
from refgraph.onnx.tensors import (
    external_entries,
    external_tensors,
    read_tensor,
    tensors_in,
    write_tensor,
)
from refgraph.onnx.writer import to_proto

MAX_EMBEDDED_BYTES = 2_000_000_000
"""A little under protobuf's limit, to leave room for the nodes."""
THRESHOLD = 1024
ALIGNMENT = 64
CHUNK = 2**22
"""How many elements are written at once. Packed dtypes need a multiple of 8."""


def is_large(program: Program) -> bool:
    return sum(x.nbytes for x in arrays_in(program)) > MAX_EMBEDDED_BYTES


def arrays_in(program: Program) -> list[Array]:
    """Each constant and tensor attribute."""
    owners: list[Node | Function] = [*program.walk(), *program.functions.values()]
    found = [x for region in program.walk_regions() for x in region.constants.values()]
    return found + [
        x for one in owners for x in one.attributes.values() if isinstance(x, np.ndarray)
    ]


def by_reference(
    program: Program, scratch: Callable[[], Path]
) -> tuple[onnx.ModelProto, Path | None]:
    """A protobuf whose weights stay in the files that they were read from, and the folder that
    holds those. If the others are too many for it, they go to a file in the `scratch` folder."""
    arrays = [x for x in arrays_in(program) if x.nbytes >= THRESHOLD]
    loose = [x for x in arrays if not place_of(x)]
    spills = sum(x.nbytes for x in loose) > MAX_EMBEDDED_BYTES
    if len(loose) == len(arrays) and not spills:
        return to_proto(program), None
    model = LargeModel.of(
        program, lambda _, x: x.nbytes >= THRESHOLD and bool(spills or place_of(x))
    )
    outside = model.outside(model.model_proto)
    places = [place_of(array) for _, array in outside]
    if spills:
        with open(data := scratch().resolve() / "data", "wb") as file:
            places = [
                at or Place(data, *_append(file, x))
                for at, (_, x) in zip(places, outside, strict=True)
            ]
    folder = Path(os.path.commonpath([place.file.parent for place in places if place]))
    for (tensor, _), (path, offset, length) in zip(outside, filter(None, places), strict=True):
        _refer(tensor, location=path.relative_to(folder).as_posix(), offset=offset, length=length)
    return model.model_proto, folder


class LargeModel(ModelContainer):
    """A protobuf, and the arrays that its tensors refer to by locations that start with `#`."""

    @staticmethod
    def of(
        program: Program, wanted: Callable[[str, Array], bool] = lambda _, x: x.nbytes >= THRESHOLD
    ) -> "LargeModel":
        """`wanted` picks the arrays to keep outside, by name and contents. None is copied."""
        model, locations, stand_ins = LargeModel(), Names(), _StandIns()

        def detach(name: str, array: Array) -> Array:
            outside = array.dtype != dtypes.STRING and array.size and wanted(name, array)
            return stand_ins.make((name, array)) if outside else array

        model.model_proto = to_proto(_map_arrays(program, detach))
        for tensor in tensors_in(model.model_proto):
            if len(tensor.string_data) == 1 and tensor.string_data[0] in stand_ins.held:
                name, array = stand_ins.held[tensor.string_data[0]]
                location, code = locations.fresh(f"#{name}"), dtypes.TABLE[array.dtype].code
                _refill(tensor, make_large_tensor_proto(location, tensor.name, code, array.shape))
                model.large_initializers[location] = array
        return model

    def to_program(self) -> Program:
        proto, stand_ins = copy.deepcopy(self.model_proto), _StandIns()
        for tensor, array in self.outside(proto):
            _refill(tensor, write_tensor(stand_ins.make(array), tensor.name))

        def attach(_: str, array: Array) -> Any:
            one_string = array.dtype == dtypes.STRING and not array.ndim
            return stand_ins.held.get(array.item().encode(), array) if one_string else array

        return _map_arrays(from_proto(proto), attach)

    def save(
        self, file_path: str | os.PathLike[str], all_tensors_to_one_file: bool = True
    ) -> onnx.ModelProto:
        """Writes the model, and the arrays to `<file_path>.data` or else to a file each."""
        if not all_tensors_to_one_file:
            return super().save(os.path.abspath(file_path), all_tensors_to_one_file=False)
        proto, path = copy.deepcopy(self.model_proto), Path(file_path)
        outside = self.outside(proto)
        try:
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                with open(Path(scratch, "data"), "wb") as file:
                    for tensor, array in outside:
                        offset, length = _append(file, array)
                        _refer(tensor, location="", offset=offset, length=length)
                    _flush(file)
                _install(proto, [tensor for tensor, _ in outside], Path(scratch), path)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None
        except EncodeError:
            raise LimitError(f"cannot write {path}: its nodes and strings exceed 2 GiB") from None
        return proto

    def load(self, file_path: str | os.PathLike[str], load_large_initializers: bool = True) -> None:
        self.model_proto = onnx.load_model(file_path, load_external_data=False)
        self.large_initializers = {}
        if not load_large_initializers:
            return
        locations = Names()
        for tensor in external_tensors(self.model_proto):
            location = locations.fresh(f"#{tensor.name}")
            self.large_initializers[location] = read_tensor(tensor, Path(file_path).parent)
            _refer(tensor, location=location)

    def outside(self, proto: onnx.ModelProto) -> list[tuple[onnx.TensorProto, Array]]:
        found = []
        for tensor in external_tensors(proto):
            location = external_entries(tensor).get("location", "")
            if location not in self.large_initializers:
                raise InputError(f"the tensor {tensor.name!r} was not loaded from {location!r}")
            found.append((tensor, self.large_initializers[location]))
        return found


class _StandIns:
    """Unique strings that take the place of arrays on the way into or out of protobuf."""

    def __init__(self) -> None:
        self.held: dict[bytes, Any] = {}

    def make(self, value: Any) -> Array:
        token = uuid.uuid4().hex
        self.held[token.encode()] = value
        return np.array(token, object)


def _refill(tensor: onnx.TensorProto, contents: onnx.TensorProto) -> None:
    """Its documentation and the like stay."""
    for name in INTERPRETED[onnx.TensorProto].split():
        tensor.ClearField(name)
    tensor.MergeFrom(contents)


def _append(file: BinaryIO, array: Array) -> tuple[int, int]:
    """Gives its offset and its length."""
    file.write(bytes(-file.tell() % ALIGNMENT))
    offset = file.tell()
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    for start in range(0, array.size, CHUNK):
        file.write(write_tensor(flat[start : start + CHUNK]).raw_data)
    return offset, file.tell() - offset


def _install(
    model: onnx.ModelProto, tensors: list[onnx.TensorProto], scratch: Path, path: Path
) -> None:
    """Moves the pair into place so that `path` is at every instant a whole model, old or new.

    No one step replaces two files. So the new model first refers to its data under a spare name,
    which frees `<path>.data` to be replaced, and only then under that name.
    """
    draft, data = scratch / "data", path.with_name(f"{path.name}.data")

    def write_model(location: Path) -> Path:
        for tensor in tensors:
            _refer(tensor, **external_entries(tensor) | {"location": location.name})
        with open(scratch / f"{location.suffix}.model", "wb") as file:
            file.write(model.SerializeToString())
            _flush(file)
        return Path(file.name)

    if not tensors:
        write_model(data).replace(path)
        return
    spare = path.with_name(f"{data.name}.{uuid.uuid4().hex[:8]}")
    interim, final = write_model(spare), write_model(data)
    try:
        try:
            os.link(draft, spare)
        except OSError:  # not every file system has links
            shutil.copyfile(draft, spare)
        interim.replace(path)
    finally:
        if interim.exists():
            with contextlib.suppress(OSError):
                spare.unlink()
    draft.replace(data)
    final.replace(path)
    spare.unlink()


def _flush(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def _refer(tensor: onnx.TensorProto, **entries: str | int) -> None:
    tensor.ClearField("external_data")
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))


def _map_arrays(program: Program, change: Callable[[str, Array], Array]) -> Program:
    """Applies `change` to each constant and tensor attribute, with a name for it."""

    def in_attributes(attributes: Mapping[str, Any], name: str) -> dict[str, Any]:
        changed = {}
        for key, value in attributes.items():
            new = in_region(value) if isinstance(value, Region) else value
            new = change(name, value) if isinstance(value, np.ndarray) else new
            # External data is dense, and a Constant takes either form.
            changed["value" if key == "sparse_value" and new is not value else key] = new
        return changed

    def in_node(node: Node) -> Node:
        name = next(iter(node.outputs), node.op)
        return replace(node, attributes=in_attributes(node.attributes, name))

    def in_region(region: Region) -> Region:
        constants = {name: change(name, array) for name, array in region.constants.items()}
        nodes = tuple(in_node(node) if node.attributes else node for node in region.nodes)
        return replace(region, constants=constants, nodes=nodes)

    functions = {
        key: replace(f, body=in_region(f.body), attributes=in_attributes(f.attributes, key.name))
        for key, f in program.functions.items()
    }
    return replace(program, main=in_region(program.main), functions=functions)
