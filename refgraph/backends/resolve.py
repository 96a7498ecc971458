"""Finding the function that a name such as `onnxruntime` or `mine.py:run` stands for."""

import importlib
import importlib.metadata
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, NamedTuple

from refgraph.backends.adapters import BUILT_IN, TELEMETRY_OFF, Adapter, standard_interface
from refgraph.errors import DeviceError, InputError

Role = Literal["backend", "optimizer"]


class Compiler(NamedTuple):
    """A backend that compiles a model once, to a function of the feeds."""

    prepare: Callable[..., Callable[..., Any]]
    reads_files: bool = False


@dataclass(frozen=True)
class Target:
    name: str
    role: Role
    module: str
    """A module's name, or a file's absolute path."""
    attribute: str
    options: Mapping[str, str] = field(default_factory=dict)
    adapter: Adapter | None = None
    via: Literal["compile", "export"] | None = None
    """How PyTorch code gets to it: through `torch.compile`, or through the exporter to ONNX."""

    @property
    def native(self) -> bool:
        return bool(self.adapter and self.adapter.native)

    def load(self) -> Callable[..., Any] | Compiler:
        os.environ.update(TELEMETRY_OFF)
        try:
            found: Any = _import(self.module)
            for part in filter(None, self.attribute.split(".")):
                found = getattr(found, part)
        except DeviceError:
            raise
        except (Exception, SystemExit) as error:
            if self.adapter and isinstance(error, ImportError):
                advice = " ".join(
                    ["pip install", self.adapter.distribution, *self.adapter.also_needs]
                )
                raise InputError(f"{self.name} is not installed ({error}); run: {advice}") from None
            raise InputError(f"cannot load {self.name}: {type(error).__name__}: {error}") from None
        self._check_setup()
        if self.adapter and self.role == "backend":
            return Compiler(partial(found, **self.options), self.adapter.reads_files)
        return as_function(found, self.name, self.role, self.options)

    def adapter_source(self) -> str:
        """For a reproducer. It imports none of refgraph's private names, which may move."""
        if self.native:
            return f"from refgraph.backends import built_in\nprepare = built_in({self.name!r})\n"
        if not self.adapter or self.adapter.runs_pytorch:
            return ""
        return Path(standard_interface.__file__).with_name(f"{self.adapter.module}.py").read_text()

    def stated_version(self) -> str | None:
        """After `load`."""
        return getattr(sys.modules[self.module], "VERSION", None) if self.adapter else None

    def _check_setup(self) -> None:
        """A setup that cannot work is the caller's mistake, and must not be blamed on a model."""
        if not self.adapter or not self.options:
            return
        check_setup = getattr(sys.modules[self.module], "check_setup", None)
        try:
            if check_setup:
                check_setup(**self.options)
        except Exception as error:
            given = ", ".join(f"{key}={value}" for key, value in self.options.items())
            cause = " ".join(str(error).split())
            raise InputError(f"{self.name} cannot run with {given}: {cause}") from None


def as_function(
    found: Any, name: str, role: Role, options: Mapping[str, str]
) -> Callable[..., Any] | Compiler:
    if role == "backend" and hasattr(found, "prepare"):
        if options:
            raise InputError(f"{name} has the onnx.backend interface, which takes no options")
        return Compiler(partial(standard_interface.prepare, found))
    arguments = ("model", "feeds") if role == "backend" else ("model",)
    if not callable(found):
        raise InputError(f"{name} is not a function of ({', '.join(arguments)})")
    try:
        inspect.signature(found).bind(*arguments, **options)
    except TypeError as error:
        call = ", ".join([*arguments, *(f"{key}=..." for key in options)])
        raise InputError(f"{name} cannot be called with ({call}): {error}") from None
    except ValueError:
        pass  # compiled functions may have no signature to look at
    return partial(found, **options)


def find(name: str, role: Role, options: Mapping[str, str], precision: str | None = None) -> Target:
    """Imports nothing: that happens in the worker."""
    if adapter := BUILT_IN[role].get(name):
        adapter.check_options(name, options)
        options = adapter.at_precision(options, precision)
        module = f"refgraph.backends.adapters.{adapter.module}"
        return Target(
            name, role, module, "prepare" if role == "backend" else "run", options, adapter
        )
    registered = importlib.metadata.entry_points(group=f"refgraph.{role}s")
    if name in registered.names:
        return Target(name, role, registered[name].module, registered[name].attr or "", options)
    module, colon, attribute = name.rpartition(":")
    if not colon or not module:
        known = ", ".join(sorted({*BUILT_IN[role], *registered.names}))
        raise InputError(
            f"there is no {role} {name!r}; give file.py:function, module:function,"
            f" or one of {known}"
        )
    if module.lower().endswith(".py"):
        if not Path(module).is_file():
            raise InputError(f"cannot load {name}: there is no file {module}")
        module = str(Path(module).resolve())
    return Target(name, role, module, attribute, options)


def is_onnx_backend(name: str) -> bool:
    if adapter := BUILT_IN["backend"].get(name):
        return not adapter.runs_pytorch
    return ":" in name or name in importlib.metadata.entry_points(group="refgraph.backends").names


def for_pytorch(what: Any, options: Mapping[str, Any]) -> Target:
    """For `eager`, and for any name or function that `torch.compile` takes as its backend."""
    if isinstance(what, str) and what in BUILT_IN["backend"]:
        return find(what, "backend", options)
    name = what if isinstance(what, str) else getattr(what, "__name__", type(what).__name__)
    return replace(
        find("inductor", "backend", {**options, "backend": what}), name=name, via="compile"
    )


def check_name(name: str, options: Mapping[str, str]) -> None:
    """Refuses a misspelt backend or option. Whether a user's file can be loaded shows later."""
    if not name.rpartition(":")[0]:
        find(name, "backend", options)


def share_options(names: Sequence[str], options: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """Of each backend, by name. An option goes to the built-in ones that have it, and to the user's
    own. One that none of them has goes to those that take any, or else to all, who refuse it."""
    adapters = {name: BUILT_IN["backend"].get(name) for name in names}
    shares: dict[str, dict[str, str]] = {name: {} for name in names}
    for key, value in options.items():
        having = [name for name, one in adapters.items() if one and key in one.options]
        having = having or [
            name for name, one in adapters.items() if one and one.takes(key, options)
        ]
        for name in [*having, *(name for name, one in adapters.items() if not one)] or names:
            shares[name][key] = value
    return shares


def built_in(name: str) -> Any:
    """`built_in("max")(model, **options)` gives a function from feeds to outputs."""
    return _import(find(name, "backend", {}).module).prepare


def home_of(found: Any, name: str, role: Role, options: Mapping[str, str]) -> Target:
    """Where a reproducer can find a function that was given as an object; nowhere for a closure."""
    module = found if inspect.ismodule(found) else inspect.getmodule(found)
    attribute = "" if module is found else getattr(found, "__qualname__", "<unnamed>")
    if module is None or "<" in attribute or inspect.ismethod(found):
        return Target(name, role, "", "", options)
    file = getattr(module, "__file__", None)
    home = file if file and not module.__package__ else module.__name__
    return Target(name, role, home, attribute, options)


def _import(module: str) -> ModuleType:
    if not os.path.isabs(module):
        return importlib.import_module(module)
    sys.path.insert(0, os.path.dirname(module))  # as when the file is run, it finds its neighbours
    spec = importlib.util.spec_from_file_location("_under_test", module)
    assert spec and spec.loader
    sys.modules[spec.name] = loaded = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loaded)
    return loaded
