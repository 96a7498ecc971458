"""The checker depends neither on a model's format nor on the wording of a failure."""

from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace
from typing import NamedTuple

import pytest

import refgraph
from refgraph import formats
from refgraph.backends.failure import Failure, Kind
from refgraph.check import check
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import Outcome, reproduces
from refgraph.ir.graphs import Program
from tests import support
from tests.check.common import LINE, X


class Plain(NamedTuple):
    """An artifact that is the program itself."""

    program: Program

    def open(self, reads_files):
        return self.program

    def surroundings(self):
        return nullcontext()


PLAIN = SimpleNamespace(
    DECOMPOSES=False,
    SLOWNESS=1,
    accepts=lambda source: isinstance(source, Program) and "plain" in source.metadata,
    load=lambda program: (program, None),
    is_lowered=lambda program: True,
    export=lambda program, original: Plain(program),
    strip=lambda program, original: (program, None),
    size=lambda program, original: len(program.main.nodes),
    reproducer=lambda program, *_: {"model.txt": str(program).encode()},
)


def test_a_fault_is_localised_and_written_in_another_format(monkeypatch, tmp_path):
    def sinh_for_tanh(program, feeds):
        nodes = tuple(replace(x, op=x.op.replace("Tanh", "Sinh")) for x in program.main.nodes)
        return refgraph.compile(Case(program, feeds).with_main(nodes=nodes).program).run(feeds)

    monkeypatch.setattr(formats, "FORMATS", [PLAIN, *formats.FORMATS])
    program = replace(support.program(LINE), metadata={"plain": ""})
    report = check(program, {"x": X}, backend=sinh_for_tanh, out=tmp_path)
    assert (report.verdict, report.node.name, report.reproducer_nodes) == ("violation", "third", 1)
    assert "Tanh" in (report.reproducer / "model.txt").read_text()
    assert not (report.reproducer / "model.onnx").exists()


@pytest.mark.parametrize(
    ("kind", "label", "text", "key"),
    [
        (Kind.HUNG, "", "", "it hung"),
        (Kind.OUT_OF_MEMORY, "", "", "it ran out of memory"),
        (Kind.DIED, "Aborted (signal 6)", "", "it died of Aborted (signal 6)"),
        (Kind.EXITED, "7", "", "it exited with code 7"),
        (Kind.BAD_RETURN, "dict, not a model", "", "it returned dict, not a model"),
        (Kind.RAISED, "KeyError", "no 'third' in [4, 6]", "it raised KeyError: no # in #"),
        (Kind.OTHER_INTERFACE, "", "'x' is gone", "the interface differs: # is gone"),
    ],
)
def test_a_failure_has_its_key_of_format_1_whatever_its_message(kind, label, text, key):
    system = SimpleNamespace(run=lambda _: Outcome(failure=Failure(kind, "oh: no", label, text)))
    symptom = reproduces(Case(support.program(LINE), {"x": X}), system, Settings()).symptom
    assert (symptom.key, symptom.tells_its_cause) == (key, ":" in key)
