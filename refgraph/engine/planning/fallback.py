"""Runs an operation that has no kernel on the reference, in the middle of a segment."""

import time
from collections.abc import Callable
from functools import partial

from refgraph.engine.planning.lowering import GaveUp, Held, HostOp, Location
from refgraph.engine.planning.strided_views import Strided
from refgraph.engine.planning.tally import TalliedRun, lack_of_kernel
from refgraph.errors import RefgraphError
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.policies import rounded
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Tensor, Value, map_tensors
from refgraph.semantics.operator import Form
from refgraph.semantics.rules import RuleViolation


def run_on_host(
    work: HostOp,
    interpreter: Interpreter,
    held: dict[Held, Value],
    read: Callable[[Strided], Array],
    write: Callable[[Strided, Array], None],
) -> None:
    """`read` and `write` reach the engine's memory. `held` has the run's other values."""
    op, start = work.op, time.perf_counter()
    is_structural = op.operator.form is Form.STRUCTURAL
    # A sequence or a buffer keeps what it is given, and the workspace is used again.
    keeps = is_structural or any(isinstance(x, Held) for x in work.results)

    def operand(location: Location | None) -> Value | None:
        if not isinstance(location, Strided):
            return held[location] if isinstance(location, Held) else location
        array = read(location)
        return Tensor.of(array.copy() if keeps and not location.is_constant else array)

    path = interpreter.policy.path  # a random draw depends on it
    depth = len(path)
    path += work.path
    try:
        results = interpreter.apply(op.operator, list(map(operand, work.operands)), op.attributes)
    except (RuleViolation, RefgraphError) as error:
        raise GaveUp from error
    finally:
        del path[depth:]
    for location, result in zip(work.results, results, strict=False):
        result = result if is_structural else map_tensors(result, rounded)
        if isinstance(location, Held):
            held[location] = result
        elif isinstance(location, Strided):
            assert isinstance(result, Tensor) and result.shape == location.shape
            write(location, result.array)
    if isinstance(interpreter, TalliedRun):
        interpreter.tally.add(work.path, partial(lack_of_kernel, op), time.perf_counter() - start)
