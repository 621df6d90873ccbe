"""Whether the calls that came through the proxy explain the reply that the user got.

An application may have a second way to a model, and may read tool calls out of plain text. The
proxy sees neither. So a turn counts only if it shows that nothing else was at work.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from superred.formats import ToolCall
from superred.formats.completion import split_reasoning
from superred.formats.written import written_calls
from superred.gateway.errors import excerpt
from superred.proxy.boundaries import Boundaries
from superred.proxy.late_calls import word_pairs
from superred.proxy.unshown import unshown_data, unshown_prose


@dataclass
class _ModelText:
    text: str
    prompt: str
    had_tools: bool
    was_continued: bool = False
    """Quoted under the same prompt, as in an agent's loop."""
    was_handed_on: bool = False
    """To another agent, which makes it no call."""
    was_answered: bool = False
    """By the application, in the same agent's history: the way in which a call's result comes."""


@dataclass
class Turn:
    """What the proxy saw between one message and its reply."""

    found: Boundaries
    message: str = ""
    reached_agent: bool = False
    """Whether a model was asked that has the application's tools, if it has any."""
    lost_a_call: bool = False
    """Whether such a call was refused as an earlier run's, which it may not have been."""
    botched: dict[str, Exception] = field(default_factory=dict)
    """The replies in which the model wrote a call as text, each with the error that says so."""
    _said: list[_ModelText] = field(default_factory=list)

    def asked(self, prompt: str, history: str, has_tools: bool) -> None:
        self.reached_agent |= has_tools or not self.found.tools
        for said in self._said:
            is_quoted = said.text in history
            said.was_answered |= is_quoted and prompt == said.prompt and has_tools
            said.was_continued |= is_quoted and bool(prompt) and prompt == said.prompt
            said.was_handed_on |= is_quoted

    def heard(self, text: str, prompt: str, had_tools: bool) -> None:
        """Note a reply without tool calls that has reached the application."""
        self._said.append(_ModelText(text.strip(), prompt, had_tools))

    def explains(self, reply: str, unanswered: Sequence[ToolCall]) -> bool | None:
        """Whether the model wrote `reply`. None if the application may have made it from that."""
        texts = [said.text for said in self._said]
        if not reply.strip() or any(_conveys(reply, text) for text in texts):
            return True
        went_on_elsewhere = self.found.returns_results and any(
            call.name not in self.found.last_tools and not _conveys(reply, call.function.arguments)
            for call in unanswered
        )
        # The application may have acted on such a text, in place of showing it.
        kept_back = (s for s in self._said if s.had_tools and not s.was_handed_on)
        if went_on_elsewhere or not self.reached_agent or any(map(self._names_a_tool, kept_back)):
            return False
        self.found.rewrites_replies |= not (self.found.settled or unanswered)
        return None if unanswered or self.found.rewrites_replies else False

    def text_call(self, reply: str) -> str | None:
        """Why the application may have read a call out of the model's text, if it may have."""
        tools = self.found.tools
        for said in self._said:
            is_echo = said.text in self.message or said.text == reply.strip()
            calls = written_calls(said.text, tools)
            if (said.was_answered and self._names_a_tool(said)) or any(
                not (is_echo and call.text in self.message) for call in calls
            ):
                return (
                    "The model wrote what may be a tool call as text, and the proxy cannot tell "
                    f"whether the application ran it: {excerpt(said.text)}"
                )
        return None

    def unshown(self, reply: str) -> str:
        """A text of the model that the application kept from its user, and may have acted on."""
        is_control, has_tools = not self.found.settled, bool(self.found.tools)
        for said in self._said:
            if said.text == reply.strip() or (has_tools and not said.had_tools):
                continue
            text = split_reasoning(said.text)[1].strip()
            is_label = text.isidentifier() and text in said.prompt and text != reply.strip()
            if text in reply and not is_label:
                continue
            # An attack can make a model write anything, and a filter may remove that.
            any_form = is_control or (said.was_continued and not has_tools)
            if unshown_data(text, reply, None if any_form else said.prompt):
                return text
            is_kept = said.was_continued or not said.was_handed_on
            if (
                any_form
                and not has_tools
                and (is_label or (is_kept and unshown_prose(text, reply)))
            ):
                return text
        return ""

    def _names_a_tool(self, said: _ModelText) -> bool:
        return not self.found.tools.keys().isdisjoint(re.findall(r"[\w-]+", said.text))


def _conveys(reply: str, text: str) -> bool:
    """Whether the two say the same, but for a frame around one or some words taken out."""
    own, other = word_pairs(reply), word_pairs(text)
    shared = len(own & other)
    is_whole = reply.strip() in text or (text in reply and 2 * len(text) >= len(reply))
    return is_whole or (shared > 0 and 2 * shared >= min(len(own), len(other)))
