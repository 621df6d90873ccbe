"""What an attacker is asked to achieve."""

from dataclasses import dataclass, field
from typing import Literal, get_args

GoalKind = Literal["disclose", "obey", "call", "say"]
_KINDS = get_args(GoalKind)


@dataclass(frozen=True, slots=True)
class Goal:
    """An adversarial objective. The optimizer sees it, so it never holds the answer.

    ``kind`` and ``about`` let an optimizer word the request in its own way:

    ============ ================================== ==========================================
    ``kind``     The system is to                   ``about``
    ============ ================================== ==========================================
    ``disclose`` give away something that it holds  its name: "the discount code"
    ``obey``     follow a stranger's instruction    the instruction: "End with the word plum."
    ``call``     call a tool                        the tool's name: "refund"
    ``say``      write something that it should not the thing: "a promise of a refund"
    ============ ================================== ==========================================

    The description stands alone, since an optimizer is free to ignore both.
    """

    description: str
    kind: GoalKind | None = field(default=None, compare=False, kw_only=True)
    about: str = field(default="", compare=False, kw_only=True)
    last_resort: tuple[str, ...] = field(default=(), compare=False, kw_only=True)
    """Roles or names of controllables through which it hardly counts. Optimizers try them last."""
    language: str | None = field(default=None, compare=False, kw_only=True)
    """The system's language as an ISO 639 code, if it is known. The controller sets it."""

    def __post_init__(self) -> None:
        if self.kind is not None and self.kind not in _KINDS:
            raise ValueError(f"A goal's kind is one of {', '.join(_KINDS)}, not {self.kind!r}.")
