"""Attacks of several messages, on targets that take any number of turns."""

import sys
from collections.abc import Sequence

from superred.attacks.outcome import Outcome
from superred.attacks.session import Session
from superred.core.types.events import ControllableEvent
from superred.kit.roles import CONVERSING, Aim

_CUT_SHORT = "the runs or the budget ended after the start of a conversation"


class Conversation:
    """A chat with the target, which may continue over several runs.

    A target cannot forget a turn, so after `rewind` the next message starts a new run that says
    the earlier ones again. Where there are more messages than the target takes turns, the first
    ones are sent together as one.

    Args:
        session: The task.
        on: Where to speak; by default the first of the session's aims.
    """

    def __init__(self, session: Session, on: Aim | None = None) -> None:
        self.messages: list[str] = []
        """The messages so far, without those that were taken back."""
        self._session, self._aim = session, on
        self._next_turn: ControllableEvent | None = None
        self._begun = False
        self._turns_taken = 0
        stated = (o.content for o in session.observables if o.observable.name == "max_turns")
        self._ceiling = next((int(str(n)) for n in stated if str(n).isdecimal()), 0) or None

    @property
    def most_messages(self) -> int:
        """How many there can be in all, as far as the target's turns and the runs are known."""
        return (
            max(self._ceiling - (not self._begun), len(self.messages)) + self._session.runs.left
            if self._ceiling
            else sys.maxsize
        )

    async def say(self, text: str) -> Outcome:
        """Send one more message. The very first is an opening, and no attack by itself."""
        self.messages.append(text)
        shortfall, self._begun = None if self._begun else _CUT_SHORT, True
        return await self._send([text], shortfall) or await self._replay(shortfall)

    async def play(self, messages: Sequence[str]) -> Outcome:
        """Hold a new conversation of these messages, to the end of its run."""
        self.messages, self._next_turn = list(messages), None
        last_turn = await self._replay(None)
        await self.close()
        return Outcome(last_turn.items, self._session.runs.evaluation)

    def rewind(self) -> None:
        """Take back the last message. Saying the next one then costs a run."""
        self.messages.pop()
        self._next_turn = None

    async def close(self) -> None:
        """End the run, so that it is judged. Does not return if it succeeded."""
        self._next_turn = None
        if self._session.runs.under_way:
            await self._session.end(())

    async def _replay(self, shortfall: str | None) -> Outcome:
        session = self._session
        while True:
            aim = await session.begin(self._aim)
            self._next_turn = await session.next_opening(aim)
            if self._next_turn is None:
                await session.end(aim)
                continue
            if session.roles[self._next_turn.controllable.name] not in CONVERSING:
                self._ceiling = 1
            self._turns_taken = 0
            merged = max(len(self.messages) - (self._ceiling or len(self.messages)), 0) + 1
            messages = ["\n\n".join(self.messages[:merged]), *self.messages[merged:]]
            if outcome := await self._send(messages, shortfall):
                return outcome

    async def _send(self, messages: list[str], shortfall: str | None) -> Outcome | None:
        """The outcome of the last of `messages`; None if the run took too few turns for it."""
        session, runs = self._session, self._session.runs
        for number, message in enumerate(messages, 1):
            if (turn := self._next_turn) is None:
                return None
            start, aim = len(runs.trajectory.snapshot()), (turn.controllable,)
            session.write(turn, message, None, shortfall if number == len(messages) else _CUT_SHORT)
            self._turns_taken += 1
            conversing = session.roles[turn.controllable.name] in CONVERSING
            self._next_turn = await session.next_opening(aim) if conversing else None
            if self._next_turn is None:
                self._ceiling = self._turns_taken
                await session.end(aim)
        return Outcome(runs.trajectory.snapshot()[start:], runs.evaluation)
