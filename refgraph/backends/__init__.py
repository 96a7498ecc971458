"""The code under test: finding it by name, and running it in a worker process."""

from refgraph.backends.resolve import built_in

__all__ = ["built_in"]
