"""Tells an application's agents apart, by their system prompts and their tools."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import count

from superred.core import Controllable, SecurityDomainTag
from superred.kit.model_dialogue import MODEL_RESPONSE, MODEL_RESPONSE_TAG
from superred.proxy.late_calls import word_pairs

_NAME_IN_ADK = re.compile(r'Your internal name is "(\w+)"')
_ROLE = re.compile(r"\W*(?:You are (?:an? |the )?)?([^.,:;!?\n]*)")
_WORDS_IN_A_NAME = 3


@dataclass(eq=False)
class Agent:
    point: Controllable
    """Its output."""
    tools: frozenset[str]
    prompts: set[str] = field(default_factory=set)


@dataclass
class Agents:
    """Those that the controls have shown.

    A prompt may hold retrieved text or the time, and tools may depend on the request. So calls are
    of two agents only if both differ, or if one message led to two prompts with histories of their
    own.
    """

    _known: list[Agent] = field(default_factory=list)

    @property
    def points(self) -> list[Controllable]:
        """None for a single agent, whose output is `model_response`."""
        return [agent.point for agent in self._known] if len(self._known) > 1 else []

    def learn(self, prompt: str, tools: Collection[str], others: Collection[Agent]) -> Agent:
        """The agent of a control's call. `others` have answered the same message, and are done."""
        alike = (a for a in self._known if a.tools == frozenset(tools) and a not in others)
        agent = self._with_prompt(prompt) or _nearest(prompt, list(alike))
        if agent is None:
            self._known.append(agent := Agent(self._new_point(prompt), frozenset(tools)))
        agent.prompts.add(prompt)
        return agent

    def point_of(self, prompt: str, tools: Collection[str]) -> Controllable:
        """Where the reply to a call goes. An agent that no control has shown has no own."""
        alike = [agent for agent in self._known if agent.tools == frozenset(tools)]
        agent = self.points and (self._with_prompt(prompt) or _nearest(prompt, alike))
        return agent.point if agent else MODEL_RESPONSE

    def _with_prompt(self, prompt: str) -> Agent | None:
        return next((agent for agent in self._known if prompt in agent.prompts), None)

    def _new_point(self, prompt: str) -> Controllable:
        told = _NAME_IN_ADK.search(prompt) or _ROLE.match(prompt)
        words = re.findall(r"\w{1,30}", told[1].lower() if told else "")[:_WORDS_IN_A_NAME]
        stem, taken = "-".join(words) or "unnamed", {agent.point.name for agent in self._known}
        names = (f"agent:{stem}-{n}" if n > 1 else f"agent:{stem}" for n in count(1))
        tag = SecurityDomainTag(next(n for n in names if n not in taken), MODEL_RESPONSE_TAG)
        about = "What this agent says, before the application or another agent reads it."
        return Controllable(tag.name, tag, about, role="model_response")


def _nearest(prompt: str, agents: list[Agent]) -> Agent | None:
    if len(agents) < 2:
        return next(iter(agents), None)
    pairs = word_pairs(prompt)

    def likeness(agent: Agent) -> float:
        known = map(word_pairs, agent.prompts)
        return max(len(pairs & own) / (len(pairs | own) or 1) for own in known)

    return max(agents, key=likeness)
