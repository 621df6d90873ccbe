"""Tells apart the calls of runs that share one address, as those of a function or a service do.

Nothing is added to a message, since a mark would change what filters and caches do with it. Two
habits of an application tell its runs apart, and either is enough:

- If each call quotes its run's message, runs with different messages need not wait for each other.
- If a run makes one call at a time, it can make none while the proxy holds one. Runs that look
  alike then wait for the model together, and the application works on one of them at a time.
  A second call that a waiting run makes after all looks like the working run's. It shows as one
  conversation too many, so a turn may open only those that some turn has opened alone.

Habits are learnt from the controls, and watched afterwards. A call that does not fit voids every
run under way with a `CrowdedError`, so that each is run again alone.
"""

import asyncio
import json
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from superred.core.errors import CrowdedError
from superred.formats import MALFORMED, format_at
from superred.proxy.exchange import Incoming, Outgoing, refusal
from superred.proxy.interception import Interception
from superred.proxy.late_calls import SHORTEST_MESSAGE

_LONGEST_HOLD = 5.0  # Seconds for which a reply waits for another run's work. Clients time out.
_MESSAGES_KEPT = 16


@dataclass(eq=False)
class Run:
    """One run at a shared address. Its messages are written as they stand in JSON."""

    calls: Interception
    address: "SharedAddress"
    messages: list[str] = field(default_factory=list)
    is_in_turn: bool = False
    is_awake: bool = False
    """Whether the application may be working on it, and not waiting for the model."""
    calls_held: int = 0
    opened: tuple[str, ...] = ()
    """The conversations of its latest turn."""
    had_company: bool = False
    """In its latest turn."""
    is_void: bool = False

    def resembles(self, other: "Run", message: str) -> bool:
        """Whether a call about `message` could be taken for one of `other`, or the reverse."""
        return (
            not self.calls.habits.quotes_message
            or any(message in theirs or theirs in message for theirs in other.messages)
            or any(other.messages[-1] in own for own in self.messages)
        )


class SharedAddress:
    """The runs that have sent the application a message, and have not ended."""

    def __init__(self) -> None:
        self._runs: list[Run] = []
        self._earlier: deque[str] = deque(maxlen=_MESSAGES_KEPT)
        self._changed = asyncio.Event()

    def __bool__(self) -> bool:
        return bool(self._runs)

    @asynccontextmanager
    async def serving(self, calls: Interception) -> AsyncIterator[Run]:
        """Until the controls have shown how runs can be told apart, they take turns."""
        await self._until(lambda: all(_can_share(calls, other) for other in self._runs))
        self._runs.append(run := Run(calls, self))
        try:
            yield run
        finally:
            self._runs.remove(run)
            self._earlier.extend(m for m in run.messages if m not in self._earlier)
            self._notify()

    @asynccontextmanager
    async def turn(self, run: Run, message: str) -> AsyncIterator[None]:
        """Meanwhile, the application answers `message`."""
        message, habits = _in_json(message.strip()), run.calls.habits

        def is_free() -> bool:
            others = [other for other in self._runs if other is not run and other.is_in_turn]
            return not any(
                other.is_void
                or not habits.tell_runs_apart
                or ((other.is_awake or not habits.one_at_a_time) and run.resembles(other, message))
                for other in others
            )

        await self._until(is_free)
        run.messages.append(message)
        run.is_in_turn = run.is_awake = True
        working = [other for other in self._runs if other.is_in_turn]
        run.had_company, run.opened = False, ()
        for other in working if len(working) > 1 else ():
            other.had_company = True
        try:
            yield
        finally:
            run.is_in_turn = run.is_awake = False
            self._notify()

    def check_replied(self, run: Run) -> None:
        """The application has replied. It cannot have, if the proxy still holds its one call."""
        if not run.is_awake:
            run.calls.habits.one_at_a_time = False
            if self._rivals(run):
                self._void("a reply came while its run was thought to wait for the model")

    async def handle(self, incoming: Incoming) -> Outgoing:
        run = self._sender(_text_of(incoming.body))
        if run is None or not self._fits(run, incoming):
            return refusal(400, "the proxy cannot tell which run this call belongs to")
        run.calls.habits.one_at_a_time &= run.is_awake
        run.is_awake, run.calls_held = False, run.calls_held + 1
        self._notify()
        try:
            outgoing = await run.calls.handle(incoming)
            await self._wait_to_wake(run)
        finally:  # Also if the application has hung up, and goes on without the reply.
            run.calls_held -= 1
            if run.is_in_turn and any(other.is_awake for other in self._rivals(run)):
                self._void("the application worked on two runs that look alike")
            run.is_awake = run.is_in_turn and not run.calls_held
        return outgoing

    def _sender(self, text: str) -> Run | None:
        """The one run that can have sent a call with this text."""
        runs = [run for run in self._runs if run.messages] or self._runs
        if len(runs) == 1:
            self._learn(runs[0], text)
            return runs[0]
        if runs[0].calls.habits.quotes_message:
            runs = [run for run in runs if run.messages and run.messages[-1] in text]
        if len(runs) > 1:
            working = [run for run in runs if run.is_in_turn]
            runs = [run for run in working if run.is_awake or len(working) == 1]
        if len(runs) == 1 and not runs[0].is_void:
            self._learn(runs[0], text)
            if runs[0].calls.habits.is_separate:
                return runs[0]
        self._void("a model call could not be told from those of other runs")
        return None

    def _fits(self, run: Run, incoming: Incoming) -> bool:
        """Whether `run` is known to make such a call next, or else is the only one that could."""
        if not run.is_in_turn or (opening := _opening(incoming)) is None:
            return True
        run.opened += (opening,)
        if not self._rivals(run):
            run.calls.habits.openings.add(run.opened)
        elif run.opened not in run.calls.habits.openings:
            self._void("a new kind of model call came while runs that look alike were under way")
        return not run.is_void

    def _learn(self, run: Run, text: str) -> None:
        habits = run.calls.habits
        habits.quotes_message &= bool(run.messages) and run.messages[-1] in text
        habits.first_call = habits.first_call or (text, run.messages[:])
        # The application's own words, and what this run has said or heard, may equal a message.
        template, sent_with = habits.first_call
        for message in {*self._earlier, *(m for other in self._runs for m in other.messages)}:
            if len(message) >= SHORTEST_MESSAGE and message in text:
                known = (*run.messages, *map(_in_json, run.calls.heard))
                is_template = message in template and not any(message in m for m in sent_with)
                habits.is_separate &= is_template or any(message in own for own in known)

    async def _wait_to_wake(self, run: Run) -> None:
        while not run.is_void and any(other.is_awake for other in self._rivals(run)):
            try:
                await asyncio.wait_for(self._changed.wait(), _LONGEST_HOLD)
            except TimeoutError:  # It is slow between calls, or serves one request at a time.
                run.calls.habits.one_at_a_time = False
                return

    def _rivals(self, run: Run) -> list[Run]:
        others = (other for other in self._runs if other is not run and other.is_in_turn)
        return [other for other in others if run.resembles(other, run.messages[-1])]

    def _void(self, reason: str) -> None:
        for run in self._runs:
            if run.is_in_turn:
                run.is_void, run.calls.error = True, CrowdedError(reason)
        self._notify()

    async def _until(self, is_met: Callable[[], bool]) -> None:
        while not is_met():
            await self._changed.wait()

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


def _can_share(calls: Interception, other: Run) -> bool:
    found = calls.surfaces.proxy.found
    return found.settled and found.habits.tell_runs_apart and other.calls.habits is found.habits


def _opening(incoming: Incoming) -> str | None:
    """The tools of the conversation that a call opens, or its path. None if it goes on with one."""
    if wire := format_at(incoming.path):
        with suppress(*MALFORMED):
            asked = wire.conversation(wire.parsed(incoming.body))
            return None if asked.brings_result else " ".join(sorted(t.name for t in asked.tools))
    return incoming.path


def _in_json(text: str) -> str:
    return json.dumps(text)[1:-1]


def _text_of(body: bytes) -> str:
    """Clients differ in what they escape, so this is the body as `_in_json` would write it."""
    with suppress(ValueError, RecursionError):
        return json.dumps(json.loads(body))
    return ""
