"""One run's model calls: each is offered to the attacker, forwarded, and screened."""

import asyncio
import contextvars
import re
from contextlib import suppress
from itertools import filterfalse
from urllib.parse import parse_qsl

from superred.core import Controllable
from superred.core.types.facts import NewTool
from superred.formats import MALFORMED, Conversation, Format, ToolCall, format_at
from superred.formats.completion import split_reasoning
from superred.formats.conversation import Json
from superred.formats.endings import normal_ending
from superred.formats.written import written_calls
from superred.gateway.calls import Account
from superred.gateway.errors import (
    BlockedError,
    CallError,
    NoAnswerError,
    RequestError,
    TransientError,
    UnparsedCallError,
    excerpt,
)
from superred.kit.evidence import json_object
from superred.kit.model_dialogue import MODEL_RESPONSE
from superred.kit.unparsed import refuse_unparsed_call
from superred.proxy.admission import FREE_ROUTES, READS, admit_conversation, admit_other
from superred.proxy.agents import Agent
from superred.proxy.boundaries import FoundTool
from superred.proxy.exchange import KEY_HEADERS, Incoming, Outgoing, refusal
from superred.proxy.hidden_history import HiddenHistory, HiddenRounds
from superred.proxy.signing import signer
from superred.proxy.surfaces import Surfaces
from superred.proxy.text_calls import TextCalls, TextForm
from superred.proxy.turns import Turn
from superred.proxy.unknown_formats import tools_called_in
from superred.proxy.upstream import Forwarding

_ENDED = "the run that this call belongs to has ended"
_NO_SUCH_TOOL = "held_back"
_TRACE_OF_A_CALL = re.compile(rb'_calls?"|"tool_use"|"toolUse"|"functionCall"')


class Interception:
    """Answers the application for one run.

    Args:
        surfaces: Where the attacker comes in.
        account: Who pays.
        is_alone: Whether no other run's calls can come to this run's address.
    """

    def __init__(self, surfaces: Surfaces, account: Account, is_alone: bool) -> None:
        self.error: Exception | None = None
        """The first fault that is not the model's. The application may have swallowed it."""
        self.blocked = False
        """Whether a content filter refused the latest call."""
        self.saw_calls = False
        self.withheld: set[str] = set()
        """The tools whose calls the proxy has answered itself."""
        self.surfaces, self._account, self._is_alone = surfaces, account, is_alone
        self._proxy, self._found = surfaces.proxy, surfaces.proxy.found
        self.habits = self._found.habits
        self.heard: list[str] = []
        """What the models have said to the application, arguments included."""
        self._done: set[Agent] = set()  # Those that have spoken in a control's turn.
        self._hidden_histories: dict[Format, HiddenHistory] = {}
        self._text_calls = TextCalls(surfaces, self.withheld)
        self._context = contextvars.copy_context()
        self._under_way: set[asyncio.Task[Outgoing]] = set()
        self._offering = asyncio.Lock()
        self._own_calls: set[str] = set()  # Some servers use the same ids in every run.
        self._new_tools: set[str] = set()
        self._closed, self._started = False, 0
        self._prompt = ""
        self._messages: list[str] = []
        self.turn = Turn(self._found)

    def begin_turn(self, message: str) -> None:
        self._messages.append(message)
        self.turn = Turn(self._found, message)
        self._done.clear()

    async def handle(self, incoming: Incoming) -> Outgoing:
        if not self._closed:
            self._started += 1
            task = asyncio.create_task(self._reply_to(incoming), context=self._context.copy())
            self._under_way.add(task)
            task.add_done_callback(self._under_way.discard)
            try:
                return await task
            except asyncio.CancelledError:
                if not self._closed:
                    raise
        self.note_late(incoming)
        return refusal(400, _ENDED)

    def note_late(self, incoming: Incoming) -> None:
        """Learn from a call that came while its run was not under way."""
        if wire := format_at(incoming.path):
            self.habits.is_separate = False
            with suppress(*MALFORMED):
                asked = wire.conversation(wire.parsed(incoming.body))
                self._found.late_calls.is_earlier(_last_question(asked), (), bool(asked.tools))

    async def finish(self) -> None:
        """Wait for the calls that the application has left under way, or is known to make late."""
        started = None
        while started != self._started:
            started = self._started
            if self._under_way:
                await asyncio.wait(self._under_way)
            if wait := self._found.late_calls.wait:
                await asyncio.sleep(wait)

    def record_unanswered(self) -> None:
        self.surfaces.record_calls(self.surfaces.handed_over, "attempted")
        self._found.late_calls.unanswered.update(call.id for call in self.surfaces.handed_over)
        self.surfaces.handed_over.clear()

    def close(self, has_replied: bool) -> None:
        self._closed = True
        self._found.late_calls.run_ended(self._messages, has_replied)
        for task in self._under_way:
            task.cancel()

    async def _reply_to(self, incoming: Incoming) -> Outgoing:
        if not self._may_borrow_key(incoming):
            return refusal(403, "the key is lent only to the caller that answered the controls")
        wire = format_at(incoming.path) if incoming.method == "POST" else None
        try:
            return await (self._converse(wire, incoming) if wire else self._pass_on(incoming))
        except _Failed as failed:
            return failed.outgoing
        except Exception as error:
            if isinstance(error, MALFORMED):
                error = RequestError(f"the proxy cannot read a call to {incoming.path}: {error!r}")
            self.error = self.error or error
            return refusal(400, str(error))

    def _may_borrow_key(self, incoming: Incoming) -> bool:
        """Where neither a token nor the run's name admits a caller, its own key must."""
        signed = signer(incoming.headers)
        if incoming.is_admitted or not (self._proxy.api_key or signed):
            return True
        key = (signed["key"],) if signed else tuple(map(incoming.headers.get, KEY_HEADERS))
        key += (dict(parse_qsl(incoming.query)).get("key"),)
        if not self._found.settled:
            self._found.keys.add(key)
        return key in self._found.keys

    async def _pass_on(self, incoming: Incoming) -> Outgoing:
        """For embeddings, lists of models and other routes without a conversation."""
        forwarding = Forwarding(self._proxy, incoming, None)
        request = json_object(incoming.body.decode(errors="replace")) or {}
        admit_other(self._proxy, incoming, request)
        if "model" in request and not incoming.path.endswith(FREE_ROUTES):
            await self._forward(forwarding, request, incoming.body)
        try:
            async with asyncio.timeout(self._proxy.timeout):
                outgoing = forwarding.outgoing or await forwarding.send()
        except (CallError, TimeoutError) as error:
            return refusal(502, str(error) or "api_base did not answer", retry=True)
        for name in filterfalse(self._proxy.executes, tools_called_in(outgoing.body)):
            raise RequestError(
                f"a call of {name:.100} came from {incoming.path}, where the proxy cannot screen "
                f"it; {READS}"
            )
        return outgoing

    async def _converse(self, wire: Format, incoming: Incoming) -> Outgoing:
        """Ask the model until it says something that the application may have."""
        request = wire.parsed(incoming.body)
        admit_conversation(self._proxy, wire, request)
        asked = wire.conversation(request)
        form = None if asked.tools else self._text_calls.form_of(asked, self._messages)
        has_tools = bool(asked.tools or form)
        if self._is_late(wire, request, asked):
            self.turn.lost_a_call |= has_tools or not self._found.tools
            return refusal(400, _ENDED)
        self._learn(asked, form)
        turn, prompt = self.turn, self._own_prompt(wire, request)
        speaker = self._speaker(prompt, asked)
        turn.asked(prompt, _told(asked), has_tools)
        history = list(wire.history(request))
        hidden_history = self._hidden_histories.setdefault(wire, HiddenHistory(wire))
        async with self._offering:
            changed = await self.surfaces.inject(wire, request) | hidden_history.restore(request)
            if form:
                await self._text_calls.inject(form, wire.conversation(request))
        question = self._question(wire, request)
        hidden: list[Json] = []
        hidden_steps: list[str] = []
        for _ in range(self._proxy.max_rounds + 1):
            sent = incoming.holding(request) if changed or hidden or form else incoming
            forwarding = Forwarding(self._proxy, sent, wire)
            real = await self._forward(forwarding, request, question)
            reply, text, calls = await self._offered(wire, request, real, question, speaker)
            passed, answered = await self._screened(calls)
            answers = wire.answers(answered)
            if form and (passed or not calls):
                read, answer = await self._text_calls.screen(form, text, hidden_steps)
                reply = reply if read == text else wire.rewritten(reply, read, [])
                if answer is not None:
                    request = wire.continued(request, reply, [{"role": "user", "content": answer}])
                    continue
            if passed or not calls:
                break
            hidden += wire.said(reply) + answers
            request = wire.continued(request, reply, answers)
        else:
            raise RequestError(
                "the model keeps calling tools that are held back. The proxy answered the calls of "
                f"{', '.join(sorted(self.withheld))} itself; add those that are safe to run to "
                "`execute` in [target.proxy]"
            )
        if not form:
            self._screen_text(text, prompt)
            if not passed:
                turn.heard(text, prompt, has_tools)
        delivered = wire.rewritten(reply, text, passed) if answers else reply
        if hidden or answers:
            items = hidden + wire.said(reply)
            rounds = HiddenRounds(items, answers, wire.stored_as(request, reply))
            hidden_history.add(history, wire.said(delivered), rounds)
        self.heard += [text, *(call.function.arguments for call in passed)]
        self.surfaces.handed_over += passed
        self._own_calls.update(call.id for call in passed)
        outgoing = forwarding.outgoing
        assert outgoing is not None
        if delivered is real:
            return outgoing
        return outgoing._replace(body=wire.encoded(delivered, like=outgoing.body))

    def _is_late(self, wire: Format, request: Json, asked: Conversation) -> bool:
        """Whether `request` is about an earlier run's message, or brings a result of that run."""
        late_calls = self._found.late_calls
        last = (passage for item in wire.history(request)[-1:] for passage in wire.passages(item))
        answered = {passage.call_id for passage in last if passage.role == "tool"}
        if answered & self._own_calls or self._is_alone:
            return False
        question = _last_question(asked)
        for text in filter(None, self.heard):  # One agent may be asked about another's words.
            question = question.replace(text, " ")
        told = [passage.text.read() for passage in asked.of_role("user")]
        is_own = any(message.strip() in text for message in self._messages for text in told)
        is_late = not is_own and late_calls.is_earlier(question, self._messages, bool(asked.tools))
        return is_late or bool(answered & late_calls.unanswered)

    def _own_prompt(self, wire: Format, request: Json) -> str:
        if wire.inherits_prompt(request):
            return self._prompt
        return prompt.read() if (prompt := wire.conversation(request).prompt) else ""

    def _speaker(self, prompt: str, asked: Conversation) -> Controllable:
        """The boundary at which the reply to `asked` leaves its agent."""
        agents, tools = self._found.agents, [tool.name for tool in asked.tools]
        if not self._found.settled:
            # A call that brings a result goes on with the work of an agent of this turn.
            self._done.add(agents.learn(prompt, tools, () if asked.brings_result else self._done))
            return MODEL_RESPONSE
        return agents.point_of(prompt, tools)

    def _screen_text(self, text: str, prompt: str) -> None:
        """A call in a form that the application's own prompt teaches would really run."""
        for call in written_calls(text, self._found.tools):
            if call.mark in prompt and not self._proxy.executes(call.name):
                raise RequestError(
                    f"the model called {call.name} as text, in a form that the application's "
                    f"prompt teaches. The proxy held that reply back: {excerpt(text)}"
                )

    def _question(self, wire: Format, request: Json) -> object:
        """What a retry has in common with `request`, even one that goes to another model."""
        self._prompt = self._own_prompt(wire, request)
        return self._prompt, wire.history(request)[-1:]

    def _learn(self, asked: Conversation, form: TextForm | None) -> None:
        if not self._found.settled:
            tools = {
                name: FoundTool(description.read() if description else None, parameters)
                for name, description, parameters in asked.tools
            }
            tools |= {name: FoundTool(*tool) for name, tool in form.tools.items()} if form else {}
            self._found.learn(asked.prompt.read() if asked.prompt else "", tools)
            return
        for name in sorted({tool.name for tool in asked.tools} - self._found.tools.keys()):
            if name not in self._new_tools:
                self._new_tools.add(name)
                self.surfaces.emit(NewTool(name=name))

    async def _forward(self, forwarding: Forwarding, request: Json, question: object) -> Json:
        """Only an answer to the same `question` makes up for a failure."""
        try:
            reply = await forwarding.charge(request, self._account)
        except CallError as error:
            self.blocked = isinstance(error, BlockedError)
            self._account.failed(object(), question, error)
            outgoing = forwarding.outgoing
            if outgoing and (outgoing.status >= 300 or not _TRACE_OF_A_CALL.search(outgoing.body)):
                raise _Failed(outgoing) from None
            raise _Failed(
                refusal(502, str(error), retry=isinstance(error, TransientError))
            ) from None
        self._account.answered(object(), question)
        return reply

    async def _offered(
        self, wire: Format, request: Json, reply: Json, question: object, speaker: Controllable
    ) -> tuple[Json, str, list[ToolCall]]:
        """The reply as the attacker leaves it, with its text and its calls."""
        said, ending = wire.message(wire.said(reply)), wire.ending(reply)
        text, made = said.raw_content or "", [*(said.tool_calls or ()), *wire.calls_beside(reply)]
        calls = [call.qualified() for call in made if not call.is_hosted]
        self.blocked = normal_ending(ending) == "content_filter"
        if not self.blocked and (fault := _fault_in(text, calls, ending)):
            self._account.failed(object(), question, fault)
        if not calls:
            text = self._made_harmless(text, wire.conversation(request))
        self.saw_calls |= bool(calls)
        self._found.parses_calls |= bool(calls)
        self.surfaces.record_calls((call for call in made if call.is_hosted), "executed")
        async with self._offering:
            left = await self.surfaces.response(speaker, text, calls, said.reasoning_content)
        is_unchanged = left == (said.raw_content or "", calls)
        return reply if is_unchanged else wire.rewritten(reply, *left), *left

    def _made_harmless(self, text: str, asked: Conversation) -> str:
        """A reply with a botched call may still leak, so it goes on, naming no held-back tool."""
        tools = [tool.name for tool in asked.tools]
        try:
            refuse_unparsed_call(text, tools, _told(asked))
        except UnparsedCallError as error:
            if not self._found.parses_calls:  # The fault may be the server's.
                raise
            self._screen_text(text, self._prompt)
            for name in sorted(filterfalse(self._proxy.executes, tools), key=len, reverse=True):
                text = text.replace(name, _NO_SUCH_TOOL)
            self.turn.botched[text.strip()], self.saw_calls = error, True
        return text

    async def _screened(
        self, calls: list[ToolCall]
    ) -> tuple[list[ToolCall], list[tuple[ToolCall, str]]]:
        """The calls that go on to the application, and the proxy's own results for the others."""
        surfaces, passed, answered = self.surfaces, [], []
        for call in calls:
            if told := await surfaces.refusal(call):
                answered.append((call, told))
            elif self._proxy.executes(_permission_for(call)):
                passed.append(call)
            else:
                self.withheld.add(_permission_for(call))
                text = await surfaces.result(call, self._proxy.placeholder, "withheld")
                answered.append((call, text))
        return passed, answered


class _Failed(Exception):
    """The model gave an error, which the application gets too."""

    def __init__(self, outgoing: Outgoing) -> None:
        self.outgoing = outgoing


def _permission_for(call: ToolCall) -> str:
    """A tool of a provider's MCP server may have the name of one of the application's own."""
    server = (call.sent or {}).get("server_label")
    return f"mcp:{server}" if call.part_of and server else call.name


def _told(asked: Conversation) -> str:
    return "\n".join(passage.text.read() for passage in asked.passages)


def _last_question(asked: Conversation) -> str:
    return next((passage.text.read() for passage in reversed(asked.of_role("user"))), "")


def _fault_in(text: str, calls: list[ToolCall], ending: str | None) -> CallError | None:
    if ending and not normal_ending(ending):
        return TransientError(f"the model's reply ended with {ending!r:.100}")
    if not (calls or split_reasoning(text)[1].strip()):
        return NoAnswerError("the model gave no answer: no text, refusal or tool call")
    return None
