"""A whole run of a main graph, from the caller's arrays to the caller's arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from refgraph.errors import InputError
from refgraph.interpreter import feeds as border
from refgraph.interpreter.evaluate import Interpreter
from refgraph.semantics.verify import Typing


def run_main(main: Typing, feeds: Mapping[str, Any], interpreter: Interpreter) -> list[Any]:
    """The outputs, in the graph's order. Buffers are written back only if the run succeeds."""
    seed: object = interpreter.policy.seed
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"the seed must be an integer from 0 up, not {seed!r}")
    arguments = border.admit(main, feeds)
    outputs = [border.release(value) for value in interpreter.run(main.block, arguments)]
    for name, buffer in border.written_buffers(main, arguments).items():
        np.copyto(feeds[name], border.release(buffer))
    return outputs
