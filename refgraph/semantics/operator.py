"""The definition of an operator: signature, constraints, type rule, meaning and allowance."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property, partial
from itertools import count
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar, Unpack

from refgraph.ir.dims import Dim
from refgraph.ir.graphs import ATEN_DOMAIN, ONNX_DOMAIN
from refgraph.ir.values import Shape, Tensor, Value
from refgraph.semantics.allowances import MOVED, STEPWISE, Allowance
from refgraph.semantics.choices import RANDOM, Unspecified
from refgraph.semantics.rules import Rule, RuleViolation
from refgraph.semantics.signature import Signature
from refgraph.semantics.typesets import History, TypeSet
from refgraph.semantics.upgrades import Conversion

F = TypeVar("F", bound=Callable[..., Any])

Operands: TypeAlias = Sequence[Value | None]
Attributes: TypeAlias = Mapping[str, Any]

TypeRule: TypeAlias = Callable[..., Shape | Value | Sequence[Shape | Value]]
"""Takes the operands, as much as is known of them, and the attributes; checks the constraints; and
gives each result's shape (a list of them for several), or its whole type where the signature does
not fix the dtype. It runs in the verifier and again before the meaning, when all is known, so the
meaning need not check anything that the rule can."""


class Form(Enum):
    PRIMITIVE = "a NumPy function from arrays to arrays; floats arrive as float64 unless only moved"
    COMPOSITE = "a function over other operators, which it reaches through its parameter `op`"
    STRUCTURAL = "a function from values to values, for sequences, control flow and effects"


@dataclass(frozen=True, eq=False)
class Operator:
    name: str
    domain: str
    versions: tuple[int, ...]
    """The ONNX versions of the operator that this definition covers."""
    form: Form
    signature: Signature
    infer: TypeRule | None
    """A composite may have none: then its expansion is run on types."""
    allowance: Allowance = MOVED
    rules: tuple[Rule, ...] = ()
    open: tuple[Unspecified, ...] = ()
    propagate: Callable[..., Any] | None = None
    """The meaning on small tensors whose elements may be symbolic dims, by which the verifier
    carries a shape through arithmetic. It is often the meaning itself."""
    removed: int | None = None
    """The opset that withdrew the operator."""
    numbers: dict[Rule, int] = field(default_factory=dict)
    """For the rules of all definitions of this name. `spec/operators/labels.txt` pins them."""
    iterations: Callable[..., int] | None = None
    """How often the meaning goes round a loop of its own, which counts against the limit on steps.
    It takes what the type rule takes, and so does `result_bytes`."""
    result_bytes: Callable[..., int] | None = None
    """The least size of a result whose type does not tell it, before that is allocated."""
    cost: Callable[..., Dim] | None = None
    """Its FLOPs, if they are not one for each element. See `costs.py`."""
    moves: bool = False
    """It does no arithmetic at any version, even where its allowance is not `MOVED`."""
    commutative: bool = False
    by_columns: bool = False
    """Each column of its result needs only that column of its second operand."""
    sized_by_values: bool = False
    """The size of its result depends on the elements of its data."""
    learnt: tuple[str, ...] = ()
    """The attributes that hold weights or a vocabulary. A view hides them, and a finding replaces
    them where it can."""
    upgrade: Callable[[Conversion], None] | None = None
    """Rewrites a node of an old definition for a later one. Without it, an upgrade is refused."""
    namesake: bool = False
    """A standard operator has the same name, so this one's constraints carry its domain too."""

    @property
    def meaning(self) -> Callable[..., Any]:
        return self.signature.meaning

    @cached_property
    def qualified_name(self) -> str:
        return f"{self.domain}.{self.name}" if self.domain else self.name

    @property
    def page(self) -> str:
        """Its file in `spec/operators/`. ATen's families share names with ONNX's."""
        prefix = f"{ATEN_DOMAIN}_" if self.domain == ATEN_DOMAIN else ""
        return f"{prefix}{self.meaning.__module__.rpartition('.')[2]}.md"

    @cached_property
    def has_effect(self) -> bool:
        return any(slot.kind == "chain" for slot in self.signature.outputs)

    @cached_property
    def is_random(self) -> bool:
        return RANDOM in self.open

    @cached_property
    def has_regions(self) -> bool:
        return any(one.kind == "graph" for one in self.signature.attributes.values())

    def label(self, rule: Rule) -> str:
        return f"{self.qualified_name if self.namesake else self.name}.C{self.numbers[rule]}"

    def attach_label(self, violation: RuleViolation) -> None:
        """Gives a violation this operator's label for its rule. The outermost operator's stands."""
        if violation.rule in self.rules:
            violation.label = self.label(violation.rule)

    def result_types(self, operands: Operands, attributes: Attributes) -> list[Value]:
        assert self.infer
        answer = self.infer(*operands, **attributes)
        if not isinstance(answer, list):
            return [self.typed(0, answer, operands)]
        return [self.typed(position, one, operands) for position, one in enumerate(answer)]

    def typed(self, position: int, answer: Any, operands: Operands) -> Value:
        """Completes a type rule's answer with the dtype that the signature implies."""
        if answer is not None and not isinstance(answer, tuple):
            return answer  # type: ignore[no-any-return]
        dtype = self.signature.dtype_for(self.signature.output(position), operands)
        assert dtype is not None, f"the type rule of {self.name} has to give a dtype"
        return Tensor(dtype, answer)


class Options(TypedDict, total=False):
    """What several definitions often share. `types` and `added` go to the signature."""

    types: Mapping[str, TypeSet | History]
    added: Mapping[str, int]
    rules: tuple[Rule | tuple[int, Rule], ...]
    """Each gets the lowest number that is free for the name, unless it is paired with one."""
    open: tuple[Unspecified, ...]
    removed: int
    iterations: Callable[..., int]
    result_bytes: Callable[..., int]
    namesake: bool


class Traits(Options, total=False):
    infer: TypeRule
    cost: Callable[..., Dim]
    moves: bool
    commutative: bool
    sized_by_values: bool
    learnt: tuple[str, ...]
    upgrade: Callable[[Conversion], None]


class Primitive(Traits, total=False):
    allowance: Allowance
    by_columns: bool
    propagate: Callable[..., Any] | Literal[True]
    """True says that the meaning itself works on arrays of dims."""


_SHARED = ("numbers", "cost", "moves", "commutative", "sized_by_values", "upgrade")


class Family:
    """The operators that one module defines. Its decorators leave the function as it is.

    The first definition of a name gives the later ones its `types` and its `_SHARED` traits.
    """

    signature_type = Signature

    def __init__(self, title: str, domain: str = ONNX_DOMAIN) -> None:
        self.title, self.domain = title, domain
        self.operators: list[Operator] = []
        self.recipes: dict[str, Callable[[Any], object]] = {}

    def recipe(self, *names: str) -> Callable[[F], F]:
        """How the generator adds a node: a function of `fuzz.generator.context.Context`."""

        def define(recipe: F) -> F:
            self.recipes.update(dict.fromkeys(names, recipe))
            return recipe

        return define

    def primitive(
        self, name: str, versions: Sequence[int], signature: str, **traits: Unpack[Primitive]
    ) -> Callable[[F], F]:
        if missing := {"infer", "allowance"}.difference(traits):
            raise TypeError(f"the primitive {name!r} needs {' and '.join(sorted(missing))}")
        return partial(self._define, Form.PRIMITIVE, name, versions, signature, traits)

    def composite(
        self, name: str, versions: Sequence[int], signature: str, **traits: Unpack[Traits]
    ) -> Callable[[F], F]:
        given = {"allowance": STEPWISE, **traits}
        return partial(self._define, Form.COMPOSITE, name, versions, signature, given)

    def structural(
        self, name: str, versions: Sequence[int], signature: str, **traits: Unpack[Traits]
    ) -> Callable[[F], F]:
        """Without `infer`, the meaning works on types too and is its own type rule."""
        return partial(self._define, Form.STRUCTURAL, name, versions, signature, traits)

    def _define(
        self, form: Form, name: str, versions: Sequence[int], text: str, given: Any, meaning: F
    ) -> F:
        traits: dict[str, Any] = {"infer": meaning if form is Form.STRUCTURAL else None}
        if first := next((other for other in self.operators if other.name == name), None):
            traits |= {"types": first.signature.types} | {x: getattr(first, x) for x in _SHARED}
        traits |= given
        types = {
            variable: allowed if isinstance(allowed, Mapping) else {1: allowed}
            for variable, allowed in traits.pop("types", {}).items()
        }
        signature = self.signature_type(text, meaning, types, traits.pop("added", {}))
        numbers = traits.setdefault("numbers", {})
        traits["rules"] = tuple(_numbered(numbers, x) for x in given.get("rules", ()))
        if traits.get("propagate") is True:
            traits["propagate"] = meaning
        operator = Operator(name, self.domain, tuple(versions), form, signature, **traits)
        self.operators.append(operator)
        return meaning


def _numbered(numbers: dict[Rule, int], entry: Rule | tuple[int, Rule]) -> Rule:
    free = next(number for number in count(1) if number not in numbers.values())
    number, rule = entry if isinstance(entry, tuple) else (free, entry)
    assert rule in numbers or number not in numbers.values(), f"two rules are C{number}"
    numbers.setdefault(rule, number)
    return rule
