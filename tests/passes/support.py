"""Optimising a program, and holding the result to the original."""

import copy
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import onnx

import refgraph
from refgraph.ir.values import type_of
from refgraph.onnx import from_proto, to_proto
from refgraph.oracle import judge
from refgraph.oracle.subjects import result_names
from refgraph.passes import OptimizationOptions, optimize
from refgraph.semantics.verify import verify


class Family(NamedTuple):
    """Graphs for one pattern, written as `pattern_cases.py` says."""

    pattern: str
    text: str
    opsets: tuple[int, ...] = (13, 21)
    after: str = ""
    """The patterns that prepare the match."""


def optimised(program, **options):
    """As the command does it, and through a file."""
    chosen = OptimizationOptions(**{"constant_folding": True, "recursive": True, **options})
    return from_proto(to_proto(optimize(program, chosen).program))


def applied(report):
    counts = Counter()
    for entry in report:
        if entry["pattern"].startswith("apply_"):
            counts[entry["pattern"][len("apply_") : -len("Pattern")]] += entry["instances"]
    return counts


def ops(program):
    return [node.op for node in program.walk()]


def results(program, feeds):
    feeds = copy.deepcopy(feeds)
    outputs = refgraph.compile(program).run(feeds)
    return outputs + [feeds[name] for name in result_names(verify(program))[len(outputs) :]]


def assert_same_meaning(old, new, feeds, profile="strict"):
    """Gives the verdict, which is `inconclusive` where the original has no one result."""
    try:
        results(old, feeds)
    except refgraph.RunError:
        return "inconclusive"
    judgement = judge(old, feeds, results(new, feeds), profile=profile)
    assert judgement.verdict != "violation", f"{judgement}\n{old}\n{new}\n{feeds}"
    return judgement.verdict


def checked_model(program):
    """The model, with the output types that ONNX's checker insists on, once that accepts it."""
    found = zip(program.main.outputs, verify(program).outputs, strict=True)
    outputs = tuple(replace(port, type=port.type or type_of(value)) for port, value in found)
    model = to_proto(replace(program, main=replace(program.main, outputs=outputs)))
    onnx.checker.check_model(model, full_check=True)
    return model
