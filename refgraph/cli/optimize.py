"""`refgraph optimize`."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from refgraph.cli import destinations
from refgraph.cli.options import FILE, MADE_INPUTS, Command, Setup, note_unused, with_setup
from refgraph.cli.reports import note, show, write_json
from refgraph.errors import printable

if TYPE_CHECKING:
    from refgraph.ir import Node, Program

_REFUSED = 1
_DUMPED = "[0-9][0-9][0-9][0-9]*_*"
"""The names of the files that `--dump` writes."""


@click.command(cls=Command)
@click.argument("model")
@click.argument("out", type=FILE)
@click.option(
    "--patterns",
    default="default",
    metavar="P",
    help="The patterns to apply, as in default+onnxruntime-Gelu; or none.",
)
@click.option("--opset", type=int, metavar="N", help="Upgrade to this opset first.")
@click.option("--inline", is_flag=True, help="Replace each call by its function's body first.")
@click.option(
    "--order",
    type=click.Choice(["random", "shape", "memory"]),
    help="List the nodes in this order.",
)
@click.option("--processor", default="CPU", metavar="NAME", help="CPU, CUDA or CPU,CUDA.")
@click.option("--verifies", is_flag=True, help="Check each rewrite with the oracle.")
@click.option("--stop-after", type=int, default=-1, metavar="N", help="Apply only N rewrites.")
@click.option(
    "--dump", "dump_applied_patterns", metavar="DIR", help="Write each rewrite to this folder."
)
@click.option("--no-check", is_flag=True, help="Do not check the result against MODEL.")
@click.option("--json", "json_file", type=FILE, metavar="F", help="Write the report as JSON.")
@with_setup
def optimize(
    model: str,
    out: Path,
    opset: int | None,
    inline: bool,
    no_check: bool,
    json_file: Path | None,
    setup: Setup,
    **choices: Any,
) -> int:
    """Write a smaller graph with the meaning of MODEL to OUT.

    Exits with 1, and leaves OUT as it was, if the result fails its check.
    """
    from rich.console import Console

    from refgraph import passes
    from refgraph.onnx.files import load, save, serialization_of

    options = passes.OptimizationOptions(constant_folding=True, recursive=True, **choices)
    if no_check:
        note_unused("--inputs --dim --seed", "is for the check, and --no-check is given")
    if setup.inputs:
        note_unused("--seed", MADE_INPUTS)
    _check_destinations(model, out, json_file, options.dump_applied_patterns, setup)
    with Console(stderr=True).status("optimising") as status:
        original = program = load(model)
        if inline:
            program = passes.inline_calls(program)
        if opset is not None:
            program = passes.upgrade_opset(program, opset)
        program, report = passes.optimize(program, options, save=save)
        status.update("checking")
        verdict, detail = ("unchecked", "") if no_check else _check(original, program, setup)
    refused = verdict in ("violation", "crash")
    try:
        _show(original, program, report)
        show(f"{'check':<10}{verdict}" + (f": {detail}" if detail else ""))
    finally:  # the files do not depend on stdout
        if refused:
            note(f"{out} is not written; --verifies can name the rewrite")
        else:
            save(_without_origins(program) if serialization_of(out) == "onnxtxt" else program, out)
        if json_file:
            summary = {"verdict": verdict, "nodes_before": _count(original).total()}
            summary |= {"nodes_after": _count(program).total(), "report": report}
            write_json(json_file, summary)
    return _REFUSED if refused else 0


def _check_destinations(
    model: str, out: Path, json_file: Path | None, dump: str | None, setup: Setup
) -> None:
    """OUT may be the model. Its data file may then be the model's too, as both are replaced."""
    from refgraph.onnx.files import locate

    file, folder = locate(model), Path(dump) if dump else None
    data = ("the data file of a large OUT", Path(f"{out}.data"))
    others = [("--json", json_file)] if json_file else []
    written = [("OUT", out), data, *others]
    if folder:
        for label, path in written:
            if path.match(_DUMPED) and destinations.is_same(path.parent, folder):
                raise click.UsageError(f"{label} and --dump may both write {path}")
        others += [("--dump", path) for path in folder.glob(_DUMPED)]
    destinations.check_destinations(dict(written), folders={"--dump": folder})
    # Saving a large model through a link replaces the link, and the old model stays.
    in_place = destinations.is_same(file.parent, out.parent) and file.name == out.name
    inputs = destinations.data_files("--inputs", *setup.inputs)
    destinations.refuse_overwriting([*written, *others], inputs)
    destinations.refuse_overwriting([data, *others], [("the model", file)])
    replacing = [("OUT", out), *others, *([] if in_place else [data])]
    destinations.refuse_overwriting(replacing, destinations.external_data(model))


def _check(original: Program, optimised: Program, setup: Setup) -> tuple[str, str]:
    from refgraph.check.api import check
    from refgraph.errors import GraphError, InputError, LimitError
    from refgraph.semantics.rules import KNOWN_OPERATOR

    setup = replace(setup, limits=setup.limits.unasked())
    try:
        report = check(original, setup.feeds(original), against=optimised, limits=setup.limits)
    except LimitError as error:
        return "unchecked", str(error)
    except GraphError as error:
        if error.rule != KNOWN_OPERATOR.label:
            raise
        return "unchecked", str(error)
    except InputError as error:
        if setup.inputs or setup.dim:
            raise
        return "unchecked", f"{error}; see --inputs"
    lines = [] if report.verdict == "conforms" else report.lines()[1:]
    verdict = "unchecked" if report.verdict == "unsupported" else report.verdict
    reasons = [report.reason] if verdict == "unchecked" else []
    return verdict, "; ".join([*reasons, *(text for _, text in lines)])


def _without_origins(program: Program) -> Program:
    """ONNX's text syntax has no place for the note of what a fused node replaced."""
    from refgraph.ir.edit import map_bodies, map_nodes
    from refgraph.passes import FUSED

    def bare(node: Node) -> Node:
        return replace(node, metadata={k: text for k, text in node.metadata.items() if k != FUSED})

    return map_bodies(program, lambda body: map_nodes(body, bare))


def _count(program: Program) -> Counter[str]:
    return Counter(node.qualified_op for node in program.walk())


def _show(original: Program, optimised: Program, report: list[dict[str, Any]]) -> None:
    before, after = _count(original), _count(optimised)
    click.echo(f"{'nodes':<10}{before.total():,} -> {after.total():,}")
    for op in sorted(before | after, key=lambda op: (after[op] - before[op], op)):
        if before[op] != after[op]:
            click.echo(f"  {printable(op):<38}{before[op]:>7,} -> {after[op]:,}")
    applied: Counter[str] = Counter()
    for entry in report:
        if not entry["pattern"].startswith(("match_", "check_")) and entry.get("instances"):
            name = entry["pattern"].removeprefix("apply_").removesuffix("Pattern")
            applied[name] += entry["instances"]
    click.echo(f"{'changes':<10}{applied.total():,}")
    for name, times in applied.most_common():
        click.echo(f"  {name:<38}{times:>7,}")
    if (old := original.opsets.get("")) != (new := optimised.opsets.get("")):
        click.echo(f"{'opset':<10}{old} -> {new}")
