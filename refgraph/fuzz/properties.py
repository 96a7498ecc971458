"""What holds for every valid program and all its inputs. Each raises AssertionError if it fails."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from refgraph.check import extract
from refgraph.check.case import Case, Settings
from refgraph.engine.model import compile
from refgraph.fuzz.conformance import forms
from refgraph.fuzz.conformance.inferred_types import misfit, sizes_of
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.feeds import admit, release, written_buffers
from refgraph.interpreter.policies import Canonical
from refgraph.ir import dtypes
from refgraph.ir.graphs import Node, Program
from refgraph.ir.values import Value
from refgraph.onnx import portable
from refgraph.onnx.reader import from_proto
from refgraph.onnx.writer import to_proto
from refgraph.oracle import judge
from refgraph.oracle.answers import Shuffled
from refgraph.oracle.results import as_value, outline, tensors_in
from refgraph.passes import fold_constants, inline_calls
from refgraph.semantics.operator import Operands
from refgraph.semantics.verify import verify

Feeds = Mapping[str, Any]


def folding_changes_nothing(program: Program, feeds: Feeds) -> None:
    """Rule K1."""
    _assert_identical(_results(fold_constants(program), feeds), _results(program, feeds))


def a_call_equals_its_inlined_body(program: Program, feeds: Feeds) -> None:
    """Rule F3."""
    inlined = inline_calls(program)
    assert not inlined.functions
    _assert_identical(_results(inlined, feeds), _results(program, feeds))


def every_legal_order_agrees(
    program: Program, feeds: Feeds, seeds: Sequence[int] = range(4)
) -> None:
    """Rule E5."""
    expected = _results(program, feeds)
    for seed in seeds:
        _assert_identical(_results(program, feeds, Shuffled(seed)), expected)


def the_portable_export_agrees(program: Program, feeds: Feeds) -> None:
    """Rule E6."""
    lowered = portable.lower(program)
    assert portable.is_portable(lowered)
    _assert_identical(_results(lowered, feeds), _results(program, feeds))


def saving_changes_nothing(program: Program, feeds: Feeds) -> None:
    """Rule G10."""
    _assert_identical(_results(from_proto(to_proto(program)), feeds), _results(program, feeds))


def inferred_types_hold(program: Program, feeds: Feeds) -> None:
    """Rule G11, for the values of the main graph."""
    case = Case(program, feeds)
    sizes, excepted = sizes_of(case), False

    def compare(path: Sequence[Node], operands: Operands, results: Sequence[Value]) -> None:
        nonlocal excepted
        excepted |= 0 in sizes.values() and _copies_a_size(path[-1], operands, results)
        for name, found in zip(path[0].outputs, results, strict=False) if len(path) == 1 else ():
            wrong = name and misfit(name, case.main.types[name], found, sizes)
            assert excepted or not wrong, wrong

    case.run(Settings(), compare)


def _copies_a_size(node: Node, operands: Operands, results: Sequence[Value]) -> bool:
    if node.op != "Reshape" or node.domain:
        return False
    (target,), (result,) = tensors_in(operands[1]), tensors_in(results[0])
    return bool(np.any((target.array == 0) & (np.array(result.array.shape) != 0)))


def a_constant_equals_the_value_fed(program: Program, feeds: Feeds) -> None:
    """Rule G12."""
    case, names, expected = Case(program, feeds), program.main.names, _results(program, feeds)
    for form in (forms.with_constants(case, names), forms.with_inputs(case, names)):
        _assert_identical(_results(form.program, form.feeds), expected)


def specialising_changes_nothing(program: Program, feeds: Feeds) -> None:
    """Rule G13."""
    sized = extract.sized(Case(program, feeds))
    _assert_identical(_results(sized.program, feeds), _results(program, feeds))


def an_engine_conforms(program: Program, feeds: Feeds, engine: str = "cpu") -> None:
    """Rule A1."""
    own = copy.deepcopy(dict(feeds))
    outputs = compile(program, engine).run(own)
    accesses = verify(program).accesses
    written = [own[port.name] for port in program.main.inputs if accesses.get(port.name)]
    judgement = judge(program, feeds, [*outputs, *written])
    assert judgement.verdict != "violation", judgement


def _results(program: Program, feeds: Feeds, policy: Canonical | None = None) -> list[Any]:
    """The outputs, then what the written buffers end up holding. The feeds are left alone."""
    main = verify(program)
    arguments = admit(main, feeds)
    outputs = Interpreter(policy or Canonical()).run(main.block, arguments)
    return [release(x) for x in (*outputs, *written_buffers(main, arguments).values())]


def _assert_identical(found: Sequence[Any], expected: Sequence[Any]) -> None:
    """Equal down to the sign of a zero. NaNs are all alike."""
    for position, pair in enumerate(zip(found, expected, strict=True)):
        a, b = map(as_value, pair)
        assert outline(a) == outline(b), f"result {position} is {outline(a)}, not {outline(b)}"
        for x, y in zip(tensors_in(a), tensors_in(b), strict=True):
            plain = [
                t.array.astype(np.float64) if dtypes.is_float(t.dtype) else t.array for t in (x, y)
            ]
            assert repr(plain[0].tolist()) == repr(plain[1].tolist()), (
                f"result {position}: {x!r} != {y!r}"
            )
