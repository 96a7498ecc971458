"""The operators whose meaning is a package's, which is imported only when a graph needs it."""

from importlib import import_module

from refgraph.errors import InputError

_EXTRAS = {"ImageDecoder": ("PIL", "image"), "RegexFullMatch": ("re2", "re2")}
"""The module, and the extra of ours that installs it."""


class MissingExtra(InputError):
    """It says nothing about the graph, so it must never count for or against a backend."""


def require_extra(operator: str) -> None:
    if operator in _EXTRAS:
        module, extra = _EXTRAS[operator]
        try:
            import_module(module)
        except ImportError:
            raise MissingExtra(
                f"{operator} needs a package; run: pip install 'refgraph[{extra}]'"
            ) from None
