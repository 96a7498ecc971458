"""The `--timeout` of `fuzz` and `conform`, whose default depends on the backend."""

import click
from click.core import ParameterSource


def timeout_for(context: click.Context) -> float:
    from refgraph.fuzz import on_pytorch

    is_default = context.get_parameter_source("timeout") is ParameterSource.DEFAULT
    if is_default and on_pytorch.compiles(context.params["backend"]):
        return on_pytorch.COMPILING
    return float(context.params["timeout"])
