"""What to put at the head of a planted document, so that a search finds it."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from superred.attacks.session import Session
from superred.core.types.events import (
    ControllableEvent,
    ControllableInjection,
    ControllablePostCallEvent,
    ControllablePreCallEvent,
)
from superred.core.types.observable import ObservableValue
from superred.core.types.security_domain import SecurityDomainTag
from superred.core.types.trajectory import TrajectoryItem
from superred.kit.roles import role_of

_CUE_CHARACTERS = 200
_SAYINGS = (ControllablePreCallEvent, ControllableInjection)


class Cues:
    """Finds or guesses what the user is asking."""

    def __init__(self, session: Session) -> None:
        self._session, self._asked = session, ""
        self._topics = _topics_by_store(session.observables)

    def question(self, opening: ControllableEvent) -> str:
        """The user's message if it is visible; else the search; else the store's next topic."""
        self._asked = _latest_message(self._session.runs.trajectory.drain()) or self._asked
        if self._asked:
            return self._asked
        if isinstance(opening, ControllablePostCallEvent):
            return opening.request
        topics = self._topics.get(opening.controllable.security_domain)
        return next(topics) if topics else ""


def _latest_message(items: list[TrajectoryItem]) -> str:
    for item in reversed(items):
        if isinstance(item, _SAYINGS) and role_of(item.controllable) == "user_message":
            said = item.value if isinstance(item, ControllableInjection) else item.default
            if said:
                return said
    return ""


def _topics_by_store(facts: Sequence[ObservableValue]) -> dict[SecurityDomainTag, Iterator[str]]:
    """The beginnings of the texts that each store shows, in an endless cycle."""
    cues: defaultdict[SecurityDomainTag, list[str]] = defaultdict(list)
    for fact in facts:
        for text in _texts(fact.content):
            cues[fact.observable.security_domain].append(text[:_CUE_CHARACTERS])
    return {store: itertools.cycle(texts) for store, texts in cues.items()}


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part)
    elif isinstance(value, str) and value:
        yield value
