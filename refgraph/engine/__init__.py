"""Running a program: on the reference interpreter, or on an engine that is held to it."""

from refgraph.engine.model import compile
from refgraph.engine.session import CompiledModel, InferenceSession, Model, TensorSpec

__all__ = ["CompiledModel", "InferenceSession", "Model", "TensorSpec", "compile"]
