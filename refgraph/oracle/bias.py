"""Rule A15: errors that are each allowed, but that all lean one way."""

from collections.abc import Iterable

import numpy as np

from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array, DType
from refgraph.oracle.constants import BIAS, ONE_SIDED, SHARED_BIAS, THRESHOLD, WIDTH
from refgraph.oracle.power import probed

_NOISY = 8  # roundings; an element with a larger spread has errors of another origin


def find_bias(
    got: Array, exact: Array, storage: DType, wide_runs: Iterable[Array], *, shared: bool
) -> tuple[str, float] | None:
    """What is wrong with flat `got`, and by how many times the allowed bias.

    `shared` says that one rounded factor may scale all elements. `wide_runs` are asked for only if
    there is cause.
    """
    unit, places = dtypes.unit_roundoff(storage), probed(exact)
    nearest = dtypes.round_to(exact[places], storage).astype(np.float64)
    # Equal elements are rounded alike, and so count once.
    nearest, first = np.unique(nearest, return_index=True)
    normal = np.isfinite(nearest) & (np.abs(nearest) > dtypes.smallest_normal(storage))
    normal &= np.isfinite(got[places[first]])
    places, nearest = places[first[normal]], nearest[normal]
    if places.size < ONE_SIDED[0]:
        return None
    got, exact = got[places].astype(np.float64), exact[places]

    def gain(x: Array, kept: Array | slice = slice(None)) -> float:
        return float(np.sum((np.sign(exact) * (x - exact))[kept]) / np.sum(np.abs(exact[kept])))

    ulp = np.ldexp(unit, np.frexp(exact)[1])
    lost = (np.abs(exact) - np.abs(got)) / ulp
    # A wider sum that is rounded on the way may land just across a step.
    truncated = (lost > -1 / 64) & (lost < 1 + 1 / 64)
    inexact = np.abs(exact - nearest) > ulp / 64
    enough = np.count_nonzero(inexact) >= ONE_SIDED[shared]
    cut_off = enough and truncated.mean() >= 0.98 and np.mean(got != nearest) >= 1 / 5
    if cut_off and not (shared and _is_scaled(got, exact, ulp)):
        reason = f"it is truncated to {dtypes.name_of(storage)}, not rounded to nearest"
        return reason, max(abs(gain(got)) / (BIAS * unit), 1)

    free = unit * (SHARED_BIAS if shared else BIAS)
    if abs(gain(got)) <= free + abs(gain(nearest)):
        return None
    errors = np.array([(run[places] - exact) / WIDTH for run in wide_runs]).reshape(-1, places.size)
    kept = np.sqrt(np.mean(errors**2, 0)) <= _NOISY * unit * np.abs(exact)
    if np.count_nonzero(kept) < ONE_SIDED[0]:
        return None
    spread = np.sqrt(np.mean([gain(exact + error, kept) ** 2 for error in errors]))
    found, allowed = gain(got, kept), free + abs(gain(nearest, kept)) + THRESHOLD * float(spread)
    if abs(found) <= allowed:
        return None
    way = "large" if found > 0 else "small"
    reason = f"it is biased: {abs(found):.2%} too {way} on average, and {allowed:.2%} is allowed"
    return reason, abs(found) / allowed


def _is_scaled(got: Array, exact: Array, ulp: Array) -> bool:
    """Whether one factor, and then rounding to nearest, gives every element."""
    factors, slack = got / exact, (1 / 2 + 1 / 64) * ulp / np.abs(exact)
    return bool(np.max(factors - slack) <= np.min(factors + slack))
