"""Weights: inputs of the main graph that are marked to be given once, by name, and not per run."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from refgraph.errors import GraphError, InputError
from refgraph.ir import torch_tensors
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import Port, Program
from refgraph.ir.values import Tensor, shapes_differ

WEIGHT = "refgraph.weight"
"""The metadata key that marks a weight's port. Its value is the weight's name in a registry."""


def weights_of(program: Program) -> dict[str, Port]:
    return {port.metadata[WEIGHT]: port for port in program.main.inputs if WEIGHT in port.metadata}


def bind_weights(program: Program, registry: Mapping[str, Array]) -> Program:
    """Turns each weight into a constant. Arrays are not copied, and other names are ignored."""
    if not isinstance(registry, Mapping):
        raise InputError(f"weights are given by name in a dict, not as a {type(registry).__name__}")
    bound = {}
    for name, port in weights_of(program).items():
        if name not in registry:
            raise InputError(f"the weight {name!r} ({port.type}) is missing from the registry")
        array, declared = torch_tensors.as_array(registry[name]), port.type
        if not isinstance(declared, Tensor):
            raise GraphError(f"the weight {name!r} is {declared}, not a tensor")
        if not isinstance(array, np.ndarray | np.generic):
            raise InputError(
                f"the weight {name!r} must be a NumPy array, not {type(array).__name__}"
            )
        found = Tensor.of(np.asarray(array))
        if found.dtype != declared.dtype or shapes_differ(found.shape, declared.shape):
            raise InputError(f"the weight {name!r} is {declared}, but the registry has {found}")
        bound[port.name] = found.array
    main = program.main
    inputs = tuple(port for port in main.inputs if port.name not in bound)
    return replace(
        program, main=replace(main, inputs=inputs, constants={**main.constants, **bound})
    )
