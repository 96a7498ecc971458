"""Programs with their inputs, from a seed."""

from random import Random
from typing import Any

from hypothesis.control import BuildContext
from hypothesis.internal.conjecture.data import ConjectureData

from refgraph.fuzz.generating.options import Options
from refgraph.fuzz.programs import graphs
from refgraph.fuzz.tensors import inputs_for
from refgraph.ir.graphs import Program


def case(seed: int, options: Options | None = None) -> tuple[Program, dict[str, Any]]:
    """A valid program and feeds for it. Equal seeds and options give equal cases."""
    options = options or Options()
    data = ConjectureData(random=Random(seed))
    with BuildContext(data, wrapped_test=case):
        program = data.draw(graphs(max_steps=options.max_steps, features=options.features))
        return program, data.draw(inputs_for(program))
