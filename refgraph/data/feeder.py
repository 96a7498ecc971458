"""What all generated inputs share: filling a declared type, and the trial run that tests them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from refgraph.data.notes import note_on
from refgraph.errors import InputError, LimitError, RefgraphError, RunError
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.feeds import admit
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.policies import Canonical
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import Port
from refgraph.ir.values import Buffer, Map, Opt, Seq, Tensor, Value
from refgraph.semantics.verify import Typing

DEFAULT_SIZE = 2
"""For a dim that nobody gives. It is not 1, which would broadcast and so hide faults."""


class Feeder(ABC):
    """One kind of generated inputs."""

    @abstractmethod
    def array(self, port: Port, declared: Tensor | Buffer) -> Array: ...

    def length(self, port: Port, declared: Opt | Seq) -> int:
        return DEFAULT_SIZE if isinstance(declared, Seq) else 1

    def feeds(self, ports: Iterable[Port]) -> dict[str, Any]:
        return {port.name: self._value(port, port.type) for port in ports}

    def _value(self, port: Port, declared: Value | None) -> Any:
        if isinstance(declared, Tensor | Buffer):
            return self.array(port, declared)
        if isinstance(declared, Map):
            return self._maps(port, declared)
        assert isinstance(declared, Opt | Seq), "an input of the main graph has a type"
        items = [self._value(port, declared.element) for _ in range(self.length(port, declared))]
        return items if isinstance(declared, Seq) else next(iter(items), None)

    def _maps(self, port: Port, declared: Map) -> Any:
        """They have the keys that are noted or that the type holds, or else the first integers."""
        keys, note = declared.keys.data, note_on(port)
        if note or keys is None:
            listed = note.exactly if note else range(DEFAULT_SIZE)
            keys = np.array(
                [str(x) if declared.keys.dtype.kind == "O" else x for x in listed],
                declared.keys.dtype,
            )
        shape = (DEFAULT_SIZE,) * declared.is_sequence + keys.shape
        values = self.array(replace(port, metadata={}), Tensor(declared.element.dtype, shape))
        return Map(Tensor.of(keys), Tensor.of(values)).as_python()


def trial_error(main: Typing, feeds: Mapping[str, Any], limits: Limits) -> RefgraphError | None:
    """Why the graph has no result on these feeds, if it has none."""
    try:
        Interpreter(Canonical(), limits).run(main.block, admit(main, feeds))
    except (InputError, RunError, LimitError) as error:
        return error
    return None
