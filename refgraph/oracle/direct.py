"""Rule A18: a large result of one primitive, held against its allowance with no sampled run.

The spread of a lone primitive is known beforehand: that of uniform noise of its radius. This test
only ever accepts. What it does not accept goes to a `Trial`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from refgraph.errors import RunError
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.policies import Exact
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array, DType
from refgraph.ir.values import Tensor, Value
from refgraph.oracle import sums
from refgraph.oracle.blocks import blocks, loops
from refgraph.oracle.constants import EXAMINED_TERMS, FEW, PROBE, SURE_BIAS, SURE_RADII, THRESHOLD
from refgraph.oracle.power import spots
from refgraph.oracle.profile import Profile
from refgraph.oracle.sampled import Call, Sampled
from refgraph.semantics.allowances import Allowance, Sum
from refgraph.semantics.link import Step
from refgraph.semantics.operator import Attributes, Form

_SHORT = (dtypes.FLOAT16, dtypes.BFLOAT16)  # a backend may have more bits of these than it shows
_MARGIN = 64  # between what is allowed and an element's size, for power that is beyond doubt


def surely_conforms(
    step: Step, values: Mapping[str, Value], profile: Profile, limits: Limits
) -> bool:
    """`values` has the node's operands and its result."""
    operator, got = step.operator, values.get(step.node.outputs[0])
    is_lone = operator.form is Form.PRIMITIVE and not operator.signature.several_outputs
    if not is_lone or not operator.allowance.magnitude or profile != Profile():
        return False
    if not isinstance(got, Tensor) or got.dtype != dtypes.FLOAT32 or got.array.size <= PROBE:
        return False
    operands = (values[name] for name in step.reads)
    if any(isinstance(x, Tensor) and x.dtype in _SHORT for x in operands):
        return False
    comparison = _Comparing(got.array)
    try:
        with np.errstate(all="ignore"):
            (exact,) = Interpreter(comparison, limits).execute(step, values)
    except (RunError, _Unsure):
        return False
    return isinstance(exact, Tensor) and exact.shape == got.shape and not comparison.events


class _Unsure(Exception):
    pass


class _Comparing(Exact):
    """Compares each result as it is made: a long product comes in blocks of columns."""

    def __init__(self, got: Array) -> None:
        super().__init__()
        self._left = got

    def rounded(self, x: Array, dtype: DType, units: float = 0) -> Array:
        raise _Unsure  # the operator has errors beside its allowance

    def perturb(
        self,
        result: Array,
        dtype: DType,
        allowance: Allowance,
        operands: Sequence[Array | None],
        attributes: Attributes,
    ) -> Array:
        if dtype != dtypes.FLOAT32 or not result.ndim:
            raise _Unsure
        got, self._left = np.split(self._left, [result.shape[-1]], -1)
        call = Call(result, operands, attributes)
        if got.shape != result.shape or not _is_in_range(got, call, allowance):
            raise _Unsure
        radius, _, size = Sampled().error(call, dtype, allowance)
        radius = np.broadcast_to(radius, result.shape)
        places = _outside(got, result, radius)
        if places.size:
            at = np.unravel_index(places, result.shape)
            if size is None or not allowance.sum or not radius[at].all():
                raise _Unsure
            reach = _reach_of_sums(call, allowance.sum, places, size[at], radius[at])
            if not np.all((np.abs(got[at] - result[at]) <= reach) & (reach < np.inf)):
                raise _Unsure
        if not _has_power(result, radius):
            raise _Unsure
        return result


def _outside(got: Array, exact: Array, radius: Array) -> Array:
    """The places of the elements that the statistical error does not surely cover."""
    places, done = [np.zeros(0, np.intp)], 0
    for parts in blocks(got, exact, radius, dtypes=(np.float32, np.float64, np.float64)):
        marks = np.empty(parts[0].shape, bool)
        if loops.mark_outside(parts[0], parts[1], parts[2], SURE_RADII, marks):
            places.append(done + np.flatnonzero(marks))
        done += marks.size
    return np.concatenate(places)


def _reach_of_sums(call: Call, sum_: Sum, places: Array, size: Array, radius: Array) -> Array:
    """Rule A14 for a few sums: a little less than a confirmation would allow them."""
    if not sum_.terms or places.size * np.max(call.give(sum_.count)) > EXAMINED_TERMS // 2:
        raise _Unsure
    terms = sum_.terms(places, *call.operands, **call.attributes)
    noise, bias = sums.added_up(terms, dtypes.FLOAT32, mean=False)
    return np.asarray(
        np.hypot(SURE_RADII * np.maximum(radius, noise * size), SURE_BIAS * bias * size)
    )


def _is_in_range(got: Array, call: Call, allowance: Allowance) -> bool:
    ranges: list[tuple[Any, Any]] = [call.give(allowance.within)] if allowance.within else []
    if allowance.bounds:
        ranges.append(allowance.bounds(*call.operands, **call.attributes))
    return not any(np.any(got < least) or np.any(got > greatest) for least, greatest in ranges)


def _has_power(exact: Array, radius: Array) -> bool:
    """Whether a third of a sample of the elements is held to a small share of its size.
    Zeros and infinities do not count, as in rule A13."""
    places = np.unravel_index(spots(exact.size), exact.shape)
    sizes, reach = np.abs(exact[places].astype(np.float32)), THRESHOLD * radius[places]
    counted = (sizes > 0) & (sizes < np.inf)
    tight = counted & (sizes > _MARGIN * reach) & (sizes >= dtypes.smallest_normal(dtypes.FLOAT32))
    return bool(np.count_nonzero(tight) >= max(np.count_nonzero(counted) / 3, FEW))
