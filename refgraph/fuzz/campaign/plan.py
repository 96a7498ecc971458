"""What a campaign tests, which is all that a worker has to be told once."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from refgraph.backends.resolve import Role
from refgraph.check.case import Settings
from refgraph.fuzz import on_pytorch
from refgraph.fuzz.campaign.traits import Traits
from refgraph.interpreter.limits import Limits
from refgraph.oracle.profile import Profile

LIMITS = Limits(tensor_bytes=2**24, steps=2_000)
"""Generated graphs are far smaller. These stop a reduced one that has run away."""


@dataclass(frozen=True)
class Plan:
    subject: str
    """The backend or the optimiser, by a name that holds in any working directory."""
    role: Role
    seed: int
    options: Mapping[str, str] = field(default_factory=dict)
    profile: str = "default"
    precision: str | None = None
    left_out: Traits = frozenset()
    """What the user does not want generated."""
    added: frozenset[str] = frozenset()
    """The operators that are generated only when asked for, such as a vendor's."""
    accumulate: str | None = None
    like: str = ""
    """The digest of the model that the graphs are cut from, if there is one."""
    domains: bool = field(default=False, compare=False)
    """Whether the other domains are generated too, as far as the subject takes them."""
    timeout: float = field(default=10, compare=False)
    memory: int = field(default=2**34, compare=False)
    """The two limits may change when a campaign is resumed."""

    @property
    def settings(self) -> Settings:
        return Settings(Profile(self.profile, self.precision, self.accumulate), LIMITS)

    @property
    def is_aten(self) -> bool:
        """Whether its graphs are PyTorch's, and not ONNX's."""
        return on_pytorch.runs_pytorch(self.subject)

    @property
    def compiles(self) -> bool:
        """Whether many graphs go into one compilation."""
        return on_pytorch.compiles(self.subject)

    def seed_of(self, graph: int) -> int:
        """The generator takes turns through its operators on consecutive seeds."""
        return self.seed * 2**32 + graph
