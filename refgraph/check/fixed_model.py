"""Noticing a backend that runs one model whatever it is given, as a prebuilt engine does."""

from typing import Literal

from refgraph.check import extract
from refgraph.check.case import Case
from refgraph.check.counterexample import System


def probe(case: Case, system: System) -> Literal["reads", "ignores", "fails"]:
    """Gives the system the model's first nodes, with another number of outputs than the model has.
    One that ignores it gives the usual number, or fails on the names."""
    main = case.program.main
    usual = len(main.outputs)
    nodes = case.computing[: 1 if usual > 1 else 2]
    names = [name for node in nodes for name in node.outputs if name]
    names += [name for name in case.feeds if len(names) == usual == 1]
    names = names[: 1 if usual > 1 else 2]
    if len(names) in (0, usual):
        return "reads"
    start = extract.subgraph(case, nodes, case.given).program
    part = Case(start, case.feeds).with_main(
        inputs=main.inputs, outputs=(), constants={**start.main.constants, **_defaults(case)}
    )
    results = system.run(extract.with_outputs(part, names)).results
    if results is None:
        return "fails" if len(case.computing) > 1 else "reads"
    return "ignores" if len(results) == usual else "reads"


def _defaults(case: Case) -> dict[str, object]:
    main = case.program.main
    return {x.name: main.constants[x.name] for x in main.inputs if x.name in main.constants}
