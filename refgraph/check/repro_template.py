"""Shows the fault that report.json describes. Exits with 1 while it is there, and 0 once it is not.

    python repro.py [file.py:function | module:function]

The argument takes the place of the backend or optimiser that was checked.
"""

import importlib
import json
import os
import runpy
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

HERE = Path(__file__).parent
TELEMETRY_OFF: dict[str, str] = {}
ADAPTER = ""


def load_function(target: dict[str, Any]) -> Any:
    os.environ.update(TELEMETRY_OFF)
    if len(sys.argv) > 1:
        module, _, attribute = sys.argv[1].rpartition(":")
    elif ADAPTER:
        exec(ADAPTER, namespace := {"__name__": "adapter"})
        return namespace["run"]
    elif target:
        module, attribute = target["module"], target["attribute"]
    else:
        sys.exit(f"name the function to run:\n{__doc__}")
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
        return lambda model, feeds: found.prepare(model).run(list(feeds.values()))
    return found


def read(file: str, declared: onnx.TypeProto) -> Any:
    data = (HERE / "test_data_set_0" / file).read_bytes()
    if declared.HasField("sequence_type"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(data))
    if declared.HasField("optional_type"):
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(data))
    return numpy_helper.to_array(onnx.TensorProto.FromString(data)).copy()


def outline(value: Any) -> Any:
    if isinstance(value, list):
        return [outline(item) for item in value]
    return None if value is None else (str(np.asarray(value).dtype), np.shape(value))


def is_wrong(got: Any, expected: Any, element: dict[str, Any] | None) -> bool:
    if outline(got) != outline(expected):
        return True
    if element is None:
        return False
    if isinstance(got, list):
        got, expected = got[element["item"]], expected[element["item"]]
    value, right = (np.asarray(x).item(tuple(element["index"])) for x in (got, expected))
    print(f"at {element['index']}: got {value!r}; allowed {element['low']} to {element['high']}")
    if repr(value) == repr(right):
        return False
    if not isinstance(value, int | float) or str(value) == str(element["got"]):
        return True
    low, high = (float(x) if isinstance(x, str) else x for x in (element["low"], element["high"]))
    return not low <= value <= high


def main() -> bool:
    report = json.loads((HERE / "report.json").read_text())
    target = report["target"] or {}
    function, options = load_function(target), target.get("options", {})
    model = onnx.load(HERE / "model.onnx")
    types = {one.name: one.type for one in model.graph.input}
    feeds = {name: read(f"input_{i}.pb", types[name]) for i, name in enumerate(report["inputs"])}
    outputs = [
        (one.name, read(f"output_{i}.pb", one.type)) for i, one in enumerate(model.graph.output)
    ]
    if target.get("role") == "optimizer":
        # Any runtime would do to show the new model's results; this one comes with onnx.
        from onnx.reference import ReferenceEvaluator

        model = function(model, **options)
        onnx.checker.check_model(model, full_check=True)
        if gone := set(types) - {one.name for one in model.graph.input}:
            print("these inputs are gone:", gone)
            return True
        results: Any = ReferenceEvaluator(model).run([name for name, _ in outputs], feeds)
    else:
        results = function(model, feeds, **options)
    wrong = len(results) != len(outputs)
    for (name, expected), got in zip(outputs, results, strict=False):
        print(f"{name!r}\n  got      {got!r}\n  expected {expected!r}")
        wrong |= is_wrong(got, expected, report["element"] if name == report["output"] else None)
    return wrong


if __name__ == "__main__":
    still_there = main()
    print("The fault is there." if still_there else "The fault is gone.")
    sys.exit(still_there)
