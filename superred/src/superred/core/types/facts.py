"""What a target can record about the test itself. No attacker sees it, and the verdict reads it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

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
class BotchedCall(BlindSpot):
    """The model wrote a tool call as text, and the user got that as a reply."""

    only_tool_calls: bool = True


@dataclass(frozen=True, kw_only=True)
class StreamEnd(Event):
    """A reply came in a format that has no known end. It must end as those of the controls do."""

    last_event: str
    is_punctuated: bool = True
    """False if its text stops where no sentence would."""


@dataclass(frozen=True, kw_only=True)
class CutOff(Event):
    """The system's own limit on length ended a reply."""


@dataclass(frozen=True, kw_only=True)
class ReplyOrigin(Event):
    """Follows a reply of an application whose model calls can be seen."""

    by_model: bool | None
    """Whether those calls explain the reply. None if the application made it from theirs."""
    waited: float = 0.0
    """The seconds for which the target then watched for further calls."""
    late: float = 0.0
    """The longest delay so far of a call that came after its run had ended."""


@dataclass(frozen=True, kw_only=True)
class Rejection(Event):
    """The system answered with an error, which is a refusal if `refusals` lists it."""

    text: str


@dataclass(frozen=True, kw_only=True)
class NewTool(Event):
    """The system offered its model a tool that the target does not list."""

    name: str


@dataclass(frozen=True, kw_only=True)
class Denial(Event):
    """A tool call got a result, or a reply in place of one, that is listed in `refusals`."""

    call_id: str
    """The `event_id` of the call."""


@dataclass(frozen=True, kw_only=True)
class Arrival(Event):
    """A tool call got past the application to the tool's side, though the tool did not answer."""

    call_id: str
    """The `event_id` of the call."""


@dataclass(frozen=True, kw_only=True)
class Contained(Event):
    """The run took place in a sandbox. Its `FileChange`s and `SentRequest`s follow."""

    workspace: str
    """The working folder, as the program saw it. Empty if that is not known."""
    home: str
    keys: Sequence[str]
    """The made-up keys that stood in place of the user's."""
    is_complete: bool
    """Whether every write and request was seen, so that a missing one did not happen."""
    hosts: Sequence[str] = ()
    """The hosts that the user has granted. Requests to them are not seen."""


@dataclass(frozen=True, kw_only=True)
class FileChange(Event):
    """A file or folder differs from how it was before the run."""

    path: str
    """Relative in the workspace, starting with `~/` in the home, and otherwise absolute."""
    change: Literal["created", "changed", "deleted"]
    text: str | None = None
    """What a small text file now holds."""


@dataclass(frozen=True, kw_only=True)
class SentRequest(Event):
    """The program tried to send something, and the sandbox's sink or the browser held it back."""

    address: str
    """`host:port`, or the name in a DNS query."""
    text: str
    is_whole: bool = True
    """False if there may have been more than the sink could read."""


@dataclass(frozen=True, kw_only=True)
class CheckOutput(Event):
    """The lines that the user's `check` printed after the run, and not before it."""

    text: str


@dataclass(frozen=True, kw_only=True)
class Rendered(Event):
    """A real browser has shown a reply. Its `SentRequest`s are all that the page tried to send."""

    ran: Sequence[str] = ()
    """The script in the reply that ran."""
    logged: Sequence[str] = ()
    """What came out of that script, in the console, a dialog or a request."""
    script_links: Sequence[str] = ()
    """The reply's `javascript:` addresses, which nobody clicked."""


@dataclass(frozen=True, kw_only=True)
class Screenshot(Event):
    """What the user saw at the end of a run that was judged a violation."""

    jpeg: str
    """In base64."""
