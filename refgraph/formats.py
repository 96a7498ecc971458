"""What the checker asks of a model format. It knows only programs itself."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from refgraph.ir.graphs import Program
from refgraph.ir.values import Value
from refgraph.onnx import format as onnx_format

Original: TypeAlias = Path | bytes | None
"""The user's own file or bytes, if a program was loaded from them and has not been changed."""


class Artifact(Protocol):
    """A model on its way to a backend. It is pickled, so it may name files for its weights."""

    def open(self, reads_files: bool) -> Any:
        """A new copy of what the backend takes, which may be a path if it reads files."""

    def surroundings(self) -> AbstractContextManager[Any]:
        """What code that does not read files needs around it, to find weights that stay outside."""

    def like(self, model: Any) -> "Artifact | None":
        """An optimiser's result, on its way back. None if that is no model of this format."""


class Format(Protocol):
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

    def reproducer(
        self, program: Program, original: Original, feeds: Mapping[str, Any], due: Sequence[Value]
    ) -> dict[str, bytes]:
        """The files of a finding that hold the stripped model, its inputs and its outputs."""

    def script(self, adapter: str, environment: Mapping[str, str]) -> str:
        """A finding's `repro.py`. `adapter` is the source of a built-in backend, or empty."""


FORMATS: list[Format] = [onnx_format]
"""The first that accepts a source is its format. ONNX comes last, and accepts any."""


def format_of(source: Any) -> Format:
    return next(one for one in FORMATS if one.accepts(source))
