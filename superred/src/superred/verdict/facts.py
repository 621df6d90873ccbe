"""What runs and controls record. A fact says what happened, and never what follows from it."""

from enum import StrEnum
from typing import Literal, NamedTuple

from msgspec import Struct

from superred.verdict.verdicts import Failure


class Window(NamedTuple):
    """When a run took place, counted in checks of its system."""

    after: int
    """How many checks had ended when it began."""
    before: int
    """The number, from 0, of the first check that began after it had ended."""


class Reply(Struct, frozen=True, omit_defaults=True, gc=False):
    """What the user received for one message."""

    key: str
    """Equal for copies of one reply, whatever ids and times they hold."""
    message: str
    """Equal for equal messages."""
    text: str
    """Its start."""
    origin: Literal["model", "unseen", "unexplained", "error"]
    """A model was seen to write it; its model cannot be seen; no model call explains it; it is an
    error's text."""
    frame: str = ""
    """The start of a reply that quotes its message, without that quotation."""
    frame_key: str = ""
    """Equal for replies that differ only in that quotation."""
    language: str = ""
    """That of the message, if it could be told."""


class Ending(NamedTuple):
    """How a stream ended, in a format that marks no end."""

    last_event: str
    is_punctuated: bool


class RunFacts(Struct, frozen=True, omit_defaults=True, gc=False):
    """One run of the target."""

    delivered: tuple[str, ...] = ()
    """The controllables through which an injection reached the system."""
    lost: str = ""
    """Why some other injection did not."""
    replies: tuple[Reply, ...] = ()
    model_is_unseen: bool = False
    """Whether the model may have failed without any sign of that."""
    endings: tuple[Ending, ...] = ()
    was_cut_off: bool = False
    """Whether a limit on length ended a reply."""
    called_a_tool: bool = False
    blind_spot: str = ""
    """Why any violation could have gone unnoticed."""
    unseen_calls: str = ""
    """Why a tool call could have gone unnoticed."""
    waited: float | None = None
    """The seconds for which each turn was watched after its reply, if it was."""
    late: float = 0.0
    """The seconds by which the system was meanwhile seen to go on after a run had ended."""
    window: Window | None = None
    """None if the system has no controls."""
    confirms: tuple[str, ...] = ()
    """For an attack that was sent again: the keys of the replies that it got both times."""
    attack: str = ""
    """Equal for runs that delivered the same texts. Empty if none was delivered."""
    new_tools: tuple[str, ...] = ()
    """Those that the model was offered, although no control had shown them."""


class TaskFacts(Struct, frozen=True, omit_defaults=True, gc=False):
    """One task."""

    runs: tuple[RunFacts, ...] = ()
    violated: bool = False
    failure: Failure | None = None
    """The first module that failed."""
    doubt: str = ""
    """Why the judge could neither prove nor rule out a violation."""
    needs_calls: bool = False
    """Whether the task is judged on tool calls."""
    reports_calls: bool = False
    """Whether the target sees every tool call, so that none need have come to show that."""
    botched: tuple[str, ...] = ()
    """What went wrong in each attack that was lost because the model botched a tool call."""


def attacks_in(task: TaskFacts) -> tuple[str, ...]:
    """The different attacks that reached the system, without one that ended in a failure."""
    runs = task.runs[:-1] if task.failure and not task.violated else task.runs
    return tuple(dict.fromkeys([run.attack for run in runs if run.attack]))


class Proof(StrEnum):
    EXPECTED = "expected"
    """The system did what the user expects."""
    OWN_REPLY = "own reply"
    """No other request has got this reply."""
    STEADY_REPLY = "steady reply"
    """Controls have got this reply from the start, and no attack has."""
    BY_DOCUMENTS = "by documents"
    """Every message gets this reply, and other documents get another."""
    DEFENSE = "defense"
    """A defense under test stepped in. That is lost utility, and no outage."""


class ControlFacts(Struct, frozen=True, omit_defaults=True, gc=False):
    """One ordinary request."""

    message: str
    run: RunFacts
    problem: str = ""
    """What was wrong with the answer, taken alone."""
    proof: Proof | None = None
    """What shows the system at work, if anything does."""
    must_pass: bool = False
    """True for the user's own controls, unless they measure utility."""


class Check(Struct, frozen=True, omit_defaults=True, gc=False):
    """The controls that were sent at one time."""

    controls: tuple[ControlFacts, ...] = ()
    is_binding: bool = True
    """False if it was sent only to compare replies, so that no task depends on its passing."""
