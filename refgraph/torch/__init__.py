"""Checking `torch.compile`, eager kernels and the export to ONNX. See `docs/pytorch.md`."""

from refgraph.torch.api import assert_conforms, check, load

__all__ = ["assert_conforms", "check", "load"]
