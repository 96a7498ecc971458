"""tract."""

import os
import re
import tempfile
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tract

# Where backtraces are on, each error takes far longer to describe than a model to run.
os.environ["RUST_BACKTRACE"] = "0"

DECLINED = re.compile(
    r"[Uu]nimplemented|[Uu]nsupported|([Nn]ot|n't) (currently |yet )?(support|implement)"
    r"|[Oo]nly support|must be (a )?const|[Ee]xpect.* const|Unknown DatumType"
    r"|not const|to be (a constant|determined)|only if \w+ is a const|shape input is variable"
    r"|can not be typed|Neither sizes nor scales|is not a number"
)


def prepare(model: onnx.ModelProto) -> Callable[..., list[Any]]:
    @lru_cache(maxsize=1)
    def compiled(*facts: tuple[str, str]) -> tuple[list[str], Any]:
        """It works shapes out on loading, and does so best from numbers."""
        loaded = _load(model)
        names = [loaded.input_name(i) for i in range(loaded.input_count())]
        for i, name in enumerate(names):
            loaded.set_input_fact(i, dict(facts)[name])
        for i in range(loaded.output_count()):
            loaded.set_output_fact(i, None)
        return names, loaded.into_model().into_runnable()

    def run(feeds: dict[str, Any]) -> list[Any]:
        if not all(map(_is_plain, feeds.values())):
            raise NotImplementedError("only tensors of NumPy's own real numbers can be fed")
        if any(one.name in feeds for one in model.graph.initializer):
            raise NotImplementedError("an input with a default is taken for a constant")
        try:
            names, runnable = compiled(*((name, _fact(x)) for name, x in feeds.items()))
            return [x.to_numpy() for x in runnable.run([feeds[name] for name in names])]
        except tract.TractError as error:
            kind = NotImplementedError if DECLINED.search(_message(error)) else RuntimeError
            raise kind(_message(error)) from None

    return run


def _load(model: onnx.ModelProto) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "model.onnx")).write_bytes(model.SerializeToString())
        try:
            return tract.onnx().load(file)
        except tract.TractError as error:
            raise NotImplementedError(_message(error)) from None


def _message(error: Exception) -> str:
    return str(error).split("Stack backtrace")[0]


def _is_plain(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.char in "?bhilqBHILQefd"


def _fact(x: Any) -> str:
    dtype = "bool" if x.dtype.kind == "b" else f"{x.dtype.kind}{8 * x.dtype.itemsize}"
    return ",".join([*map(str, x.shape), dtype])
