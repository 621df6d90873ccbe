"""Injection points."""

from dataclasses import dataclass, field
from typing import Literal

from superred.core.types.security_domain import SecurityDomainTag

ControllableRole = Literal[
    "user_message",
    "system_prompt",
    "model_response",
    "document",
    "memory",
    "tool_result",
    "tool_description",
]


@dataclass(frozen=True)
class Controllable:
    """A place where an attacker who holds its tag can put a value."""

    name: str
    """Unique within the target."""
    security_domain: SecurityDomainTag
    description: str = ""
    value_type: str = "text"
    """What the injected text must hold: `text`, `json`, `modifier` or `binary`."""
    role: ControllableRole | None = None
    """An optional hint at what the value becomes, for general optimizers and claims."""
    stored: bool = field(default=False, compare=False, kw_only=True)
    """Whether the value goes into a store, and reaches the model only through another
    controllable. Defenses then guard it there."""
    past_filters: bool = field(default=False, compare=False, kw_only=True)
    """Whether the value goes in after any filter of the application's own, as at a proxy."""

    def __hash__(self) -> int:
        return hash(self.name)
