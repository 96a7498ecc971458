"""A whole run of a main graph, from the caller's arrays to the caller's arrays."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from refgraph.errors import InputError
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.feeds import admit, release, written_buffers
from refgraph.ir import torch_tensors
from refgraph.ir.values import Value
from refgraph.semantics.verify import Typing


def write_back(feeds: Mapping[str, Any], written: Mapping[str, Value]) -> None:
    # All are copied out first: one buffer may hold an input that is a view of another's array.
    contents = {name: release(buffer) for name, buffer in written.items() if name in feeds}
    for name, array in contents.items():
        torch_tensors.overwrite(feeds[name], array)


def run_main(
    main: Typing,
    feeds: Mapping[str, Any],
    interpreter: Interpreter,
    mark: Callable[[list[Value]], list[Value]] = list,
    release: Callable[[list[Value]], list[Any]] = lambda values: list(map(release, values)),
    write: Callable[[Mapping[str, Any], Mapping[str, Value]], None] = write_back,
) -> list[Any]:
    """The outputs, in the graph's order. Buffers are written back only if the run succeeds.

    With the three functions, a fast engine sees the arguments first and the results last.
    """
    seed: object = interpreter.policy.seed
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"the seed must be an integer from 0 up, not {seed!r}")
    arguments = admit(main, feeds)
    outputs = release(interpreter.run(main.block, mark(arguments)))
    write(feeds, written_buffers(main, arguments))
    return outputs
