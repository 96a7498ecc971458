"""Adding a sketch to a region."""

import numpy as np

from refgraph.data import elements
from refgraph.fuzz.generator import attributes, operands
from refgraph.fuzz.generator.motifs.sketch import Further, Leaf, Line, Sketch
from refgraph.fuzz.generator.scope import GeneratorScope, Unfit, Variable
from refgraph.ir import dtypes
from refgraph.ir.dtypes import DType
from refgraph.ir.values import Tensor


class Builder:
    """What it has added for one variant of a sketch, it may share with the next."""

    def __init__(self, scope: GeneratorScope) -> None:
        self._scope = scope
        self._earlier: dict[object, list[Variable]] = {}

    def build(self, sketch: Sketch) -> None:
        scope, source = self._scope, self._scope.source
        made: list[list[Variable]] = []
        added: dict[object, list[Variable]] = {}
        for place, entry in enumerate(sketch.entries):
            if isinstance(entry, Further):
                made.append(made[entry.line][entry.position :])
                continue
            inputs = [None if i is None else made[i][0] for i in getattr(entry, "inputs", ())]
            key = (entry, sketch.dtype, *inputs)
            last = place == len(sketch.entries) - 1
            if key in self._earlier and not last and source.chance(0.6):
                added[key] = self._earlier[key]
            elif isinstance(entry, Line):
                parameters, results = entry.parameters, entry.results
                added[key] = attributes.apply(
                    scope, entry.op, *inputs, results=results, **parameters
                )
            else:
                added[key] = [self._leaf(entry, entry.dtype or sketch.dtype)]
            made.append(added[key])
        if sketch.read_outside is not None:
            inner = made[sketch.read_outside][0]
            scope.shown.append(self._reader(inner) if source.chance(0.65) else inner)
        # Some rewrites leave alone what makes an output of the graph.
        result = made[-1][0]
        scope.offer(self._reader(result) if source.chance(0.4) else result)
        self._earlier = added

    def _reader(self, x: Variable) -> Variable:
        """Something that reads `x` and loses nothing of it."""
        if not isinstance(x.type, Tensor):
            return x
        op = {"bool": "Not", "float": "Neg", "int": "Neg"}.get(
            dtypes.TABLE[x.dtype].kind, "Identity"
        )
        scope = self._scope
        fits = scope.draft.allows(op) and x.dtype in operands.dtypes_for(scope, op)
        return scope.one(op, x) if fits else x

    def _leaf(self, leaf: Leaf, dtype: DType) -> Variable:
        scope = self._scope
        if leaf.role == "data" and not leaf.flavour:
            return operands.operand(scope, dtype, leaf.shape, leaf.interval, constancy=0)
        if leaf.values is None:
            # Weights that are not finite would leave nothing to compare.
            usual = scope.source.choice(elements.FLAVOURS[:16]) if dtypes.is_float(dtype) else ""
            flavour = leaf.flavour or usual
            values = operands.draw_values(scope, dtype, leaf.shape, leaf.interval, flavour)
        elif dtypes.is_float(dtype) or np.isfinite(leaf.values).all():
            with np.errstate(all="ignore"):
                values = leaf.values.astype(dtype)
        else:
            raise Unfit
        match leaf.role:
            case "parameter":
                return operands.parameter(scope, values, dtype)
            case "constant":
                return operands.constant(scope, values)
            case "default":
                other = operands.draw_values(scope, dtype, leaf.shape, leaf.interval, "plain")
                return operands.overridable(scope, values, other, leaf.interval)
        return operands.new_input(scope, values, leaf.interval)
