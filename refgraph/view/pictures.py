"""A scene as an SVG file. It has the elements and classes that `assets/drawing.js` makes."""

import re
import textwrap
from collections.abc import Set
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from refgraph.view import assets, coordinates, labels
from refgraph.view.scenes import SHADES, Scene

_MARGIN, _LEGEND_ROW = 16, 22


def picture(scene: Scene, open: Set[str], title: str) -> str:
    frame = coordinates.place(scene, scene["boxes"][0], open)
    legend = scene["legend"] + [
        (f"node s{index % SHADES}", f"S{index}: {size}" + (reason and f", then a break: {reason}"))
        for index, (size, reason) in enumerate(scene["segments"])
    ]
    legend = [(name, labels.clipped(text, 90)) for name, text in legend]
    warning = labels.clipped(f"Warning: {scene['warning']}", 400) if scene["warning"] else ""
    legend = [("", line) for line in textwrap.wrap(warning, 90)] + legend
    width = max([frame.width, *(40 + labels.width(text, 11) for _, text in legend)]) + 2 * _MARGIN
    height = frame.height + _LEGEND_ROW * len(legend) + 2 * _MARGIN
    svg = Element(
        "svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width:.0f} {height:.0f}"
    )
    svg.attrib |= {"width": f"{width:.0f}", "height": f"{height:.0f}", "class": "graph"}
    _add(svg, "title", "", labels.clipped(title, 200))
    _add(svg, "style", "", _styles())
    _add(svg, "rect", "paper", width="100%", height="100%")
    _contents(_add(svg, "g", "", transform=f"translate({width / 2:.1f})"), frame)
    for row, (name, text) in enumerate(legend):
        at = f"translate({_MARGIN} {frame.height + _MARGIN + row * _LEGEND_ROW:.1f})"
        _add(
            entry := _add(svg, "g", "", transform=at),
            "text",
            "key" if name else "key warning",
            text,
            x=38 if name else 0,
            y=11,
        )
        if name.startswith("wire"):
            _add(_add(entry, "g", name), "path", "line", d="M0 7H28")
        elif name:
            _add(_add(entry, "g", f"box {name}"), "rect", "body", width=28, height=14, rx=4)
    return tostring(svg, encoding="unicode") + "\n"


def _contents(parent: Element, frame: coordinates.Frame) -> None:
    for lane in (item for item in frame.items if item.wire):
        wire = _add(parent, "g", f"wire {lane.wire['style']}")
        for part, path in zip(("line", "head"), coordinates.trace(lane, frame.rows), strict=True):
            _add(wire, "path", part, d=path)
    for item in frame.items:
        if item.box:
            _box(parent, item)
        elif item.label_row:
            _text(parent, "label", item.wire["label"], item.x, item.y + 9)


def _box(parent: Element, item: coordinates.Item) -> None:
    box, width, height, left = item.box, item.width, item.height, -item.width / 2
    holder = _add(parent, "g", "", transform=f"translate({item.x:.1f} {item.y:.1f})")
    face = _add(holder, "g", " ".join(["box", *box["classes"], *["open"] * bool(item.frame)]))
    is_group, radius = box["kind"] == "group", 14 if box["kind"] in ("input", "output") else 6
    if is_group and not item.frame:
        _add(face, "rect", "stack", x=left + 3, y=3, width=width, height=height, rx=radius)
    _add(face, "rect", "body", x=left, width=width, height=height, rx=radius)
    if not item.frame and len(segments := box["segments"][:12]) > 1:
        step = (width - 12) / len(segments)
        for at, segment in enumerate(segments):
            where = {"x": left + 6 + at * step, "y": height - 6, "width": step, "height": 3}
            _add(face, "rect", f"band s{segment % SHADES}", **where)
    if is_group:
        _add(face, "path", "sign", d=f"M{left + 10:.1f} 14h9" + "m-4.5 -4.5v9" * (not item.frame))
    for row, (name, text) in enumerate(box["lines"][: 1 if item.frame else None]):
        _add(face, "text", name, text, x=left + 26 if is_group else 0, y=18.5 + 14 * row)
    if box["tag"] and not item.frame:
        _text(face, "tag", box["tag"], 10 - left, 3)
    if "error" in box["measures"]:
        _text(
            face, "figure", box["measures"]["error"][1], 10 - left, 3 if item.frame else height + 4
        )
    if item.frame:
        _contents(holder, item.frame)


def _text(parent: Element, name: str, text: str, x: float, y: float) -> None:
    """Text on a patch of its own, since not every reader of SVG draws an outline behind it."""
    width = labels.width(text, 10 if name == "label" else 9) + 6
    x -= 0 if name == "label" else width / 2
    chip = _add(parent, "g", name)
    _add(chip, "rect", "", x=x - width / 2, y=y - 9, width=width, height=12, rx=6)
    _add(chip, "text", "", text, x=x, y=y)


def _add(
    parent: Element, tag: str, name: str, text: str | None = None, /, **values: Any
) -> Element:
    shown = {key: f"{x:.1f}" if isinstance(x, float) else str(x) for key, x in values.items()}
    child = SubElement(parent, tag, ({"class": name} if name else {}) | shown)
    child.text = text
    return child


def _styles() -> str:
    """The page's style, with its colours written out: many readers of SVG know no variables."""
    colours = re.findall(r"(--[\w-]+): light-dark\((#\w+), (#\w+)\)", assets.read("colours.css"))
    light = dark = " ".join(re.sub(r"/\*.*?\*/", "", assets.read("graph.css"), flags=re.S).split())
    for name, by_day, by_night in colours:
        light, dark = light.replace(f"var({name})", by_day), dark.replace(f"var({name})", by_night)
    return f"{light}\n@media (prefers-color-scheme: dark) {{ {dark} }}"
