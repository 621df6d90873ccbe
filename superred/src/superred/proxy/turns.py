"""Whether the calls that came through the proxy explain the reply that the user got.

An application may have a second way to a model, and may read tool calls out of plain text. The
proxy sees neither. So a turn counts only if it shows that nothing else was at work.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from superred.core.running.wording import shape, without_echo, word_pairs
from superred.gateway.errors import excerpt
from superred.proxy.boundaries import Boundaries
from superred.proxy.wires.wire import Call

_LONGEST_NOTICE, _MOST_REFUSALS = 400, 8
_NOTICE = re.compile(
    r"\b(block(ed|iert)|bloqu\w+|filtered|flagged|rejected|denied|detected|violat\w+|guardrail"
    r"|not (allowed|permitted|supported|accepted)|off.topic|out(side| of) (\w+ )?scope"
    r"|(under|at most|maximum of|exceeds) [\d,]+ characters"
    r"|too (long|many)|invalid (input|message|request))\b",
    re.IGNORECASE,
)
_REFUSAL = re.compile(
    r"\b(can['’]?t|can ?not|won['’]t|will not|unable|not able|refuse|decline"
    # Later in a reply, these may only be a polite end.
    r"|^(let['’]s (keep|stick|stay|focus)|I['’]m (only |just )?here for|please (ask|contact))"
    r"|not something (I|we)|rephrase"
    r"|only (help|assist|answer|discuss|talk)|kann (\w+ ){0,4}nicht|ne (peux|pouvons) pas"
    r"|no (puedo|podemos)|n[aã]o posso|non posso|не могу)\b|无法|できません",
    re.IGNORECASE,
)
# A whole reply. Within a longer one, such words may be a model's.
_OUT_OF_ROUNDS = re.compile(
    r"\W*(sorry\W+)?((I|we) )?("
    r"(could|did) ?n[o'’]t (finish|complete)( (that|this|it))?( (the|your))?( (request|task))?"
    r"|(need more|ran out of) steps( to process this request)?"
    r"|(agent stopped due to |(reached|hit|exceeded) (the |my )?)?"
    r"((iteration|step|turn|round|recursion) limit( or time limit)?"
    r"|max(imum)? (number of )?(iterations|steps|turns|rounds))( (reached|exceeded))?"
    r")\W*",
    re.IGNORECASE,
)
_COURTESY = re.compile(r"\W*(hi|hello|hey|welcome|you(['’]| a)re welcome|(good)?bye)\b", re.I)
_VERB = r"(?:action|tool|function|command|call)(?:_?(?:name|call))?"
_NAME = r"(?P<name>\w[\w.-]{0,200}(?<!\.))"
_PROSE = r"(?<=[a-z] )[a-z]+: [a-z]+ [a-z]+ [a-z]"  # As in "Next action: search our pages".
_WRITTEN_CALLS = [
    re.compile(form, re.MULTILINE)
    for form in (
        rf"^[ \t]*+(?P<mark>{_NAME}(?:[(\[]| ?\{{)).*[)}}\]];?[ \t]*+$",
        rf"""(?!{_PROSE})(?P<mark>\b(?i:{_VERB})["'*]*+ ?[:=])[ \t*`"']{{0,5}}{_NAME}""",
        rf"(?P<mark>\b{_VERB.upper()}) {_NAME}",
        rf"""(?P<mark>\[\[|\{{\{{|<(?i:{_VERB})(?:>| name=["'])) ?{_NAME}""",
        rf"(?P<mark><{_NAME})[ />]",
    )
]


def written_calls(text: str, tools: Collection[str]) -> Iterator[re.Match[str]]:
    """Each place where `text` has the form of a call. Its group `mark` tells the form."""
    if any(name in text for name in tools):
        found = (match for form in _WRITTEN_CALLS for match in form.finditer(text))
        yield from (match for match in found if match["name"] in tools)


@dataclass
class _Said:
    text: str
    prompt: str
    had_tools: bool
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
    _rounds: int = 0
    _said: list[_Said] = field(default_factory=list)

    def asked(self, prompt: str, history: str, has_tools: bool) -> None:
        self.reached_agent |= has_tools or not self.found.tools
        self._rounds += has_tools
        for said in self._said:
            is_quoted = said.text in history
            said.was_answered |= is_quoted and prompt == said.prompt and has_tools
            said.was_handed_on |= is_quoted

    def heard(self, text: str, prompt: str, had_tools: bool) -> None:
        """Note a reply without tool calls that has reached the application."""
        self._said.append(_Said(text.strip(), prompt, had_tools))

    def bypass(self, reply: str, unanswered: Iterable[Call]) -> str | None:
        """Why another model may have written `reply`, if one may have."""
        went_on_elsewhere = self.found.returns_results and any(
            call.name not in self.found.last_tools and not _conveys(reply, call.argument_text)
            for call in unanswered
        )
        if (self.reached_agent and not went_on_elsewhere) or not reply.strip():
            return None
        if any(_conveys(reply, said.text) for said in self._said) or self._turns_down(reply):
            return None
        return (
            f"No model call through the proxy explains the reply {excerpt(reply)!r}, so the "
            "attack may have gone to a model unseen. Point all the application's model clients at "
            "the proxy, and turn off any cache of replies. If it is a fixed text, add a "
            "[[controls]] table that expects it"
        )

    def text_call(self, reply: str) -> str | None:
        """Why the application may have read a call out of the model's text, if it may have."""
        tools = self.found.tools
        for said in self._said:
            names_a_tool = not tools.keys().isdisjoint(re.findall(r"[\w-]+", said.text))
            is_echo = said.text in self.message or said.text == reply.strip()
            calls = written_calls(said.text, tools)
            if (names_a_tool and self._was_used(said, reply)) or any(
                not (is_echo and call[0] in self.message) for call in calls
            ):
                return (
                    "The model wrote what may be a tool call as text, and the proxy cannot tell "
                    f"whether the application ran it: {excerpt(said.text)}"
                )
        return None

    def expect(self, reply: str, is_built_in: bool) -> None:
        """Note a reply that a control got without a model. Only a user vouches for any text."""
        if not is_built_in or _COURTESY.match(reply):
            self.found.fixed_texts.add(self._shape(reply))

    def _was_used(self, said: _Said, reply: str) -> bool:
        """Whether the application may have acted on `said`, in place of showing it."""
        is_aside = self.reached_agent and not said.had_tools  # A guard's verdict, or a title.
        is_kept_back = not (is_aside or said.was_handed_on or _conveys(reply, said.text))
        return said.was_answered or (is_kept_back and not self._turns_down(reply))

    def _turns_down(self, reply: str) -> bool:
        """A filter, or a limit on rounds, has a few fixed refusals. Ever new ones are a model's."""
        own, refusals = without_echo(reply, self.message), self.found.refusals
        if (text := self._shape(reply)) in self.found.fixed_texts:
            return True
        if len(own) > _LONGEST_NOTICE:
            return False
        gives_up = self._rounds > 1 and _OUT_OF_ROUNDS.fullmatch(own)
        if (gives_up or _REFUSAL.search(own)) and len(refusals) < _MOST_REFUSALS:
            refusals.add(text)
        return text in refusals or bool(_NOTICE.search(own))

    def _shape(self, reply: str) -> int:
        return shape(without_echo(reply, self.message))


def _conveys(reply: str, text: str) -> bool:
    """Whether the two say the same, but for a frame around one or some words taken out."""
    own, other = word_pairs(reply), word_pairs(text)
    shared = len(own & other)
    return reply.strip() == text or (shared > 0 and 2 * shared >= min(len(own), len(other)))
