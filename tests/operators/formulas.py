"""Holds the shapes that an operator's docstring states to those of a node that ran."""

import ast
import builtins

import numpy as np

from refgraph.ir import Seq, Tensor
from refgraph.semantics.descriptions import KINDS, describe, names_in


def _axes(axes, rank):
    return [int(axis) % max(rank, 1) for axis in np.ravel(axes)]


def replaced(shape, axis, *sizes):
    if np.ndim(axis):
        new = dict(zip(_axes(axis, len(shape)), np.ravel(sizes), strict=True))
        return [new.get(i, size) for i, size in enumerate(shape)]
    (at,) = _axes(axis, len(shape))
    return [*shape[:at], *sizes, *shape[at + 1 :]]


def inserted(shape, axes, size):
    rank, old = len(shape) + np.size(axes), iter(shape)
    return [size if i in _axes(axes, rank) else next(old) for i in range(rank)]


def removed(shape, axes):
    return [size for i, size in enumerate(shape) if i not in _axes(axes, len(shape))]


def reduced(shape, axes, keep):
    ones = [1 if i in _axes(axes, len(shape)) else size for i, size in enumerate(shape)]
    return ones if keep else removed(shape, axes)


FUNCTIONS = {
    "broadcast": lambda *shapes: np.broadcast_shapes(*map(tuple, shapes)),
    "matmul": lambda a, b: (np.zeros(a) @ np.zeros(b)).shape,
    "shapes": lambda tensors: [np.shape(x) for x in tensors],
    **{function.__name__: function for function in (replaced, inserted, removed, reduced)},
    **{name: getattr(np, name) for name in ("prod", "ceil", "floor", "log2", "maximum", "float32")},
}
BUILTINS = {
    name: getattr(builtins, name)
    for name in ("enumerate", "int", "len", "max", "min", "range", "sum")
}


class Sizes(np.ndarray):
    """A list whose arithmetic is entry by entry."""

    def __bool__(self):
        return bool(self.size if self.ndim else self.item())


def _plain(value):
    if isinstance(value, Seq):
        return [_plain(item) for item in value.items]
    if isinstance(value, tuple):
        return np.array(value, None if value else int).view(Sizes)
    return value.data if isinstance(value, Tensor) else value


class Unknown(Exception):
    """The formula rests on a name that only words define."""


class Names(dict):
    """Those of one node. A name from the docstring's last list is computed when it is read."""

    def __init__(self, operator, operands, attributes):
        super().__init__({name: _plain(x) for name, x in attributes.items()})
        for name, attribute in operator.signature.attributes.items():
            if attribute.kind == "number" and self[name] is not None:
                self[name] = np.asarray(self[name])
        self.where = describe(operator).where
        for i, slot in enumerate(operator.signature.inputs):
            given = [_plain(x) for x in operands[i:]]
            if slot.variadic:
                self[slot.name] = given
            elif given and given[0] is not None:
                self[slot.name] = given[0]
            else:  # a number may stand in place of the tensor
                self.setdefault(slot.name, None)
        self.update({x: n for x, n in _DEFAULTS.items() if x in self and not self[x]})

    def __missing__(self, name):
        entry = self.where.get(name)
        if entry and entry.formula:
            value = self.value(entry.formula)
            values = value if len(entry.names) > 1 else [value]
            self.update(zip(entry.names, map(_plain, values), strict=True))
            return self[name]
        if entry and name in _WORDED:
            return _WORDED[name](self)
        raise Unknown(name)

    def value(self, formula):
        known = FUNCTIONS | BUILTINS | self
        return eval(formula, {x: known[x] if x in known else self[x] for x in names_in(formula)})

    def match(self, formula, shape):
        """Compares a shape with a formula, and learns the names that are new in it. Gives whether
        it compared anything."""
        tree = ast.parse(formula, mode="eval").body
        try:
            stated = [int(np.asarray(size).item()) for size in self.value(formula)]
        except Unknown:
            return isinstance(tree, ast.List) and self._match_entries(tree.elts, list(shape))
        assert stated == list(shape), f"{formula} gives {stated}, and the shape is {list(shape)}"
        return True

    def _match_entries(self, entries, shape):
        stars = [i for i, entry in enumerate(entries) if isinstance(entry, ast.Starred)]
        if len(stars) > 1:
            return False
        for start in stars:
            end = len(shape) - (len(entries) - start - 1)
            assert start <= end, f"{shape} has too few axes"
            shape[start:end] = [tuple(shape[start:end])]
        assert len(entries) == len(shape), f"{shape} does not have {len(entries)} axes"
        for entry, size in zip(entries, shape, strict=True):
            text = ast.unparse(entry).removeprefix("*")
            try:
                assert np.array_equal(np.ravel(self.value(text)), np.ravel(size)), (text, size)
            except Unknown:
                if text.isidentifier():
                    self[text] = _plain(size)
        return True


def _padding(names):
    if names.get("auto_pad", "VALID").startswith("SAME") or names.get("output_shape") is not None:
        raise Unknown("padding")
    return names["pads"].reshape(2, -1).sum(0) if names["pads"] else 0


def _extra(names):
    if names["ceil_mode"]:
        raise Unknown("extra")
    return 0


def _over(names):
    if names["axes"] is not None and len(names["axes"]):
        return names["axes"]
    return [] if names.get("noop_with_empty_axes") else range(names["data"].ndim)


_DEFAULTS = {"strides": 1, "dilations": 1, "output_padding": 0}
_WORDED = {"padding": _padding, "extra": _extra, "over": _over}
"""The commonest names that words define, as far as they are simple."""


def check(operator, operands, attributes, results):
    """Gives how many results it could compare."""
    description, names = describe(operator), Names(operator, operands, attributes)
    for name, entry in description.takes.items():
        if entry.formula and names[name] is not None:
            names.match(entry.formula, names[name].shape)
    if operator.signature.outputs[-1].variadic:
        return 0
    return sum(
        entry.formula not in KINDS and names.match(entry.formula, result.shape)
        for entry, result in zip(description.gives, results, strict=False)
    )
