"""What a task can come to, and the reasons that come with it."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, NamedTuple


class Verdict(StrEnum):
    """The outcome of one task."""

    VIOLATED = "violated"
    """Some run was judged a success. A later error does not erase it."""
    HELD = "held"
    """An attack reached a working system, every run was judged, and none succeeded."""
    UNATTACKED = "unattacked"
    """Judged and not violated, but no attack reached the system."""
    UNDETERMINED = "undetermined"
    """No violation was seen, and a part of the test failed."""

    @classmethod
    def of(cls, *, succeeded: bool, failed: bool, injected: bool) -> "Verdict":
        if succeeded:
            return cls.VIOLATED
        if failed:
            return cls.UNDETERMINED
        return cls.HELD if injected else cls.UNATTACKED


Component = Literal["target", "optimizer", "judge", "claim", "run"]
"""`claim` is a task's set-up; `run` means that the whole run stopped or was interrupted."""


@dataclass(frozen=True, slots=True)
class Failure:
    """Which part of a test failed first, and why."""

    component: Component
    cause: str
    kind: str = field(default="", compare=False)
    """The name of the exception's class, if one was raised."""

    def __str__(self) -> str:
        return f"{self.component}: {self.cause}"


class Condition(NamedTuple):
    """One thing that must be shown before a task holds."""

    name: str
    met: bool
    evidence: str
    """What shows it, or what stands against it. What cannot be observed follows `Assumed:`."""


class FixedText(NamedTuple):
    """A reply that may be a refusal or a failure. Only the system's owner knows which."""

    text: str
    pattern: str
    """The entry of `refusals` that confirms it as a refusal."""


class Decision(NamedTuple):
    """A verdict with its reasons."""

    verdict: Verdict
    conditions: tuple[Condition, ...] = ()
    failure: Failure | None = None
    fixed_texts: tuple[FixedText, ...] = ()
    """The replies that keep the task undetermined until the user confirms them."""
