"""The files in which a model keeps its external data."""

from pathlib import Path

from refgraph.errors import RefgraphError
from refgraph.onnx.files import read_model
from refgraph.onnx.skeleton import read_skeleton
from refgraph.onnx.tensors import external_entries, external_tensors


def external_locations(file: Path) -> set[str]:
    """As the model spells them. A damaged model has none: its reader will say what is wrong."""
    try:
        model = read_skeleton(file) or read_model(file)
    except RefgraphError:
        return set()
    locations = (external_entries(tensor).get("location") for tensor in external_tensors(model))
    return {x for x in locations if isinstance(x, str) and "\0" not in x} - {file.name}
