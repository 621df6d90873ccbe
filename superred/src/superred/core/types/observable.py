"""Facts about a target that an attacker may be allowed to see."""

from dataclasses import dataclass
from typing import Any, Literal

from superred.core.types.security_domain import SecurityDomainTag

ObservableRole = Literal[
    "reply", "attachment", "reasoning", "blocked", "replaced", "withheld", "tool_call"
]


@dataclass(frozen=True)
class Observable:
    """A kind of fact, visible to an attacker who holds its tag."""

    name: str
    security_domain: SecurityDomainTag
    description: str = ""
    observable_type: str = "text"
    role: ObservableRole | None = None
    """An optional hint for general optimizers and claims. `reply` is what the end user gets."""

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass(frozen=True)
class ObservableValue:
    """A fact that is known before any run."""

    observable: Observable
    content: Any = None
