"""The worker's side: load the function under test, then answer requests until the pipe closes."""

import os
import pickle
import sys
import traceback
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from refgraph.backends.failure import Failed, Failure, Kind
from refgraph.backends.guard import kill_family
from refgraph.backends.resolve import Compiler, Target
from refgraph.errors import RefgraphError
from refgraph.ir import torch_tensors

if TYPE_CHECKING:
    from refgraph.formats import Artifact


class Request(NamedTuple):
    artifact: "Artifact | None"
    """None for the one whose session the server holds."""
    buffers: Sequence[str] = ()
    """The feeds that the backend is meant to change in place. They follow its outputs."""
    feeds: Mapping[str, Any] | None = None
    last: bool = True


class Answer(NamedTuple):
    failure: Failure | None
    value: Any = None
    on_cpu: tuple[tuple[str, str, tuple[str, ...]], ...] = ()
    """The name, operator and outputs of each node that the device under test left to the CPU."""
    changed_feeds: tuple[str, ...] = ()
    """The feeds, other than buffers, that the run wrote to."""


class Server:
    """Calls the code under test, in a worker or in the caller's process."""

    def __init__(self, code: Callable[..., Any] | Compiler) -> None:
        self._code = code
        self._artifact: Artifact | None = None
        self._compiled: Callable[..., Any] | None = None

    def answer(self, request: Request) -> Answer:
        if request.artifact is not None and request.artifact is not self._artifact:
            self._artifact, self._compiled = request.artifact, None
        assert self._artifact is not None
        # A plain function may change its model, so it gets a new copy each time.
        reads_files = isinstance(self._code, Compiler) and self._code.reads_files
        try:
            model = None if self._compiled else self._artifact.open(reads_files)
        except NotImplementedError as error:
            self._artifact = None
            return Answer(Failure(Kind.NOT_TRIED, _brief(error)))
        try:
            with nullcontext() if reads_files else self._artifact.surroundings():
                answer = self._call(self._artifact, model, request.feeds, request.buffers)
        except NotImplementedError as error:
            message = _brief(error) or "it raised NotImplementedError"
            answer = Answer(Failure(Kind.DECLINED, message))
        except Failed as failed:
            answer = Answer(failed.args[0])
        except Exception as error:
            answer = Answer(_raised(error))
        if answer.failure or request.last:
            self._artifact = self._compiled = None
        return answer

    def _call(self, artifact: "Artifact", model: Any, feeds: Any, buffers: Sequence[str]) -> Answer:
        before = {name: _contents(feeds[name]) for name in feeds or () if name not in buffers}
        if isinstance(self._code, Compiler):
            self._compiled = self._compiled or self._code.prepare(model)
            results = self._compiled(dict(feeds))
        elif feeds is None:
            new = artifact.like(returned := self._code(model))
            return _bad_return(returned, "a model") if new is None else Answer(None, new)
        else:
            results = self._code(model, dict(feeds))
        if not isinstance(results, list | tuple):
            return _bad_return(results, "a list of outputs")
        outputs = _plain([*results, *(feeds[name] for name in buffers)])
        changed = tuple(name for name, old in before.items() if _contents(feeds[name]) != old)
        return Answer(None, outputs, getattr(results, "on_cpu", ()), changed)


def _contents(feed: Any) -> Any:
    if isinstance(feed, Mapping):
        return {key: repr(item) for key, item in feed.items()}
    if isinstance(feed, list | tuple):
        return [_contents(item) for item in feed]
    return np.shape(feed), zlib.crc32(np.asarray(feed).tobytes())


def _scalar(item: Any) -> Any:
    """A key or a value of a map. Python's own numbers stay, since they claim no dtype."""
    return item if type(item) in (int, float, str) else _plain(np.asarray(item)).reshape(())[()]


def _plain(result: Any) -> Any:
    """Only plain data crosses the pipe, so the other side needs no backend's classes."""
    if isinstance(result, Mapping):
        return {_scalar(key): _scalar(item) for key, item in result.items()}
    if isinstance(result, list | tuple):
        return [_plain(item) for item in result]
    if result is None:
        return None
    array = np.asarray(torch_tensors.as_array(result))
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
    label = f"{type(value).__name__}, not {due}"
    return Answer(Failure(Kind.BAD_RETURN, f"it returned {label}", label))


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
        server = Server(target.load())
    except RefgraphError as error:
        return reply((str(error), None))
    reply((None, target.stated_version()))
    while requests.peek(1):
        reply(server.answer(pickle.load(requests)))
    if os.name == "posix":
        kill_family(os.getpid())  # the guard could not find its children once it has left
    return None
