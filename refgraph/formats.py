"""What the checker asks of a model format. It knows only programs itself."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias

from refgraph.ir.graphs import Program
from refgraph.ir.values import Value
from refgraph.onnx import files
from refgraph.onnx import format as onnx_format
from refgraph.pytorch import format as pytorch_format

Source: TypeAlias = files.Source

Original: TypeAlias = Any
"""The user's own file, bytes or code, if a program came from that and has not been changed."""


class Artifact(Protocol):
    """A model on its way to a backend. It is pickled, so it may name files for its weights."""

    def open(self, reads_files: bool) -> Any:
        """A new copy of what the backend takes, which may be a path if it reads files."""

    def surroundings(self) -> AbstractContextManager[Any]:
        """What code that does not read files needs around it, to find weights that stay outside."""

    def like(self, model: Any) -> "Artifact | None":
        """An optimiser's result, on its way back. None if that is no model of this format."""


class Format(Protocol):
    DECOMPOSES: bool
    """Whether a program has other operators than its original, and so may meet other faults."""
    SLOWNESS: int
    """Its backends take long to compile, so a search gets this many times the usual seconds."""

    def accepts(self, source: Any) -> bool:
        """For its own files and artifacts, and for each program that is derived from one."""

    def load(self, source: Any) -> tuple[Program, Original]: ...

    def is_lowered(self, program: Program) -> bool:
        """Whether it has only what any backend of the format takes."""

    def lower(self, program: Program) -> Program: ...

    def export(self, program: Program, original: Original) -> Artifact:
        """Weights that came from a file are named, not copied."""

    def strip(self, program: Program, original: Original) -> tuple[Program, Original]:
        """Without documentation and metadata, which may be private."""

    def size(self, program: Program, original: Original) -> int:
        """The nodes of its reproducer."""

    def reproducer(
        self,
        program: Program,
        original: Original,
        calls: Sequence[Mapping[str, Any]],
        due: Sequence[Value],
        report: Mapping[str, Any],
        adapter: str,
        environment: Mapping[str, str],
    ) -> dict[str, bytes]:
        """The files of a finding that show its fault, with `repro.py`. `calls` are the feeds of one
        session, and `due` the outputs of the last. `adapter` is the source of a built-in backend,
        or empty."""


FORMATS: list[Format] = [pytorch_format, onnx_format]
"""The first that accepts a source is its format. ONNX comes last, and accepts any."""


def format_of(source: Any) -> Format:
    return next(one for one in FORMATS if one.accepts(source))


def as_program(source: Source) -> Program:
    """A `.pt2` file and an `ExportedProgram` are sources too."""
    is_pytorch = pytorch_format.accepts(source)
    return pytorch_format.read(source) if is_pytorch else files.as_program(source)


def load(path: str | os.PathLike[str]) -> Program:
    """Reads an ONNX or a `.pt2` file, or `hf:owner/repo/path` from the Hugging Face hub."""
    return (
        pytorch_format.read(files.locate(path))
        if pytorch_format.accepts(path)
        else files.load(path)
    )
