"""Making a failing case small: fewer nodes, then smaller shapes, then plainer values."""

import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from refgraph.check import excerpts
from refgraph.check.case import Case, Evidence, Settings, System, convict, is_constant
from refgraph.errors import RefgraphError, RefgraphWarning
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import Node
from refgraph.ir.values import Tensor
from refgraph.semantics import shapes

SECONDS = 60
"""After this long, the smallest case so far is the answer."""

Candidate = Callable[[], Case]


@dataclass
class Reducer:
    best: Evidence
    system: System
    settings: Settings
    deadline: float = field(default_factory=lambda: time.monotonic() + SECONDS)

    def cut_nodes(self) -> None:
        """Delta debugging on runs of neighbouring nodes, which keeps fusable patterns together."""
        self._improve(self._fewer_nodes)

    def shrink(self) -> None:
        self._improve(_without_constant_nodes)
        self._improve(_smaller_shapes)
        self._improve(_plainer_values)

    def _improve(self, candidates: Callable[[Case], Iterator[Candidate]]) -> None:
        """Takes the first candidate that still fails in the same way, and starts over from it."""
        trail = [self.best]
        while found := self._first_failing(candidates(trail[-1].case)):
            trail.append(found)
        # The search judged in haste, so its answer has to stand up to a full second look.
        for hasty in reversed(trail[1:]):
            if confirmed := self._fails(hasty.case, hasty=False):
                self.best = confirmed
                return

    def _first_failing(self, candidates: Iterator[Candidate]) -> Evidence | None:
        for make in candidates:
            if time.monotonic() > self.deadline:
                return None
            try:
                with warnings.catch_warnings(action="error", category=RefgraphWarning):
                    case = make()
                    case.main  # noqa: B018  # verified before the backend sees it
                self.settings.progress(f"reducing: trying {len(case.computing)} nodes")
                if found := self._fails(case, hasty=True):
                    return found
            except (RefgraphError, RefgraphWarning):
                continue  # the change made the case invalid
        return None

    def _fails(self, case: Case, *, hasty: bool) -> Evidence | None:
        found = convict(case, self.system, self.settings, hasty=hasty)
        if not found or found.verdict != self.best.verdict:
            return None
        # A backend that trips over the smaller model in some new way shows another fault.
        kinds = {evidence.judgement.reason.split(":")[0] for evidence in (found, self.best)}
        return found if found.verdict == "violation" or len(kinds) == 1 else None

    def _fewer_nodes(self, case: Case) -> Iterator[Candidate]:
        nodes = case.computing

        def only(kept: list[Node]) -> Candidate:
            names = excerpts.crossing(kept)
            return lambda: excerpts.excerpt(case, kept, case.values(names, self.settings))

        size = len(nodes)
        while size > 1:
            size = (size + 1) // 2
            # Windows overlap by half, so that a pattern across a cut is whole in one of them.
            for start in range(0, len(nodes) - size // 2, max(size // 2, 1)):
                yield only(nodes[start : start + size])
            for start in range(0, len(nodes), size) if 2 * size < len(nodes) else ():
                yield only(nodes[:start] + nodes[start + size :])


def _tensors(case: Case) -> dict[str, Array]:
    fed = {name: x for name, x in case.feeds.items() if isinstance(x, np.ndarray)}
    return {**case.program.main.constants, **fed}


def _with_tensors(case: Case, changed: dict[str, Array]) -> Candidate:
    def make() -> Case:
        main = case.program.main
        inputs = tuple(
            replace(port, type=Tensor(new.dtype, new.shape))
            if (new := changed.get(port.name)) is not None and new.shape != old[port.name].shape
            else port
            for port in main.inputs
        )
        constants = {
            name: data if name in case.feeds else changed.get(name, data)
            for name, data in main.constants.items()
        }
        feeds = {name: changed.get(name, data) for name, data in case.feeds.items()}
        region = replace(main, inputs=inputs, constants=constants, outputs=(), hints=())
        bare = Case(replace(case.program, main=region), feeds)
        return excerpts.exposing(bare, [port.name for port in main.outputs])

    old = _tensors(case)
    return make


def _without_constant_nodes(case: Case) -> Iterator[Candidate]:
    main = case.program.main
    held = [node.outputs[0] for node in main.nodes if is_constant(node)]
    if held:
        given = case.given()
        arrays = {name: x.array for name in held if isinstance(x := given[name], Tensor)}
        region = replace(main, nodes=tuple(case.computing), constants={**main.constants, **arrays})
        yield lambda: Case(replace(case.program, main=region), case.feeds)


def _smaller_shapes(case: Case) -> Iterator[Candidate]:
    """Shortens every axis of one size at once, since such axes usually have to agree; then each
    axis alone. Either end may hold the fault."""
    tensors = _tensors(case)
    axes = [(name, axis) for name, x in tensors.items() for axis in range(x.ndim)]
    sizes = sorted({tensors[name].shape[axis] for name, axis in axes} - {0, 1}, reverse=True)
    alike = {size: [(n, a) for n, a in axes if tensors[n].shape[a] == size] for size in sizes}
    groups = list(alike.items())
    groups += [(size, [one]) for size, group in alike.items() if len(group) > 1 for one in group]
    for size, group in groups:
        for new in sorted({1, (size + 1) // 2, size - 1 if size < 8 else size * 3 // 4}):
            for start in (0, size - new):
                changed: dict[str, Array] = {}
                for name, axis in group:
                    x = changed.get(name, tensors[name])
                    changed[name] = x.take(range(start, start + new), axis)
                yield _with_tensors(case, changed)
                if restated := _restating(tensors | changed, size, new):
                    yield _with_tensors(case, changed | restated)


def _restating(tensors: dict[str, Array], old: int, new: int) -> dict[str, Array]:
    """Small integer tensors, such as Reshape's target, with `new` wherever they say `old`."""
    small = {name: x for name, x in tensors.items() if x.size <= shapes.MAX_FOLLOWED}
    lists = {name: x for name, x in small.items() if x.dtype == dtypes.INT64 and (x == old).any()}
    return {name: np.where(x == old, new, x) for name, x in lists.items()}


def _plainer_values(case: Case) -> Iterator[Candidate]:
    """Whole numbers are best, then one decimal. A step never leads back to a longer form."""
    for name, x in _tensors(case).items():
        if not dtypes.is_float(x.dtype):
            continue
        for digits in (0, 1, 2):
            with np.errstate(all="ignore"):
                plain = np.asarray(np.round(x.astype(np.float64), digits)).astype(x.dtype)
            if plain.tobytes() == x.tobytes():
                break
            yield _with_tensors(case, {name: plain})
