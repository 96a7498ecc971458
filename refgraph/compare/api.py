"""`compare`: from the caller's arguments to the report."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from refgraph.compare import keep, metrics
from refgraph.compare.findings import (
    causes_of,
    depth_of,
    infinite_constants,
    overflowing,
    overflows_of,
)
from refgraph.compare.interface import aligned, has_classes
from refgraph.compare.mixed import Mixed
from refgraph.compare.models import Model, Sample
from refgraph.compare.overflow import Peak, find_peaks
from refgraph.compare.ranking import rank
from refgraph.compare.report import Comparison, OutputError
from refgraph.data.generated_inputs import make_inputs
from refgraph.errors import GraphError, InputError, RefgraphWarning, RunError
from refgraph.formats import format_of
from refgraph.interpreter.feeds import admit
from refgraph.interpreter.limits import Limits
from refgraph.ir import dtypes, torch_tensors
from refgraph.ir.graphs import Node, Program
from refgraph.ir.values import Buffer, Chain
from refgraph.ir.weights import bind_weights
from refgraph.semantics.choices import RANDOM
from refgraph.semantics.verify import verify

PRECISIONS = ("float16", "bfloat16")

STUDIED = 3
"""The causes are ranked on so many samples: those with the largest errors."""

Feeds = Mapping[str, Any]


def compare(
    a: Any,
    b: Any = None,
    feeds: Feeds | Sequence[Feeds] | None = None,
    *,
    precision: str | None = None,
    within: float | None = None,
    weights: Feeds | None = None,
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
    limits: Limits | None = None,
    progress: Callable[[str], None] | None = None,
) -> Comparison:
    """What the conversion `b` of the model `a` loses, or what one to `precision` would, and where.

    `feeds` is one set of inputs for `a`, or a list of them. Without it, inputs are made from `dims`
    and `seed`. With `within`, the report says which nodes to leave unconverted to meet that error.
    `docs/comparing.md` describes the rest.
    """
    if (b is None) == (precision is None):
        raise InputError("give exactly one of a converted model and a precision")
    if precision is not None and precision not in PRECISIONS:
        raise InputError(f"the precision is float16 or bfloat16, not {precision!r}")
    if within is not None and not (isinstance(within, Real) and 0 <= within < math.inf):
        raise InputError(f"within is a relative error from 0 up, such as 0.01, not {within!r}")
    if dims and feeds is not None:
        raise InputError("dims are for generated inputs; they cannot go with feeds")
    limits = limits or Limits.current()
    notes: list[str] = []
    with limits.in_force(), np.errstate(all="ignore"):
        first = _loaded(a, weights, "A")
        second = dtypes.BY_NAME[precision] if precision else _loaded(b, weights, "B")
        if feeds is None:
            feeds = make_inputs(first, dims or {}, seed, limits)
        with warnings.catch_warnings(action="ignore", category=RefgraphWarning):  # given by now
            sets = _sets(first, feeds)
            fed = {name for one in sets for name in one}
            ours, theirs = aligned(first, second, fed, limits, notes.append)
            defaults = first.main.constants
            samples = [[x.get(name, defaults.get(name)) for name in ours.inputs] for x in sets]
            names = [port.name for port in first.main.outputs]
            study = _Study(ours, theirs, samples, notes, progress or (lambda _: None))
            if precision and not _has_float32(ours):
                notes.append(f"A has no float32 value, so nothing would be stored in {precision}")
            report = study.report(names, None if within is None else float(within))
    return replace(report, precision=precision)


def _loaded(source: Any, weights: Feeds | None, label: str) -> Program:
    program, _ = format_of(source).load(source)
    program = program if weights is None else bind_weights(program, weights)
    try:
        types = verify(program).types.values()
    except GraphError as error:
        raise error.at(label) from None
    # A stretch is run many times, so it must not write to a buffer.
    has_effects = any(isinstance(x, Buffer | Chain) for x in types)
    return format_of(program).lower(program) if has_effects else program


def _has_float32(model: Model) -> bool:
    return any(getattr(x, "dtype", None) == dtypes.FLOAT32 for x in model.main.types.values())


def _sets(program: Program, feeds: Feeds | Sequence[Feeds]) -> list[Feeds]:
    sets: list[Any] = torch_tensors.as_arrays(feeds if isinstance(feeds, list | tuple) else [feeds])
    if not sets:
        raise InputError("the list of samples is empty")
    main = verify(program)
    for number, one in enumerate(sets, 1):
        try:
            admit(main, one)
        except InputError as error:
            raise error.at(f"sample {number}") if len(sets) > 1 else error from None
    return sets


class _Study:
    def __init__(
        self,
        a: Model,
        b: Model,
        samples: list[Sample],
        notes: list[str],
        progress: Callable[[str], None],
    ) -> None:
        self._a, self._b, self._samples = a, b, samples
        self._notes, self._progress = notes, progress

    def report(self, names: list[str], within: float | None) -> Comparison:
        measured, peaks = zip(*(self._measure(names, at) for at in self._every), strict=True)
        errors = [max((one.error for one in found), default=0.0) for found in measured]
        outputs = tuple(map(_merged, zip(*measured, strict=True)))
        if ignored := sum(one.ignored for one in outputs):
            self._note(f"{ignored:,} elements of A's outputs are infinite or NaN, and are left out")
        worst = sorted(self._every, key=lambda at: -errors[at])
        report = Comparison(max(errors), outputs, within=within, sample_errors=tuple(errors))
        models = []
        if report.error or any(peaks):
            models = [self._mixed(at) for at in worst[:STUDIED]]
            self._note_poor_pairing(models[0])
            peaks += (infinite_constants(models),)
            overflows, near = overflows_of(models, self._a, self._b, peaks)
            report = replace(report, overflows=overflows, near_overflows=near)
        order: list[Node] = []
        if report.error:
            ranking = rank(models, self._progress)
            order = ranking.order()
            self._progress("explaining the causes")
            depth, inherited = depth_of(models[0])
            report = replace(
                report,
                causes=causes_of(models, ranking, inherited),
                depth=depth,
                unranked=sum(len(members) for _, members in ranking.groups),
                unranked_effect=max((effect for effect, _ in ranking.groups), default=0.0),
            )
        if within is not None:
            report = replace(report, keep=(), keep_error=report.error)
        if within is not None and not report.ok:
            needed = overflowing(models, peaks)
            kept, error = self._keep(models, worst[STUDIED:], order, needed, within)
            report = replace(report, keep=kept, keep_error=error)
        return replace(report, notes=tuple(self._notes))

    @property
    def _every(self) -> range:
        return range(len(self._samples))

    def _note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.append(text)

    def _measure(self, names: list[str], at: int) -> tuple[list[OutputError], dict[Node, Peak]]:
        which = f"sample {at + 1}" if len(self._samples) > 1 else "the inputs"
        self._progress(f"running both models on {which}")
        try:
            expected = self._a.run(self._samples[at], interpreter := self._a.interpreter())
        except RunError as error:
            raise error.at(f"A, on {which}") from None
        if metrics.is_all_lost(expected):
            raise InputError(f"on {which}, A's outputs have no finite element to compare with")
        if any(event.question is RANDOM for event in interpreter.policy.events):
            self._note("A draws random numbers; B draws the same only where it has the same names")
        results, peaks = find_peaks(self._b, self._samples[at], expected, self._progress)
        if isinstance(results, RunError):
            self._note(f"B fails on {which}: {results}")
            return [OutputError(name, math.inf, "failed") for name in names], peaks
        scores = (has_classes(self._a, name) for name in self._a.outputs)
        return list(map(metrics.output_error, names, expected, results, scores)), peaks

    def _mixed(self, at: int) -> Mixed:
        self._progress("pairing the values of A and B")
        try:
            return Mixed(self._a, self._b, self._samples[at])
        except RunError as error:
            raise error.at("B") from None

    def _note_poor_pairing(self, model: Mixed) -> None:
        sizes = [len(stretch.steps) for stretch in model.stretches.values()]
        inner = [name for name in model.owners if name not in model.a.outputs]
        if not inner and sum(sizes) > len(model.a.outputs) + 1:
            self._note("no inner value of B matches one of A; is B a conversion of this model?")

    def _keep(
        self,
        models: list[Mixed],
        others: list[int],
        order: list[Node],
        needed: list[Node],
        within: float,
    ) -> tuple[tuple[str, ...], float]:
        """The list is chosen on the worst samples. Another on which it fails joins them."""
        models, failed = list(models), True
        while failed:
            kept, failed = keep.search(models, order, needed, within, self._progress), False
            error = keep.error_without(models, kept)
            for count, at in enumerate(others, 1):
                model = self._mixed(at)
                self._progress(f"verifying what to keep: {count} of {len(others)} more samples")
                error = max(error, keep.error_without([model], kept))
                if failed := error > within:
                    models.insert(0, model)
                    others = [other for other in others if other != at]
                    break
        nodes = keep.nodes_of(models, kept)
        if needed:
            self._note("a cast that a converter leaves between two kept nodes overflows too")
        if not all(node.name for node in nodes):
            self._note("a node without a name is listed by its first output; converters need names")
        return tuple(dict.fromkeys(node.name or node.outputs[0] for node in nodes)), error


def _merged(samples: Sequence[OutputError]) -> OutputError:
    """One output over all samples: the worst of each figure, and the sum of each count."""
    worst = max(samples, key=lambda one: one.error)
    cosines = [one.cosine for one in samples if one.cosine is not None]
    largest = [one.largest for one in samples if one.largest is not None]
    return replace(
        worst,
        cosine=None if worst.cosine is None else min(cosines),
        largest=max(largest, default=None),
        rows=sum(one.rows for one in samples),
        same_top=sum(one.same_top for one in samples),
        not_finite=sum(one.not_finite for one in samples),
        ignored=sum(one.ignored for one in samples),
    )
