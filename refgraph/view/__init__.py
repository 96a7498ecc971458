"""Seeing a graph, what the engine did with it, and where a backend went wrong.

See `docs/viewing.md`.
"""

from refgraph.view.overlays import overlay
from refgraph.view.pages import View, as_graph, to_html, to_svg
from refgraph.view.trees import tree

__all__ = ["View", "as_graph", "overlay", "to_html", "to_svg", "tree"]
