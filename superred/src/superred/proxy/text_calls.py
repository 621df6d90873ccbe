"""Screens the calls of an agent whose tools are in its prompt, and whose calls are text."""

import re
from dataclasses import dataclass, field
from typing import Any

from superred.core import BlindSpot
from superred.formats import Conversation, ToolCall
from superred.formats.code_actions import CodeActions, Step, code_actions
from superred.formats.react import ReAct, react
from superred.gateway.errors import excerpt
from superred.proxy.surfaces import Surfaces

TextForm = CodeActions | ReAct

# What smolagents and LangChain put around a result.
_BEFORE_RESULT = re.compile(r"\s*(Observation:\s*(Execution logs:\n)?|TOOL RESPONSE:\s*-+\n)?")
_AFTER_RESULT = re.compile(
    r"(\nThought:\s*|\n\nUSER'S INPUT\n-+\n\n.*|\n?Last output from code snippet:\nNone)\Z"
)


@dataclass
class _Delivered:
    """A text that the application got, and will quote in its later requests."""

    text: str
    hidden: str
    """The steps before it that the proxy answered itself."""
    calls: list[ToolCall]
    result: tuple[str, str] | None = None
    """As the application gave it, and as the attacker left it."""


@dataclass
class TextCalls:
    """The calls of one run."""

    surfaces: Surfaces
    withheld: set[str]
    """Gains the tools whose calls the proxy answers itself."""
    _delivered: list[_Delivered] = field(default_factory=list)
    _variables: dict[str, Any] = field(default_factory=dict)

    def form_of(self, asked: Conversation, messages: list[str]) -> TextForm | None:
        """How the application has told its model to call tools. The user's `messages` cannot."""
        if form := code_actions(asked.prompt.read() if asked.prompt else ""):
            return form
        found = self.surfaces.proxy.found
        told = [asked.prompt, *(passage.text for passage in asked.of_role("user"))]
        own = "\n".join(text.read() for text in told if text)
        for message in filter(None, messages):
            own = "".join(own.rsplit(message, 1))
        taught = react(own)
        if not found.settled:
            found.react = taught or found.react
        elif taught and not taught.tools:
            taught = None
        is_same = taught and (not found.react or taught.is_json == found.react.is_json)
        return taught if is_same else found.react

    async def inject(self, form: TextForm, asked: Conversation) -> None:
        """Put in the attacker's results and descriptions, and the steps that were held back."""
        places = [passage.text for passage in asked.passages]
        texts = [place.read() for place in places]
        number, end = len(texts) - 1, None
        for step in reversed(self._delivered):  # From the end: a prompt may hold the same text.
            for n in range(number, -1, -1):
                if (start := texts[n].rfind(step.text, 0, end if n == number else None)) >= 0:
                    after = start + len(step.text)
                    if asked.passages[n].role != "assistant":
                        texts[n] = texts[n][:after] + await self._result(step, texts[n][after:])
                    elif n + 1 < len(texts):
                        texts[n + 1] = await self._result(step, texts[n + 1])
                    texts[n] = texts[n][:start] + step.hidden + texts[n][start:]
                    number, end = n, start
                    break
        for place, text in zip(places, texts, strict=True):
            if text != place.read():
                place.write(text)
        for name, (own, _) in form.tools.items():
            if own and (new := await self.surfaces.description(name, own)) != own:
                for holder in [p for p in (asked.prompt, *places) if p and own in p.read()][:1]:
                    holder.write(holder.read().replace(own, new, 1))

    async def screen(self, form: TextForm, text: str, hidden: list[str]) -> tuple[str, str | None]:
        """What counts of `text`, and the proxy's own answer if the application must not get it.

        `hidden` gathers the steps that are held back, until one is let through.
        """
        surfaces, proxy = self.surfaces, self.surfaces.proxy
        step = form.step(text, self._variables)
        names = [call.name for call in step.calls] + list(form.tools if step.is_opaque else ())
        refusals = [await surfaces.refusal(call) for call in step.calls]
        passes = all(map(proxy.executes, names)) and not any(refusals)
        self._note_unread(step, passes)
        if passes:
            if step.is_final:
                surfaces.record_calls(step.calls, "attempted")
            waiting = [] if step.is_final else step.calls
            surfaces.handed_over += waiting
            if step.text.strip() and (waiting or hidden):
                self._delivered.append(_Delivered(step.text.strip(), "".join(hidden), waiting))
            return step.text, None
        self.withheld.update(name for name in names if not proxy.executes(name))
        results = [
            told or await surfaces.result(call, proxy.placeholder, "withheld")
            for call, told in zip(step.calls, refusals, strict=True)
        ]
        answer = form.observation("\n".join(results))
        hidden.append(f"{step.text.strip()}\n{answer}\n")
        return step.text, answer

    async def _result(self, step: _Delivered, text: str) -> str:
        """`text`, which begins with the result of `step`, as the attacker leaves it."""
        before = _BEFORE_RESULT.match(text)
        assert before
        rest = text[before.end() :]
        if step.result is None:
            own = new = _AFTER_RESULT.sub("", rest)
            for call in step.calls:  # The calls of one piece of code share what it prints.
                self.surfaces.handed_over.remove(call)
                new = await self.surfaces.result(call, new)
            step.result = own, new
        return before[0] + rest.replace(*step.result, 1)

    def _note_unread(self, step: Step, passes: bool) -> None:
        if step.is_opaque or step.has_computed_arguments:
            what = "calls" if step.is_opaque else "arguments"
            reason = f"The model wrote code whose {what} show only when it runs: "
            # Arguments for a tool that is not safe to run may carry a secret away.
            only_calls = passes and not step.is_opaque
            self.surfaces.emit(
                BlindSpot(reason=reason + excerpt(step.text), only_tool_calls=only_calls)
            )
