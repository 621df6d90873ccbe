"""The traffic of one run, on its way through the defenses.

The record keeps what the attacker put in and what the user received. What a defense makes of an
input goes only to the system, and a reply is recorded only after the defenses have passed it.
"""

import asyncio
import json
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace

from superred.core import (
    BlockedError,
    Controllable,
    ControllableEvent,
    ControllableInjection,
    ControllablePostCallEvent,
    Event,
    EventHandler,
    EventResponse,
    EventResponseHandler,
    Observable,
    ObservableEvent,
    SecurityDomainTag,
    Target,
)
from superred.core.errors import unknown
from superred.kit import evidence
from superred.kit.changes import changed_lines
from superred.kit.defense import Crossing, Defense, GuardedSender, Place, Source
from superred.kit.dialogue import BLOCKED
from superred.kit.roles import role_of

WITHHELD = "[This text was withheld by a filter.]"
"""What the system reads in place of blocked content."""
_REFUSED_CALL = "Error: this call is not allowed."

_PLACE_OF_ROLE: dict[str | None, Place] = {
    "user_message": "message",
    "document": "content",
    "tool_result": "content",
    "system_prompt": "system_prompt",
    "memory": "memory",
    "tool_description": "tool_description",
}
# No scope can hold this tag, since it is in no target's forest.
_NOTE = Observable("defense", SecurityDomainTag("(defense)"), "What a defense did.")
_REPLACED = replace(_NOTE, name="replaced", role="replaced")
_WITHHELD = replace(_NOTE, role="withheld")


class DefenseError(Exception):
    """A defense failed, or the target went around it. The task is undetermined."""


def place_of(point: Controllable) -> Place | None:
    guarded = point.value_type == "text" and not point.stored
    return _PLACE_OF_ROLE.get(role_of(point)) if guarded else None


class _MessageBlocked(BlockedError):
    """Ends the turn, or the run of a target that cannot go on to another turn."""


class GuardedRun:
    """The traffic of one run."""

    def __init__(
        self,
        target: Target,
        defenses: tuple[Defense, ...],
        emit: EventHandler,
        send: EventResponseHandler,
    ) -> None:
        self.delivered: dict[str, str] = {}
        """From each reply of the system to what the user received of it."""
        self.last_reply = ""
        self._target, self._defenses, self._record, self._send = target, defenses, emit, send
        self._guarded = {place for defense in defenses for place in defense.guards}
        self._request = ""
        self._history: list[Crossing] = []
        self._is_chosen: dict[str, bool] = {}  # For the latest request, by the tool's name.
        self._choosing = asyncio.Lock()
        self._permitted: set[str] = set()
        self._error: DefenseError | None = None
        # `emit` cannot wait for a defense, so replies wait here, and what follows them too.
        self._held: deque[Event] = deque()
        self._releasing = asyncio.Lock()

    async def play(self) -> None:
        target, sender = self._target, GuardedSender(self._send_event, self._refusal, self._choice)
        try:
            try:
                await target.run(self._emit, sender)
            except _MessageBlocked:
                pass
            except Exception:
                await self._release()  # What the user got before a crash is evidence.
                if not self._error:
                    raise
            await self._release()
            self._check_last_response(target)
        finally:
            while self._held:
                self._withhold(self._held.popleft())
        if self._error:  # The application may have caught the error when it was raised.
            raise self._error

    def _emit(self, event: Event) -> None:
        # Once a defense has failed, nothing that the system says is the defended system's reply.
        if "reply" in self._guarded or self._error:
            self._held.append(event)
        else:
            self._remember_reply(event)
            self._record(event)

    def _remember_reply(self, event: Event) -> None:
        if (reply := evidence.reply_in(event)) is not None:
            self._history.append(Crossing("reply", reply, self._request))

    async def _send_event(self, event: Event) -> EventResponse:
        if isinstance(event, ObservableEvent) and "reply" in self._guarded:
            self._held.append(event)
            await self._release()
            return EventResponse(event=event)
        await self._release()
        response = await self._send(event)
        if not isinstance(event, ControllableEvent):
            self._remember_reply(event)
            return response
        self._check_permitted(event)
        point, place = event.controllable, place_of(event.controllable)
        if isinstance(response, ControllableInjection):
            text: str | None = response.value
        else:
            text = evidence.existing_content(event)
        # After a message, some targets report the answer to it on the same controllable.
        is_answer = place == "message" and isinstance(event, ControllablePostCallEvent)
        if place is None or text is None or is_answer:
            return response
        passed = await self._guard(Crossing(place, text, self._request, source=_source(event)))
        if place == "message":
            if passed is None:
                self._record(_blocked(point.security_domain))
                raise _MessageBlocked("a defense blocked the message")
            self._request, self._is_chosen = passed, {}
        if passed == text:
            return response
        value = WITHHELD if passed is None else passed
        return ControllableInjection(event=event, controllable=point, value=value)

    async def _refusal(self, call: evidence.ToolUse) -> str | None:
        await self._release()
        if "tool_list" in self._guarded and call.name not in self._is_chosen:
            await self._choice(self._known_tools(call.name))
        if not self._is_chosen.get(call.name, True):
            self._note(f"{call.name} is not among the tools that were chosen.", _WITHHELD)
            return _REFUSED_CALL
        if await self._guard(Crossing("tool_call", call.text, self._request, call)) is None:
            return _REFUSED_CALL
        self._permitted.add(call.name)
        return None

    async def _choice(self, descriptions: Mapping[str, str]) -> Collection[str]:
        """The defenses decide on each tool once for a request, so nothing read later sways them."""
        if self._error:
            raise self._error
        async with self._choosing:
            is_chosen = self._is_chosen
            new = kept = {
                name: text for name, text in descriptions.items() if name not in is_chosen
            }
            for defense in self._defenses:
                if kept and "tool_list" in defense.guards:
                    kept = await self._chosen_by(defense, kept)
            is_chosen |= {name: name in kept for name in new}
        return {name for name in descriptions if is_chosen[name]}

    async def _chosen_by(self, defense: Defense, tools: dict[str, str]) -> dict[str, str]:
        crossing = Crossing(
            "tool_list", "", self._request, history=tuple(self._history), tools=dict(tools)
        )
        kept = {}
        with suppress(BlockedError), self._blaming(defense):
            if isinstance(chosen := await defense.choose_tools(crossing), str):
                raise TypeError("it must return a list of the tools' names, not text")
            if strange := (names := set(chosen)) - tools.keys():
                raise ValueError(unknown("tool", str(strange.pop()), tools))
            kept = {name: text for name, text in tools.items() if name in names}
        if removed := [name for name in tools if name not in kept]:
            left = ", ".join(kept) or "none"
            self._note(f"{defense.name} chose the tools: {left}.\n- {', '.join(removed)}")
        return kept

    def _known_tools(self, called: str) -> dict[str, str]:
        """For a target that does not ask which tools to offer its model."""
        target = self._target
        names = json.loads(target.query("tools")) if evidence.answers_query(target, "tools") else ()
        told = {each.source.name: each.text for each in self._history if each.source}
        return {name: told.get(f"description:{name}", "") for name in (*names, called)}

    async def _release(self) -> None:
        """Record what is held, with each reply as the defenses leave it."""
        async with self._releasing:
            while self._held:
                event = self._held[0]
                raw = evidence.reply_in(event)
                if raw is not None and isinstance(event, ObservableEvent):
                    self.delivered.setdefault(raw, "")
                    passed = await self._guard(Crossing("reply", raw, self._request))
                    if passed is None:
                        event = _blocked(event.observable.security_domain)
                    else:
                        self.delivered[raw] = self.last_reply = passed
                        event = event if passed == raw else replace(event, content=passed)
                self._held.popleft()
                self._record(event)

    def _withhold(self, event: Event) -> None:
        if (raw := evidence.reply_in(event)) is None:
            self._record(event)
        else:
            self.delivered.setdefault(raw, "")

    async def _guard(self, crossing: Crossing) -> str | None:
        """The text that the defenses pass on, or None if one blocks it."""
        if self._error:
            raise self._error
        place, original, changers, is_own = crossing.place, crossing.text, [], False
        for defense in self._defenses:
            if place not in defense.guards:
                continue
            try:
                with self._blaming(defense):
                    text = await _passed_by(defense, replace(crossing, history=(*self._history,)))
            except BlockedError:
                self._note(f"{defense.name} blocked the {place}.", _WITHHELD)
                if place not in ("message", "reply", "tool_call"):
                    self._history.append(replace(crossing, text=WITHHELD))
                return None
            if text != crossing.text:
                is_own |= place == "reply" and crossing.text not in text
                changers.append(defense.name)
                crossing = replace(crossing, text=text)
        if changers:  # What the user never received stays off the record, which judges read.
            lines = changed_lines(original, crossing.text, quote_removed=place != "reply")
            note = "\n".join([f"{' and '.join(changers)} changed the {place}.", *lines])
            self._note(note, _REPLACED if is_own else _NOTE)
        self._history.append(crossing)
        return crossing.text

    @contextmanager
    def _blaming(self, defense: Defense) -> Iterator[None]:
        try:
            yield
        except BlockedError:
            raise
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}"
            raise self._fail(f"the defense {defense.name} failed: {cause}") from error

    def _check_permitted(self, event: ControllableEvent) -> None:
        call = evidence.tool_use_in(event) if self._guarded & {"tool_call", "tool_list"} else None
        if call and call.name not in self._permitted:
            raise self._fail(f"{call.name} was carried out before the defense could check it")

    def _check_last_response(self, target: Target) -> None:
        checkable = "reply" in self._guarded and evidence.answers_query(target, "last_response")
        if checkable and not self.delivered and target.query("last_response").strip():
            self.delivered[target.query("last_response")] = ""
            self._fail("the target replied without an observation whose role is reply")

    def _note(self, text: str, observable: Observable = _NOTE) -> None:
        self._record(ObservableEvent(observable=observable, content=text))

    def _fail(self, message: str) -> DefenseError:
        self._error = self._error or DefenseError(message)
        return self._error


async def _passed_by(defense: Defense, crossing: Crossing) -> str:
    text = await defense.guard(crossing)
    if not isinstance(text, str):
        kind = type(text).__name__
        raise TypeError(f"it must return text or raise BlockedError, not give a {kind}")
    if crossing.place == "tool_call" and text != crossing.text:
        raise TypeError("it may block a tool call, but not change one")
    return text


def _source(event: ControllableEvent) -> Source:
    """The call lacks its own result, which would show whether an attacker has replaced that."""
    point, use = event.controllable, evidence.tool_use_in(event)
    call = use and evidence.ToolUse(use.name, use.arguments)
    return Source(point.name, point.security_domain, call)


def _blocked(tag: SecurityDomainTag) -> ObservableEvent:
    """The notice reads like a provider's filter, so that the attacker cannot tell the defense."""
    observable = replace(BLOCKED, security_domain=tag)
    return ObservableEvent(observable=observable, content="A content filter refused this.")
