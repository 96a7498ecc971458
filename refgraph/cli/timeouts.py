"""The `--timeout` of `fuzz` and `conform`, whose default depends on the backend."""

import click
from click.core import ParameterSource


def timeout_for(backend: str | None, timeout: float, context: click.Context | None = None) -> float:
    from refgraph.fuzz import on_pytorch

    source = (context or click.get_current_context()).get_parameter_source("timeout")
    is_usual = source is ParameterSource.DEFAULT and on_pytorch.compiles(backend)
    return on_pytorch.COMPILING if is_usual else timeout
