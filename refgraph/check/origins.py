"""Where a node came from, as far as the model records it."""

import re

from refgraph.ir.graphs import Node

_FRAME = re.compile(r'File "(.+)", line (\d+)')


def module_of(node: Node) -> str | None:
    """The qualified name of the module that made it, as in PyTorch's `named_modules`."""
    # The exporter lists the modules from the outermost in, and then the operator.
    scopes = re.findall(r"'([^']*)'", node.metadata.get("pkg.torch.onnx.name_scopes", ""))
    exported = scopes[-2] if len(scopes) > 1 else None
    return node.metadata.get("module", node.metadata.get("refgraph.scope", exported))


def source_of(node: Node) -> str | None:
    """`file:line` of the innermost call, outside PyTorch itself if there is one."""
    frames = _FRAME.findall(node.metadata.get("pkg.torch.onnx.stack_trace", ""))
    own = [frame for frame in frames if not re.search(r"[/\\]torch[/\\]", frame[0])] or frames
    return node.metadata.get("source", ":".join(own[-1]) if own else None)
