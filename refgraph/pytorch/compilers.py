"""Running PyTorch code eagerly, or through `torch.compile` with no way back to eager."""

import ast
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

import torch
from torch._dynamo import exc
from torch._dynamo.eval_frame import innermost_backend
from torch._dynamo.utils import counters
from torch._inductor.exc import CppCompileError, InvalidCxxCompiler

from refgraph.pytorch.calls import Runnable
from refgraph.pytorch.tracing import compile_context, gist, quietly

Run = Callable[[Mapping[str, Any]], list[Any]]

_STRICT = {
    "suppress_errors": False,
    # Or else the shapes of an earlier check would decide what this one compiles.
    "automatic_dynamic_shapes": False,
    # By default a recurrent layer is a graph break.
    "allow_rnn": True,
    # Every check of one function, and of any of PyTorch's own modules, counts towards this.
    "accumulated_recompile_limit": 2**31,
}

_NUMBERS = count()


class FellBack(NotImplementedError):
    """Some of it would run eagerly, which says nothing about the compiler."""


def eager(runnable: Runnable) -> Run:
    return partial(runnable.run, runnable.call.function)


def settings_of(source: Any) -> tuple[Any, dict[str, Any]]:
    """The backend and the options with which it is compiled already, or else the defaults."""
    context = compile_context(source)
    if context is None:
        return "inductor", {}
    wrapper = innermost_backend(context.callback)
    options = {} if context._dynamic is None else {"dynamic": context._dynamic}
    if isinstance(wrapper, torch._TorchCompileInductorWrapper):
        return "inductor", options | wrapper.config
    given = dict(wrapper.kwargs)
    is_named = wrapper.compiler_name in torch.compiler.list_backends(
        ()
    ) and wrapper.compiler_fn is torch._dynamo.lookup_backend(wrapper.compiler_name)
    return wrapper.compiler_name if is_named else wrapper.compiler_fn, options | given.pop(
        "options", {}
    ) | given


def compile_arguments(options: Mapping[str, Any]) -> dict[str, Any]:
    """A check's options, as `torch.compile` takes them. Those that are not its own go to its
    backend. A command line gives them as text."""
    given = dict(options)
    for key, text in options.items():
        with suppress(ValueError, SyntaxError):
            given[key] = ast.literal_eval(text) if isinstance(text, str) else text
    if given.get("dynamic") not in (None, True, False):
        raise ValueError("dynamic is True or False")
    own = {key: given.pop(key) for key in ("mode", "dynamic") if key in given}
    return own | ({"options": given} if given else {})


def compiled(runnable: Runnable, backend: Any, **how: Any) -> Run:
    """`how` has further arguments of `torch.compile`."""
    how = {"fullgraph": True, "dynamic": runnable.is_dynamic or None, **how}
    # An equal backend would get the code of the user's own compilation, with any graph breaks.
    if backend == "inductor":
        how["name"] = f"refgraph_{next(_NUMBERS)}"
    else:
        backend = partial(torch._dynamo.lookup_backend(backend))
    function = torch.compile(
        runnable.call.function, backend=backend, isolate_recompiles=True, **how
    )
    is_compiled = False

    def run(feeds: Mapping[str, Any]) -> list[Any]:
        nonlocal is_compiled
        before = counters["stats"]["calls_captured"]
        try:
            with torch._dynamo.config.patch(_STRICT), quietly():
                outputs = runnable.run(function, feeds)
        except (exc.Unsupported, exc.UserError, exc.FailOnRecompileLimitHit) as error:
            raise FellBack(f"torch.compile would run some of it eagerly: {gist(error)}") from None
        except Exception as error:
            if not is_compiled and "no compiled frames" in str(error):
                raise FellBack(_NOTHING) from None
            raise _cause(error, runnable, feeds) from None
        is_compiled |= counters["stats"]["calls_captured"] > before
        if not is_compiled:
            raise FellBack(_NOTHING)
        return outputs

    return run


_NOTHING = "torch.compile ran it eagerly: it is switched off, or found nothing to compile"


def _cause(error: Exception, runnable: Runnable, feeds: Mapping[str, Any]) -> Exception:
    """A compiler has crashed only on what eager PyTorch runs."""
    while isinstance(inner := getattr(error, "inner_exception", None), Exception):
        error = inner
    if isinstance(error, InvalidCxxCompiler):
        return NotImplementedError(gist(error))
    try:
        with quietly():
            eager(runnable)(feeds)
    except Exception as refusal:
        return NotImplementedError(f"eager PyTorch does not run it either: {gist(refusal)}")
    return without_context(error)


_CONTEXT = re.compile(r"\n+(While executing %|  args\[0]: ).*", re.DOTALL)


def without_context(error: Exception) -> Exception:
    """PyTorch adds the graph's own code to a message, or the C++ compiler's whole command. Then two
    graphs would never fail alike, and two faults in generated C++ always would."""
    if isinstance(error, CppCompileError) and (line := re.search("error: .*", error.output)):
        error.args = (f"C++ compile {line[0]}",)
    elif error.args and isinstance(error.args[0], str):
        error.args = (_CONTEXT.sub("", error.args[0]), *error.args[1:])
    return error
