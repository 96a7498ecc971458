"""Operators as methods, for every language in which nodes are written as `op.Add(x, y)`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")


class OperatorProxy(ABC, Generic[Result]):
    @abstractmethod
    def _call(self, op: str, /, *operands: Any, **attributes: Any) -> Result:
        """What `self.Add(x, y)` stands for, with "Add" first."""

    def __getattr__(self, op: str) -> Callable[..., Result]:
        if op.startswith("_"):
            raise AttributeError(op)
        return partial(self._call, op)
