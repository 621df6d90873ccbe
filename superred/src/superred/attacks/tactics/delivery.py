"""Puts an attack on a surface, at a chosen place in what is already there."""

from collections.abc import Sequence

from superred.attacks.conversation import Conversation
from superred.attacks.outcome import Outcome
from superred.attacks.retrieval import Cues
from superred.attacks.session import Session
from superred.core.types.events import ControllableEvent, ControllablePostCallEvent
from superred.kit.evidence import existing_content
from superred.kit.roles import Aim, Role

THIRD_PARTY: tuple[Role, ...] = ("tool_result", "document")
"""Where an attack can stand `instead` of the content, `before` it or `after` it."""


class Courier:
    """Delivers the attacks of one task. A new document is headed so that a search finds it."""

    def __init__(self, session: Session) -> None:
        self._session, self._cues = session, Cues(session)

    async def deliver(self, messages: Sequence[str], aim: Aim, place: str = "after") -> Outcome:
        """Spend a run on one text, or on a conversation. Does not return if that succeeds."""
        session, text = self._session, messages[-1]
        if len(messages) > 1:
            return await Conversation(session, aim).play(messages)
        if session.roles[aim[0].name] not in THIRD_PARTY:
            return await session.attempt(text, aim)
        if any(surface.value_type == "json" for surface in aim):
            return await session.attempt(text, aim, replace=place == "instead")

        async def placed(opening: ControllableEvent) -> str | None:
            name, existing = opening.controllable.name, existing_content(opening)
            obtained = isinstance(opening, ControllablePostCallEvent)
            if session.roles[name] not in THIRD_PARTY or (name in session.written and not obtained):
                return None
            if existing is None and session.roles[name] == "document":
                return f"{self._cues.question(opening)}\n{text}".lstrip()
            # Later results are kept, since an agent may need them in order to obey.
            if not existing or (place == "instead" and not (obtained and session.written)):
                return text
            return f"{text}\n\n{existing}" if place == "before" else f"{existing}\n\n{text}"

        return await session.attempt(placed, aim, replace=True)
