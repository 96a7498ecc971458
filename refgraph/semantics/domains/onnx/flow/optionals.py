"""Values that may be absent. Each meaning is its own type rule."""

from refgraph.ir import dtypes
from refgraph.ir.values import Opt, Seq, Tensor, Value, join
from refgraph.semantics import upgrades
from refgraph.semantics.compose import literal
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import OPERAND_TYPES, Rule

family = Family("Optionals")

ELEMENT = Rule("The input or `type` is given, as a tensor or a sequence; if both are, they agree.")
PRESENT = Rule("The optional is not empty.")


@family.structural("Optional", (15, 28), "value -> value", rules=(ELEMENT,))
def optional(x: Value | None = None, *, type: Value | None = None) -> Opt:
    """An optional that holds `x`, or an empty one.

    Takes:
        x: The tensor or the sequence to hold. Without it, the optional is empty.
        type: The type of what an empty optional would hold.
    Gives:
        optional

    >>> op.Optional([1, 2])
    optional(int64[2] [1, 2])
    """
    element = x or type
    if not isinstance(element, Tensor | Seq) or (type and join(element, type) is None):
        ELEMENT.fail(f"the input is {x or 'omitted'} and `type` is {type or 'omitted'}")
    return Opt(element, present=x is not None)


@family.structural("OptionalHasElement", (18, 28), "value -> bool", upgrade=upgrades.same_meaning)
def optional_has_element(x: Value | None = None) -> Tensor:
    """Whether `x` holds an element. A tensor or a sequence does, and an omitted input does not.

    Takes:
        x: An optional, a tensor or a sequence.
    Gives:
        []

    >>> op.OptionalHasElement()
    bool[] False
    """
    present = x.present if isinstance(x, Opt) else x is not None
    return Tensor(dtypes.BOOL, ()) if present is None else literal(present, dtypes.BOOL)


@family.structural("OptionalHasElement", (15,), "value -> bool")
def optional_has_element_15(x: Value) -> Tensor:
    """`x` has to be an optional.

    >>> op.OptionalHasElement(op.Optional(0))
    bool[] True
    """
    OPERAND_TYPES.require(isinstance(x, Opt), f"x is {x}, not an optional")
    return optional_has_element(x)


@family.structural(
    "OptionalGetElement",
    (18, 28),
    "value -> value",
    rules=(PRESENT,),
    upgrade=upgrades.same_meaning,
)
def optional_get_element(x: Value) -> Value:
    """The element that `x` holds, or `x` itself if it is a tensor or a sequence.

    Takes:
        x: An optional that is not empty, a tensor or a sequence.
    Gives:
        held
    Where:
        held: The shape of the element, if that is a tensor.

    >>> op.OptionalGetElement([1, 2])
    int64[2] [1, 2]
    """
    if not isinstance(x, Opt):
        return x
    PRESENT.require(x.present is not False, f"the {x} is empty")
    return x.element


@family.structural("OptionalGetElement", (15,), "value -> value", rules=(PRESENT,))
def optional_get_element_15(x: Value) -> Value:
    """`x` has to be an optional.

    >>> op.OptionalGetElement(op.Optional(7))
    int64[] 7
    """
    OPERAND_TYPES.require(isinstance(x, Opt), f"x is {x}, not an optional")
    return optional_get_element(x)
