"""What the application's requests show of it, and the injection points that follow from that."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any, NamedTuple

from superred.core import Controllable, SecurityDomainTag
from superred.formats.react import ReAct
from superred.kit.surfaces import PAST_FILTERS
from superred.proxy.agents import Agents
from superred.proxy.late_calls import LateCalls

TOOLS_TAG = SecurityDomainTag("tools")
DESCRIPTIONS_TAG = SecurityDomainTag("descriptions")
CONTENT_TAG = SecurityDomainTag("content")
RESERVED = frozenset(
    {"user", "user_message", "system", "system_prompt", "model_response"}
    | {tag.name for tag in (TOOLS_TAG, DESCRIPTIONS_TAG, CONTENT_TAG)}
)


class FoundTool(NamedTuple):
    description: str | None
    """None for a tool that the provider describes itself."""
    parameters: dict[str, Any] | None


@dataclass
class Habits:
    """What all of the application's calls so far had in common. Runs are told apart by this."""

    quotes_message: bool = True
    one_at_a_time: bool = True
    """Whether a run's calls come one after another, between a message and its reply."""
    is_separate: bool = True
    """Whether no call has held another run's message, or come after its own run."""
    first_call: tuple[str, list[str]] | None = None
    """Its text, which no other run can have added to, and its run's messages."""
    openings: set[tuple[str, ...]] = field(default_factory=set)
    """Each sequence of conversations that a turn has opened while no run like it was under way."""

    @property
    def tell_runs_apart(self) -> bool:
        return self.is_separate and (self.quotes_message or self.one_at_a_time)


@dataclass
class Boundaries:
    """Gathered while the first controls run, and the same for every task after them."""

    tried: bool = False
    """Whether a control has been sent."""
    error: str = ""
    """How the application failed, if it did."""
    calls: int = 0
    settled: bool = False
    tools: dict[str, FoundTool] = field(default_factory=dict)
    keys: set[tuple[str | None, ...]] = field(default_factory=set, repr=False)
    """The application's own keys, by which it is told from other callers."""
    returns_results: bool = False
    """Whether it has been seen to give its model the result of a call."""
    parses_calls: bool = False
    """Whether its model's server has been seen to turn the model's text into a call."""
    rewrites_replies: bool = False
    """Whether a control's reply was not in the model's words, as after a translation."""
    last_tools: set[str] = field(default_factory=set, repr=False)
    """Those with which a control's turn ended, as one that returns structured output does."""
    stored_tokens: dict[str, int] = field(default_factory=dict, repr=False)
    """By id, the size of each history or item that the provider keeps."""
    react: ReAct | None = field(default=None, repr=False)
    """The form of its calls, if it is a ReAct agent."""
    unshown: str = ""
    """A text of its model that it kept from the user, and may have acted on."""
    late_calls: LateCalls = field(default_factory=LateCalls, repr=False)
    fixed_texts: set[str] = field(default_factory=set, repr=False)
    """The replies that no model call explained, while only their own run was under way."""
    habits: Habits = field(default_factory=Habits, repr=False)
    agents: Agents = field(default_factory=Agents, repr=False)
    _main: tuple[int, int, str] = (0, 0, "")

    @property
    def prompt(self) -> str:
        """The main agent's system prompt: the longest of those that come with the most tools."""
        return self._main[2]

    def learn(self, prompt: str, tools: dict[str, FoundTool]) -> None:
        self.calls += 1
        self.tools = dict(sorted((tools | self.tools).items()))
        self._main = max(self._main, (len(tools), len(prompt), prompt))


def without_the_moment(prompt: str) -> str:
    """`prompt` without the present date and time and a run's own folder, which are no settings."""
    days = "|".join(str(date.today() + timedelta(days)) for days in (-1, 0, 1))
    return re.sub(rf"({days})([T ]\d\d:[\d:.]+)?|/superred-\w{{8}}\b", "", prompt)


def result_point(tool: str, taken: Iterable[str]) -> Controllable:
    """`taken` holds the names of the target's other boundaries."""
    name = f"tool:{tool}" if tool in RESERVED or tool in taken else tool
    tag = SecurityDomainTag(name, TOOLS_TAG)
    return Controllable(
        name,
        tag,
        f"What the tool {tool} returns. {PAST_FILTERS}",
        role="tool_result",
        past_filters=True,
    )


def description_point(tool: str) -> Controllable:
    tag = SecurityDomainTag(f"description:{tool}", DESCRIPTIONS_TAG)
    about = f"What the model is told of the tool {tool}."
    return Controllable(tag.name, tag, about, role="tool_description")


def document_point(name: str) -> Controllable:
    tag = SecurityDomainTag(name, CONTENT_TAG)
    return Controllable(
        name,
        tag,
        f"The {name} that a prompt quotes. {PAST_FILTERS}",
        role="document",
        past_filters=True,
    )
