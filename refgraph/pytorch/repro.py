"""A finding's `repro.py`: plain PyTorch, short enough to paste into an issue."""

import io
import math
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx.graph_module import _format_import_statement
from torch.package import sys_importer

from refgraph.ir import torch_tensors
from refgraph.ir.dtypes import Array
from refgraph.pytorch import layouts, ports
from refgraph.pytorch.calls import Runnable
from refgraph.pytorch.compilers import compile_arguments

MOST_SPELLED = 64
"""A larger tensor goes to a file beside the script."""

_FILE = "tensors.pt"
_RELEASES = re.compile(r";  (\w+ = )+None$", re.MULTILINE)

_EXPORT = """\
class Model(torch.nn.Module):
    def forward(self, *args):
        args = [x.clone() if i in {written} else x for i, x in enumerate(args)]
        return [*f(*args), *(args[i] for i in {written})]


def run(*args):
    model = torch.onnx.export(Model().eval(), args, dynamo=True, verbose=False).model_proto
    feeds = {{x.name: arg.numpy(force=True) for x, arg in zip(model.graph.input, args)}}
    return {results}
"""
_PLAIN_EXPORT = re.sub(r" +args = .*\n.*\n", "        return f(*args)\n", _EXPORT, count=1)
_ONNXRUNTIME = "onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)"


def files(
    runnable: Runnable,
    calls: Sequence[Mapping[str, Any]],
    report: Mapping[str, Any],
    adapter: str,
    environment: Mapping[str, str],
) -> dict[str, bytes]:
    """The last of the `calls` shows the fault."""
    script = _Script(runnable)
    function = script.function(runnable.call.function, "f")
    inputs = [script.inputs(feeds, runnable) for feeds in calls]
    parts = [
        function,
        *(
            f"def inputs{(i + 1 - len(calls) and i + 1) or ''}():\n{x}"
            for i, x in enumerate(inputs)
        ),
        script.runner(report, adapter, environment),
        "\n".join(script.ending(report, len(calls) - 1)),
    ]
    loads = f"\n\nsaved = torch.load(Path(__file__).with_name({_FILE!r}))" if script.saved else ""
    imports = sorted(script.imports | ({"from pathlib import Path"} if loads else set()))
    head = "\n".join(sorted(imports, key=lambda line: line.startswith("from"))) + loads
    head += "".join(f"\n\n{x}" for x in ["\n".join(script.constants)] if x)
    note = f"# {report['verdict']} with PyTorch {torch.__version__}; exits with 0 once it is gone"
    text = "\n\n\n".join([f"{note}\n{head}", *(part.rstrip() for part in parts)]) + "\n"
    if not script.saved:
        return {"repro.py": text.encode()}
    torch.save(script.saved, data := io.BytesIO())
    return {"repro.py": text.encode(), _FILE: data.getvalue()}


class _Script:
    def __init__(self, runnable: Runnable) -> None:
        self._runnable = runnable
        self.imports = {"import torch"}
        self.constants: list[str] = []
        self.saved: list[Any] = []

    def function(self, module: Any, name: str) -> str:
        """With the functions that it calls before it."""
        code, before = module.graph.python_code("self"), []
        source = code.src[code.src.index("def forward(") :]
        source = re.sub(r"def forward\(self(, )?", f"def {name}(", _RELEASES.sub("", source))
        for call in module.graph.find_nodes(op="get_attr"):
            held, key = getattr(module, call.target), f"{name}_{call.name}"
            if isinstance(held, torch.nn.Module):
                before.append(self.function(held, key))
            else:
                metadata = layouts.metadata_of(held)
                self.constants.append(
                    f"{key} = {self._tensor(torch_tensors.as_array(held), metadata)}"
                )
            source = source.replace(f"    {call.name} = self.{call.target}\n", "")
            source = re.sub(rf"(?<![\w.]){call.name}\b(?! = )", key, source)
        for key, x in code.globals.items():
            if key != "torch" and re.search(rf"(?<![\w.]){key}\b", source):
                self.imports.add(_format_import_statement(key, x, sys_importer))
        return "\n\n\n".join([*before, source.rstrip()])

    def inputs(self, feeds: Mapping[str, Any], runnable: Runnable) -> str:
        lines, names = (
            [],
            [x.name for x in runnable.call.function.graph.find_nodes(op="placeholder")],
        )
        given = {int(port.metadata[ports.ARGUMENT]): port for port in runnable.main.inputs}
        for place, name in enumerate(names):
            if not (port := given.get(place)):
                lines.append(f"{name} = {runnable.call.leaves[place]!r}")
                continue
            array = np.asarray({**runnable.main.constants, **feeds}[port.name])
            if ports.NUMBER in port.metadata:
                lines.append(f"{name} = {_literal(array)}")
                continue
            text = self._tensor(array, port.metadata)
            if ports.REQUIRES_GRAD in port.metadata and not runnable.is_derived:
                text += ".requires_grad_()" + ".clone()" * (port.name in runnable.written)
            lines.append(f"{name} = {text}")
            for axis in runnable.dynamic_axes(port):
                lines.append(f"torch._dynamo.maybe_mark_dynamic({name}, {axis})")
        return textwrap.indent("\n".join([*lines, f"return [{', '.join(names)}]"]), "    ")

    def runner(
        self, report: Mapping[str, Any], adapter: str, environment: Mapping[str, str]
    ) -> str:
        """Defines `run`, which is `f` under test."""
        target = report["target"] or {"name": "eager"}
        options, name = target.get("options", {}), target["name"]
        if target.get("via") == "export":
            return self._exporting(target, adapter, environment)
        if name == "eager":
            return "run = f"
        name = options.get("backend", name) if name == "inductor" else name
        is_named = target["module"].startswith("refgraph.")
        lead = "" if is_named else self._users_own(target) + "\n"
        how = compile_arguments({k: x for k, x in options.items() if k != "backend"})
        how = {"fullgraph": True, **({"dynamic": True} if self._runnable.is_dynamic else {}), **how}
        backend = (
            "" if name == "inductor" else f", backend={name!r}" if is_named else ", backend=own"
        )
        if re.search(r"\b(lstm|gru|rnn)", self._runnable.call.function.code):
            lead += "torch._dynamo.config.allow_rnn = True\n"
        listed = "".join(f", {key}={x!r}" for key, x in how.items())
        return f"{lead}run = torch.compile(f{backend}{listed})"

    def _exporting(
        self, target: Mapping[str, Any], adapter: str, environment: Mapping[str, str]
    ) -> str:
        options = "".join(f", {key}={x!r}" for key, x in target["options"].items())
        self.imports.add("import os")
        lead = f"os.environ.update({dict(environment)})\n"
        if target["name"] == "onnxruntime" and not options:
            lead = 'os.environ["ORT_DISABLE_TELEMETRY"] = "1"\nimport onnxruntime'
            results = _ONNXRUNTIME
        elif adapter:
            lead += f"exec({adapter!r}, adapter := {{}})"
            results = f'adapter["prepare"](model{options})(feeds)'
        else:
            lead += self._users_own(target)
            results = f"own(model, feeds{options})"
        template = _EXPORT if self._written else _PLAIN_EXPORT
        return f"{lead}\n\n\n{template.format(written=self._written, results=results)}"

    def _users_own(self, target: Mapping[str, Any]) -> str:
        module, attribute = target["module"].removesuffix(".py"), target["attribute"]
        self.imports.add("import sys")
        if not module or not attribute:
            return (
                'own = sys.exit("put your backend here: it was no function that can be imported")'
            )
        self.imports.add("import pkgutil")
        return f'sys.path.append(".")\nown = pkgutil.resolve_name({f"{module}:{attribute}"!r})'

    def ending(self, report: Mapping[str, Any], earlier: int) -> Iterator[str]:
        for mode in self._runnable.call.modes:
            yield f"{mode}.__enter__()"
        yield from (f"run(*inputs{i + 1}())" for i in range(earlier))
        element, main = report["element"], self._runnable.main
        names = [port.name for port in main.outputs]
        name = re.sub(r" \(#\d+\)$", "", report["output"] or "")
        if report["failure"] == "changed_feeds":
            yield "run(*(args := inputs()))\nf(*(due := inputs()))"
            yield "torch.testing.assert_close(args, due, rtol=0, atol=0, equal_nan=True)"
            return
        if name not in names:
            yield "run(*inputs())"
            return
        got, eager = (
            self._output(main.outputs[names.index(name)].metadata, x, report) for x in ("run", "f")
        )
        if not element:
            yield f"got, eager = {got}, {eager}"
            yield "torch.testing.assert_close(*map(torch.as_tensor, (got, eager)), equal_nan=True)"
            return
        index = f"[{', '.join(map(str, element['index']))}]" if element["index"] else ""
        yield f"got = torch.as_tensor({got}){index}.item()"
        yield f"eager = torch.as_tensor({eager}){index}.item()"
        due, low, high = (_number(element[key]) for key in ("expected", "low", "high"))
        yield f'print("got", got, "eager", eager, "expected", {due})'
        if element["expected"] == "nan":
            yield "assert got != got"
        else:
            yield f"assert got == {due}" if low == high else f"assert {low} <= got <= {high}"

    def _output(self, metadata: Mapping[str, str], function: str, report: Mapping[str, Any]) -> str:
        main = self._runnable.main
        if ports.RESULT in metadata:
            return f"{function}(*inputs())[{int(metadata[ports.RESULT])}]"
        port = next(port for port in main.inputs if port.name == metadata[ports.FINAL])
        place = int(port.metadata[ports.ARGUMENT])
        if function == "run" and (report["target"] or {}).get("via") == "export":
            return f"run(*inputs())[{self._written.index(place) - len(self._written)}]"
        return f"({function}(*(args := inputs())), args[{place}])[1]"

    @property
    def _written(self) -> list[int]:
        inputs = (x for x in self._runnable.main.inputs if x.name in self._runnable.written)
        return [int(port.metadata[ports.ARGUMENT]) for port in inputs]

    def _tensor(self, array: Array, metadata: Mapping[str, str]) -> str:
        place = layouts.placement(array, metadata)
        contents = layouts.storage(array, *place) if place else np.array(array, order="C")
        tensor = torch_tensors.as_tensor(contents)
        if contents.size > MOST_SPELLED:
            self.saved.append(tensor)
            text = f"saved[{len(self.saved) - 1}].clone()"
        elif not contents.size:
            text = f"torch.zeros({contents.shape}, dtype={tensor.dtype})"
        else:
            is_usual = tensor.dtype in (torch.float32, torch.int64, torch.bool)
            text = (
                f"torch.tensor({_literal(contents)}{'' if is_usual else f', dtype={tensor.dtype}'})"
            )
        if (device := metadata.get(ports.DEVICE, self._runnable.device)) != "cpu":
            text += f".to({device!r})"
        return text + (
            f".as_strided({array.shape}, {tuple(place[0])}, {place[1]})" if place else ""
        )


def _literal(array: Any) -> str:
    """With the fewest digits that give each number back."""
    if array.ndim:
        return f"[{', '.join(map(_literal, array))}]"
    value = array.item()
    if isinstance(value, float) and math.isfinite(value):
        shorter = (float(f"{value:.{digits}g}") for digits in range(1, 18))
        with np.errstate(over="ignore"):
            value = next(x for x in shorter if np.array(x).astype(array.dtype) == array)
    return _number(value)


def _number(value: Any) -> str:
    """A report has NaN and the infinities as strings, and a complex number too."""
    if isinstance(value, complex):
        return f"complex({_number(value.real)}, {_number(value.imag)})"
    if isinstance(value, str):
        return _number(complex(value) if "j" in value else float(value))
    if isinstance(value, float) and not math.isfinite(value):
        return "torch.nan" if value != value else "torch.inf" if value > 0 else "-torch.inf"
    return repr(value)
