"""Bringing a changed program's declared types up to date. Backends rely on them."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

from refgraph.check import extract
from refgraph.check.case import Case
from refgraph.ir.dims import UNKNOWN
from refgraph.ir.edit import map_bodies, map_regions
from refgraph.ir.graphs import Port, Program, Region
from refgraph.ir.values import Tensor, Value, join, map_tensors, type_of
from refgraph.semantics.verify import Typing


class Types:
    """Of the values of every region. A function's are those that all its calls agree on."""

    def __init__(self, main: Typing) -> None:
        self._found: dict[Hashable, list[Typing]] = {}
        for typing in main.walk():
            self._found.setdefault(_key(typing.block.region), []).append(typing)

    def of(self, region: Region, name: str) -> Value | None:
        found = [typing.types.get(name) for typing in self._found.get(_key(region), ())]
        joined = found[0] if found else None
        for other in found[1:]:
            joined = joined and other and join(joined, other)
        return joined


def redeclared(program: Program, feeds: Mapping[str, Any]) -> Case:
    names = [port.name for port in program.main.outputs]
    bare = Case(program, feeds).with_main(outputs=(), hints=())
    types = Types(bare.main)

    def ports(region: Region, old: tuple[Port, ...]) -> tuple[Port, ...]:
        found = ((port, port.type and types.of(region, port.name)) for port in old)
        return tuple(replace(port, type=_plain(x)) if x else port for port, x in found)

    def body(region: Region) -> Region:
        inputs, outputs = ports(region, region.inputs), ports(region, region.outputs)
        return replace(around(region), inputs=inputs, outputs=outputs)

    def around(region: Region) -> Region:
        return replace(region, nodes=tuple(map_regions(node, body) for node in region.nodes))

    return Case(map_bodies(extract.with_outputs(bare, names).program, around), feeds)


def _plain(found: Value) -> Value:
    """Our dim expressions would mean nothing to a backend."""

    def sizes(x: Tensor) -> Tensor:
        return Tensor(
            x.dtype, x.shape and tuple(n if isinstance(n, int) else UNKNOWN for n in x.shape)
        )

    return map_tensors(type_of(found), sizes)


def _key(region: Region) -> Hashable:
    """Linking copies a function's regions, so they are not known by identity."""
    return region.name, region.names, tuple(node.op for node in region.nodes)
