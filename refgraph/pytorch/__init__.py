"""PyTorch's graphs, as programs of the domain `aten`. Its modules import PyTorch."""
