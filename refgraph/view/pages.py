"""A view of a model, and its three forms: a page, a picture and a notebook's cell."""

import html
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from refgraph.check.folders import without_folders
from refgraph.check.report import Report
from refgraph.compare.report import Comparison
from refgraph.errors import InputError
from refgraph.formats import Source, as_program
from refgraph.ir.collection import uncollected
from refgraph.onnx.files import write_bytes
from refgraph.view import assets, changes, comparisons, labels, marks, operators, pictures
from refgraph.view.captions import Mark
from refgraph.view.overlays import Overlay, described, placed
from refgraph.view.pack import packed
from refgraph.view.placements import foreseen
from refgraph.view.scenes import Scene, opened, scene
from refgraph.view.scopes import with_scopes
from refgraph.view.trees import tree


@dataclass(frozen=True, repr=False)
class View:
    """What `as_graph` gives. A notebook shows it."""

    title: str
    _scenes: Sequence[Scene]
    """With two, the second is the first after an optimisation."""
    _open: Sequence[str]
    _operators: Mapping[str, tuple[str, str]]
    _report: Sequence[tuple[str, str]] | None
    _comparison: Mapping[str, Any] | None
    _differences: Sequence[tuple[str, str]] | None
    """Against another model: how the two graphs' inputs and outputs differ."""

    def html(self) -> str:
        """A whole page, which needs nothing else."""
        data = {
            "scenes": self._scenes,
            "open": self._open,
            "operators": self._operators,
            "report": self._report,
            "comparison": self._comparison,
            "differences": self._differences,
        }
        parts = {
            "title": html.escape(labels.clipped(self.title, 200)),
            "styles": assets.styles(),
            "data": packed(data),
            "scripts": assets.scripts(),
        }
        return re.sub(r"\{\{(\w+)\}\}", lambda slot: parts[slot[1]], assets.read("page.html"))

    def svg(self) -> str:
        return pictures.picture(self._scenes[-1], set(self._open), self.title)

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and keys apart from the notebook's.
        style = "width: 100%; height: 640px; border: 1px solid #8884; border-radius: 6px"
        return (
            f'<iframe title="{html.escape(self.title)}" sandbox="allow-scripts" style="{style}"'
            f' srcdoc="{html.escape(self.html())}"></iframe>'
        )

    def __repr__(self) -> str:
        return f"<View of {self.title!r}>"


@uncollected()
def as_graph(
    model: Source,
    inputs: Mapping[str, Any] | None = None,
    static_inputs: Mapping[str, Any] | None = None,
    compile: Mapping[str, Any] | None = None,
    *,
    fuse: bool = True,
    max_members: int = 40,
    constants: bool = False,
    expand: str | Sequence[str] = (),
    against: Source | None = None,
    report: Report | Comparison | None = None,
    title: str | None = None,
) -> View:
    """The view of `model`. It takes the options of `overlay` and of `tree`, and these:

    `expand` has the scopes of the groups that start open. `against` is the model after an
    optimisation, and `report` the result of `check` or `compare`; both are shown on the nodes as
    exported.
    """
    if against is not None and (report or inputs is not None):
        raise InputError("a comparison of two models goes with neither inputs nor a report")
    program = as_program(model)
    fuse = fuse and against is None and report is None
    graphs = {"Before": placed(program, inputs, static_inputs, compile, fuse)}
    if against is not None:
        graphs["After"] = foreseen(as_program(against), static_inputs or {})
    overlays = {name: described(one, program) for name, one in graphs.items()}
    first = overlays["Before"]
    if fuse and inputs is None and any(node["fused"] for node in first["nodes"]):
        plain = placed(program, None, static_inputs, compile, False)
        graphs = {"Exported": plain, "Fused": graphs["Before"]}
        overlays = {"Exported": described(plain, program), "Fused": first}
    found, lines, panel = [dict[int, Mark]()], None, None
    if isinstance(report, Comparison):
        found, panel = [comparisons.marks(first, report)], comparisons.panel(first, report)
    elif report:
        found, lines = [marks.of_report(first, report)], _lines(report, first)
    differences = None
    if len(overlays) > 1:
        before, after = (changes.Version(graphs[x].graph, overlays[x]) for x in overlays)
        found = changes.marks(before, after, exact=against is not None)
        differences = None if against is None else list(changes.of_ports(before, after))
    scoped = map(with_scopes, overlays.values())
    scenes = [
        scene(name, one, tree(one, max_members, constants), marked)
        for name, one, marked in zip(overlays, scoped, found, strict=True)
    ]
    named = title or (str(model) if isinstance(model, str | os.PathLike) else program.main.name)
    named = os.path.basename(named) if os.path.exists(named) else without_folders(named)
    entries = {key: x for one in overlays.values() for key, x in operators.entries(one).items()}
    return View(named, scenes, opened(scenes, expand), entries, lines, panel, differences)


def to_html(model: Source, path: str | os.PathLike[str], **options: Any) -> None:
    """Writes the view as one file that opens with no network. The options are `as_graph`'s."""
    write_bytes(path, as_graph(model, **options).html().encode())


def to_svg(model: Source, path: str | os.PathLike[str], **options: Any) -> None:
    """Writes the view as a picture, with the groups in `expand` open. It needs no browser."""
    write_bytes(path, as_graph(model, **options).svg().encode())


def _lines(report: Report, overlay: Overlay) -> list[tuple[str, str]]:
    """The report without the folders of the backend, the reproducer and any error message."""
    names = {one["name"] for one in (*overlay["nodes"], *overlay["values"])}
    folder = report.reproducer and Path(report.reproducer.name)
    reason = without_folders(report.reason, names)
    subject = os.path.basename(report.subject)
    node = report.node and replace(report.node, source=os.path.basename(report.node.source or ""))
    return replace(report, subject=subject, reason=reason, reproducer=folder, node=node).lines()
