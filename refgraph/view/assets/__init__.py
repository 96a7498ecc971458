"""The page's own files, which are inlined when it is written."""

from importlib import resources

_SCRIPTS = (
    "unpack elements coordinates drawing figures camera scene stage search markdown panel ranking"
    " comparison keys main"
)
"""They are joined into one module, in this order, so each may use what the others define."""


def read(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")


def scripts() -> str:
    return "\n".join(read(f"{name}.js") for name in _SCRIPTS.split())


def styles() -> str:
    return "\n".join(read(f"{name}.css") for name in ("colours", "graph", "page"))
