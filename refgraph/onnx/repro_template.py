"""Shows the fault that report.json describes. Exits with 1 while it is there, and 0 once it is not.

    python repro.py [file.py:function | module:function]

The argument takes the place of the backend or optimiser that was checked.
"""

import faulthandler
import importlib
import json
import os
import pickle
import runpy
import sys
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

HERE = Path(__file__).parent
TELEMETRY_OFF: dict[str, str] = {}
ADAPTER = ""


def located(name: Any, trail: list[int] | None) -> Any:
    """The report names a file without its folders, and has only a byte of each one's checksum. That
    leads to the file on the machine that made the report. Elsewhere it is in the current folder."""
    if trail is None:
        return name
    folders = [Path.cwd().anchor]
    for byte in trail:
        inside = [(one, x) for one in folders for x in next(os.walk(one), ("", [], []))[1]]
        folders = [os.path.join(*x) for x in inside if zlib.crc32(os.fsencode(x[1])) % 256 == byte]
    # Two folders may share a byte. The file nearest to this script is then the likeliest.
    files = filter(os.path.exists, (os.path.join(one, name) for one in folders))
    around = set(HERE.resolve().parents)
    return max(files, key=lambda x: len(around.intersection(Path(x).parents)), default=name)


def load_function(target: dict[str, Any]) -> Any:
    os.environ.update(TELEMETRY_OFF)
    if len(sys.argv) > 1:
        module, _, attribute = sys.argv[1].rpartition(":")
    elif ADAPTER:
        exec(ADAPTER, namespace := dict[str, Any](__name__="adapter"))
        return namespace.get("run") or one_session(namespace["prepare"])
    elif target.get("module"):
        module, attribute = located(target["module"], target["trails"].get("")), target["attribute"]
    else:
        module = ""
    if not module or (module.endswith(".py") and not os.path.isfile(module)):
        missing = f"There is no {module} here. " if module else ""
        print(f"{missing}Name the function to run.\n\n{__doc__}", file=sys.stderr)
        sys.exit(2)
    first, *rest = attribute.split(".")
    if module.endswith(".py"):
        sys.path.insert(0, os.path.dirname(os.path.abspath(module)))
        found = runpy.run_path(module)[first]
    else:
        sys.path.append(os.getcwd())
        found = importlib.import_module(module)
        found = getattr(found, first) if first else found
    for part in rest:
        found = getattr(found, part)
    if hasattr(found, "prepare"):
        run = one_session(lambda model: found.prepare(model).run)
        return lambda model, feeds: run(model, list(feeds.values()))
    return found


def one_session(prepare: Any) -> Any:
    """A function of a model and its feeds that compiles the model only once."""
    sessions: list[Any] = []

    def run(model: onnx.ModelProto, feeds: Any, **options: Any) -> Any:
        sessions[:] = sessions or [prepare(model, **options)]
        return sessions[0](feeds)

    return run


def entries(proto: onnx.MapProto) -> dict[Any, Any]:
    keys = [*proto.keys, *(key.decode() for key in proto.string_keys)]
    values = (numpy_helper.to_array(x).item() for x in proto.values.tensor_values)
    return dict(zip(keys, values, strict=True))


def read(file: str, declared: onnx.TypeProto, folder: str = "test_data_set_0") -> Any:
    data = (HERE / folder / file).read_bytes()
    if declared.HasField("map_type"):
        return entries(onnx.MapProto.FromString(data))
    if declared.sequence_type.elem_type.HasField("map_type"):
        return list(map(entries, onnx.SequenceProto.FromString(data).map_values))
    if declared.HasField("sequence_type"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(data))
    if declared.HasField("optional_type"):
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(data))
    return numpy_helper.to_array(onnx.TensorProto.FromString(data)).copy()


def outline(value: Any) -> Any:
    if isinstance(value, dict):
        return sorted(value)
    if isinstance(value, list):
        return [outline(item) for item in value]
    dtype = np.asarray(value).dtype
    return None if value is None else ("str" if dtype.kind in "OU" else str(dtype), np.shape(value))


def as_array(maps: Any) -> Any:
    """The report counts a map's values in the order of their keys."""
    return (
        [maps[key] for key in sorted(maps)] if isinstance(maps, dict) else list(map(as_array, maps))
    )


def is_wrong(got: Any, expected: Any, element: dict[str, Any] | None) -> bool:
    if outline(got) != outline(expected):
        return True
    if element is None:
        return False
    if isinstance(got, dict) or (isinstance(got, list) and isinstance(got[0], dict)):
        got, expected = as_array(got), as_array(expected)
    elif isinstance(got, list):
        got, expected = got[element["item"]], expected[element["item"]]
    value, right = (np.asarray(x).item(tuple(element["index"])) for x in (got, expected))
    print(f"at {element['index']}: got {value!r}; allowed {element['low']} to {element['high']}")
    if repr(value) == repr(right):
        return False
    if not isinstance(value, int | float) or str(value) == str(element["got"]):
        return True
    low, high = (float(x) if isinstance(x, str) else x for x in (element["low"], element["high"]))
    return not low <= value <= high


def interface(model: onnx.ModelProto) -> tuple[list[Any], list[str]]:
    """The inputs, each with its type and whether it has a default; and the outputs' names."""
    graph = model.graph
    defaults = {one.name for one in graph.initializer}
    inputs = [(x.name, onnx.helper.printable_type(x.type), x.name in defaults) for x in graph.input]
    return inputs, [one.name for one in graph.output]


def fits(old: tuple[list[Any], list[str]], new: tuple[list[Any], list[str]]) -> bool:
    """A new input is harmless if it has a default."""
    return old == ([one for one in new[0] if one in old[0] or not one[2]], new[1])


def main() -> bool:
    report = json.loads((HERE / "report.json").read_text())
    target = report["target"] or {}
    function, given = load_function(target), target.get("options", {})
    options = {key: located(value, target["trails"].get(key)) for key, value in given.items()}
    model = onnx.load(HERE / "model.onnx")
    types = {one.name: one.type for one in model.graph.input}

    def feeds_in(folder: str) -> dict[str, Any]:
        names = enumerate(report["inputs"])
        return {name: read(f"input_{i}.pb", types[name], folder) for i, name in names}

    feeds = feeds_in("test_data_set_0")
    declared = [(one.name, one.type) for one in model.graph.output]
    if report["timeout"]:
        faulthandler.dump_traceback_later(report["timeout"], exit=True)
    if target.get("role") == "optimizer":
        # Any runtime would do to show the new model's results; this one comes with onnx.
        from onnx.reference import ReferenceEvaluator

        new = function(onnx.load(HERE / "model.onnx"), **options)
        print(onnx.printer.to_text(new)[:5_000])
        onnx.checker.check_model(new, full_check=True)
        if not fits(interface(model), interface(new)):
            print(f"the interface was {interface(model)}\nand is {interface(new)}")
            return True
        results: Any = ReferenceEvaluator(new).run(None, feeds)
    else:
        for number in range(report.get("earlier_calls", 0)):
            function(onnx.load(HERE / "model.onnx"), feeds_in(f"earlier_call_{number}"), **options)
        before = pickle.dumps(feeds)
        results = function(model, dict(feeds), **options)
        if report.get("failure") == "changed_feeds" and pickle.dumps(feeds) != before:
            print(f"the inputs were {pickle.loads(before)}\nand are {feeds}")
            return True
    wrong = len(results) != len(declared)
    for i, ((name, type_), got) in enumerate(zip(declared, results, strict=False)):
        expected = read(f"output_{i}.pb", type_)
        print(f"{name!r}\n  got      {got!r}\n  expected {expected!r}")
        wrong |= is_wrong(got, expected, report["element"] if name == report["output"] else None)
    return wrong


if __name__ == "__main__":
    still_there = main()
    print("The fault is there." if still_there else "The fault is gone.")
    sys.exit(still_there)
