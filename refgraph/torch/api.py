"""`load`, `check` and `assert_conforms`, for a module, a function or an `ExportedProgram`."""

import os
from collections.abc import Mapping
from typing import Any

from refgraph.check import Report
from refgraph.check import check as check_program
from refgraph.errors import InputError
from refgraph.ir.graphs import Program
from refgraph.pytorch import format as pytorch_format

_OTHER_FORMS = ("optimizer", "outputs", "against")


def load(
    source: Any,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
) -> Program:
    """The program that `source(*args, **kwargs)` is, for `compile`, `view`, `compare` and the rest.

    `source` may also be an `ExportedProgram` or a `.pt2` file, which need no arguments.
    `dynamic_shapes` is that of `torch.export.export`. The weights are not copied.
    """
    pytorch_format.require_torch()
    from refgraph.pytorch import reader, tracing

    return reader.read(tracing.trace(_opened(source), args, kwargs, dynamic_shapes).core)


def check(
    source: Any,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    backend: Any = None,
    *,
    dynamic_shapes: Any = None,
    samples: Mapping[str, Any] | None = None,
    **how: Any,
) -> Report:
    """Holds a backend to what `source(*args, **kwargs)` means, and leaves all three unchanged.

    `backend` is "inductor" by default. It may be "eager", any name or function that
    `torch.compile` takes, or an ONNX backend, which is checked together with PyTorch's exporter.
    `samples` has further tuples of arguments, by name. The other options are those of
    `refgraph.check.check`.
    """
    pytorch_format.require_torch()
    from refgraph.pytorch import compilers, reader, tracing

    source = _opened(source)
    if backend is None and all(how.get(form) is None for form in _OTHER_FORMS):
        backend, options = compilers.settings_of(source)
        how["options"] = {**options, **(how.get("options") or {})}
    if samples is not None and not (isinstance(samples, Mapping) and args is not None):
        raise InputError("samples are further tuples of arguments, by name; give `args` too")
    is_dynamic = str((how.get("options") or {}).get("dynamic")) == "True"
    traced = tracing.trace(source, args, kwargs, dynamic_shapes, samples or {}, is_dynamic)
    program = pytorch_format.lower(reader.read(traced.core))
    loaded = pytorch_format.Loaded(program, traced.call.without_tensors())
    if how.get("outputs") is not None:
        how["outputs"] = tracing.outputs_of(program, how["outputs"])
    if args is None and kwargs is None and (how.get("dims") or not traced.has_arguments):
        return check_program(loaded, backend=backend, **how)
    tracing.refuse_aliases(program, traced.call)
    feeds = tracing.feeds_of(program, traced.call.leaves)
    if not samples:
        return check_program(loaded, feeds, backend=backend, **how)
    sets = {name: tracing.feeds_of(program, leaves) for name, leaves in traced.samples.items()}
    return check_program(loaded, samples={"the arguments": feeds, **sets}, backend=backend, **how)


def assert_conforms(
    source: Any,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    backend: Any = None,
    **how: Any,
) -> Report:
    """`check` for tests: fails with the report unless the verdict is `conforms`."""
    __tracebackhide__ = True
    report = check(source, args, kwargs, backend, **how)
    if report.verdict != "conforms":
        raise AssertionError(f"\n{report}")
    return report


def _opened(source: Any) -> Any:
    from refgraph.pytorch import pt2

    return pt2.read(source) if isinstance(source, str | os.PathLike) else source
