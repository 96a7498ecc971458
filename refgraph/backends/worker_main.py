"""The worker's side: load the function under test, then answer requests until the pipe closes."""

import mmap
import os
import pickle
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from refgraph.backends.failure import Failure, Kind
from refgraph.backends.guard import kill_family
from refgraph.backends.resolve import Target
from refgraph.errors import RefgraphError


class Answer(NamedTuple):
    failure: Failure | None
    value: Any = None
    on_cpu: tuple[tuple[str, str, tuple[str, ...]], ...] = ()
    """The name, operator and outputs of each node that the device under test left to the CPU."""


def answer(
    function: Callable[..., Any],
    model: Path | bytes,
    feeds: Mapping[str, Any] | None,
    buffers: list[str],
    reads_files: bool = False,
) -> Answer:
    """An optimiser gets no feeds.

    `buffers` names the feeds that the function changes in place; they follow its outputs.
    """
    proto = model if reads_files and _is_one_file(model) else _load(model)
    try:
        if feeds is None:
            new = function(proto)
            if not isinstance(new, onnx.ModelProto):
                return _bad_return(new, "a model")
            return Answer(None, new.SerializeToString())
        results = function(proto, dict(feeds))
        if not isinstance(results, list | tuple):
            return _bad_return(results, "a list of outputs")
        outputs = _plain([*results, *(feeds[name] for name in buffers)])
        return Answer(None, outputs, getattr(results, "on_cpu", ()))
    except NotImplementedError as error:
        return Answer(Failure(Kind.DECLINED, _brief(error) or "it raised NotImplementedError"))
    except Exception as error:
        return Answer(_raised(error))


def _load(model: Path | bytes) -> onnx.ModelProto:
    if isinstance(model, bytes):
        return onnx.ModelProto.FromString(model)
    if _is_one_file(model):  # then a slow import can be skipped
        return onnx.ModelProto.FromString(model.read_bytes())
    from refgraph.onnx.files import model_with_data

    return model_with_data(model)


def _is_one_file(model: Path | bytes) -> bool:
    if isinstance(model, bytes) or model.suffix != ".onnx":
        return False
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(b"location") < 0  # a tensor that is stored elsewhere has this key


def _plain(result: Any) -> Any:
    """Only arrays, lists and None cross the pipe, so the other side needs no backend's classes."""
    if isinstance(result, list | tuple):
        return [_plain(item) for item in result]
    if result is None:
        return None
    array = np.asarray(result)
    if array.dtype == object and not all(isinstance(item, str | bytes) for item in array.flat):
        if array is result:
            raise TypeError("an output is an array of objects that are not all strings")
        raise TypeError(f"an output is {type(result).__name__}, not an array or a list of arrays")
    return array


def _brief(error: object) -> str:
    return " ".join(str(error).split())[:500]


def _raised(error: Exception) -> Failure:
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    place = f"(in {frame.f_code.co_name}, {Path(frame.f_code.co_filename).name} line {line})"
    label, text = type(error).__name__, error.args[0] if isinstance(error, RefgraphError) else error
    message = f"it raised {label}: {_brief(error)} {place}"
    return Failure(Kind.RAISED, message, label, f"{_brief(text)} {place}")


def _bad_return(value: object, due: str) -> Answer:
    label = type(value).__name__
    return Answer(Failure(Kind.BAD_RETURN, f"it returned {label}, not {due}", label, due))


def main() -> None:
    # The pipes move to private descriptors: a backend may print, or read its standard input.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.path.append(os.getcwd())

    def reply(message: Any) -> None:
        pickle.dump(message, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()

    target: Target = pickle.load(requests)
    try:
        function = target.load()
    except RefgraphError as error:
        return reply((str(error), None))
    reply((None, target.stated_version()))
    while requests.peek(1):
        reply(answer(function, *pickle.load(requests)))
    if os.name == "posix":
        kill_family(os.getpid())  # the guard could not find its children once it has left
    return None
