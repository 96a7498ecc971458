"""PyTorch as a `refgraph.formats.Format`. Only what needs PyTorch imports it."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from refgraph.errors import InputError, RefgraphError
from refgraph.ir.edit import map_nodes
from refgraph.ir.graphs import ATEN_DOMAIN, Node, Program
from refgraph.ir.values import Value
from refgraph.pytorch import lowering, ports

if TYPE_CHECKING:
    from refgraph.pytorch.calls import Call, Runnable

SUFFIX = ".pt2"
DECOMPOSES = True
SLOWNESS = 4

is_lowered, lower = lowering.is_lowered, lowering.lower


class Loaded(NamedTuple):
    """A lowered program, with the code or the file that it came from."""

    program: Program
    original: "Call | Path | None"

    def to_program(self) -> Program:
        return self.program


@dataclass(frozen=True, eq=False)
class Artifact:
    program: Program
    original: "Call | Path | None"

    def open(self, reads_files: bool = False) -> "Runnable":
        from refgraph.pytorch import calls, pt2, tracing, writer

        if self.original is None:
            return writer.runnable(self.program)
        call = self.original
        call = tracing.call_of(pt2.read(call)) if isinstance(call, Path) else call
        device = self.program.metadata.get(ports.DEVICE, "cpu")
        is_dynamic = call.steps is not None and ports.DYNAMIC in self.program.metadata
        return calls.Runnable(call, self.program.main, device, is_dynamic=is_dynamic)

    def surroundings(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def like(self, model: Any) -> None:
        return None


def require_torch() -> None:
    try:
        import_module("torch")
    except ImportError as error:
        advice = "pip install 'refgraph[torch]'"
        raise InputError(f"PyTorch is not installed ({error}); run: {advice}") from None


def accepts(source: Any) -> bool:
    if isinstance(source, Program):
        return ATEN_DOMAIN in source.opsets
    if isinstance(source, str | os.PathLike):
        return str(source).lower().endswith(SUFFIX)
    torch = sys.modules.get("torch")
    own = (torch.export.ExportedProgram, torch.nn.Module) if torch else ()
    return isinstance(source, (Loaded, *own))


def read(source: Any) -> Program:
    """With its buffers."""
    if isinstance(source, Program | Loaded):
        return source if isinstance(source, Program) else source.program
    require_torch()
    from refgraph.pytorch import pt2, reader, tracing

    if isinstance(source, sys.modules["torch"].nn.Module):
        raise InputError("a module needs its arguments: use refgraph.torch.load or its check")
    if not isinstance(source, str | os.PathLike):
        return reader.read(tracing.decomposed(source))
    exported = pt2.read(Path(source))
    try:
        return reader.read(tracing.decomposed(exported), Path(source).stem)
    except RefgraphError as error:
        raise error.at(str(source)) from None


def load(source: Any) -> Loaded:
    if isinstance(source, Loaded):
        return source
    program = read(source)
    program = program if is_lowered(program) else lower(program)
    if isinstance(source, Program | str | os.PathLike):
        return Loaded(program, None if isinstance(source, Program) else Path(source).absolute())
    from refgraph.pytorch import tracing

    return Loaded(program, tracing.call_of(source))


def export(program: Program, original: Any) -> Artifact:
    """A program of `aten` that was saved as ONNX has no original that PyTorch could run."""
    if isinstance(original, bytes | Path) and not accepts(original):
        original = None
    if original is None:
        return Artifact(program, None)
    fed = {port.name for port in program.main.inputs}
    defaults = {name: x for name, x in program.main.constants.items() if name in fed}
    return Artifact(
        replace(program, main=replace(program.main, nodes=(), constants=defaults)), original
    )


def strip(program: Program, original: Any) -> tuple[Program, Any]:
    def bare(node: Node) -> Node:
        return replace(
            node, metadata={k: x for k, x in node.metadata.items() if k == ports.IN_PLACE}
        )

    return replace(program, main=map_nodes(program.main, bare)), _if_printable(original)


def _if_printable(original: Any) -> Any:
    """The user's own code and files stay out of a finding. A part of their graph may go in."""
    return original if getattr(original, "steps", None) else None


def size(program: Program, original: Any) -> int:
    return getattr(original, "steps", None) or sum(1 for _ in program.walk())


def reproducer(
    program: Program,
    original: Any,
    calls: Sequence[Mapping[str, Any]],
    due: Sequence[Value],
    report: Mapping[str, Any],
    adapter: str,
    environment: Mapping[str, str],
) -> dict[str, bytes]:
    from refgraph.pytorch import repro

    runnable = export(program, _if_printable(original)).open()
    return repro.files(runnable, calls, report, adapter, environment)
