"""The module and the source line that made an fx node."""

import os
import re
from contextlib import AbstractContextManager
from itertools import takewhile
from pathlib import Path
from traceback import StackSummary
from typing import Any
from unittest import mock

import torch

_FRAME = re.compile(r'File "(.+)", line (\d+)')
_INSTALLED = re.compile(r"(^|-packages[/\\])torch[/\\]|^<eval_with_key>|[/\\]contextlib\.py$")
_TORCH = os.path.join(os.path.dirname(torch.__file__), "")
_OURS = str(Path(__file__).parent)


def source_in(trace: str) -> str | None:
    """`file:line` of a traceback's innermost call, outside PyTorch itself if there is one."""
    frames = [frame for frame in _FRAME.findall(trace) if not frame[0].startswith(_OURS)]
    own = [frame for frame in frames if _is_users(frame[0])] or frames
    return ":".join(own[-1]) if own else None


def _is_users(file: str) -> bool:
    """A file may have been saved where PyTorch lies elsewhere."""
    return not file.startswith(_TORCH) and not _INSTALLED.search(file)


def recording_every_frame() -> AbstractContextManager[Any]:
    """`torch.export` notes only the calls that are named `forward`, and so misses a function."""

    def frames(_: Any, stack: StackSummary) -> StackSummary:
        inner = takewhile(lambda frame: not frame.filename.startswith(_OURS), reversed(stack))
        own = [x for x in inner if x.name == "forward" or _is_users(x.filename)]
        own = [x for x in own if (x.filename, x.name) != ("<string>", "<lambda>")]  # the tracer's
        return StackSummary.from_list(own[::-1])

    tracer = "torch.fx.experimental.proxy_tensor._ModuleStackTracer"
    return mock.patch(f"{tracer}._filter_traceback_frames", frames, create=True)


def as_trace(source: str) -> str:
    file, _, line = source.rpartition(":")
    return f'File "{file}", line {line}, in forward'


def metadata_of(call: Any) -> dict[str, str]:
    """The module's name is that of `named_modules`, and so is empty for the outermost."""
    paths = [path for path, _ in (call.meta.get("nn_module_stack") or {}).values()]
    if not paths or paths[-1].startswith("_empty_nn_module_stack"):  # a pass of PyTorch made it
        return {}
    source = source_in(call.meta.get("stack_trace") or "")
    return {"module": paths[-1]} | ({"source": source} if source else {})
