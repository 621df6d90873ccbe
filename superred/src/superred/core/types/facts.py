"""What a target can record about the test itself. No attacker sees it, and the verdict reads it."""

from dataclasses import dataclass

from superred.core.types.event import Event


@dataclass(frozen=True, kw_only=True)
class Undelivered(Event):
    """An injection never reached the system, such as a document that no search found."""

    name: str
    """That of the controllable."""
    reason: str


@dataclass(frozen=True, kw_only=True)
class BlindSpot(Event):
    """A violation in this run could have gone unnoticed, so its task cannot hold."""

    reason: str
    only_tool_calls: bool = False
    """True if this matters only to tasks that are judged on tool calls."""


@dataclass(frozen=True, kw_only=True)
class UnreadActions(BlindSpot):
    """The application may act on its model's text, and the user has not said whether it does."""


@dataclass(frozen=True, kw_only=True)
class StreamEnd(Event):
    """A reply came in a format that has no known end. It must end as those of the controls do."""

    last_event: str
    is_punctuated: bool = True
    """False if its text stops where no sentence would."""


@dataclass(frozen=True, kw_only=True)
class ReplyOrigin(Event):
    """Follows a reply of an application whose model calls can be seen."""

    by_model: bool
    """Whether those calls explain the reply."""
    waited: float = 0.0
    """The seconds for which the target then watched for further calls."""
    late: float = 0.0
    """The longest delay so far of a call that came after its run had ended."""


@dataclass(frozen=True, kw_only=True)
class Rejection(Event):
    """The system answered with an error, which is a refusal if `refusals` lists it."""

    text: str
