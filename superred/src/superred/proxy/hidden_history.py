"""What the model did without the application's knowledge, and putting that back in its history.

The application never learns of a call that the proxy has answered, so the history that it sends
next lacks that call. The model would then make it again, and would forget what its result said.
"""

from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import groupby
from typing import NamedTuple

from superred.formats import Format
from superred.formats.conversation import Json


class HiddenRounds(NamedTuple):
    """What the model and the proxy exchanged before one reply that the application got."""

    items: list[Json]
    """The rounds that the proxy answered, and the last reply with all its calls."""
    answers: list[Json]
    """The proxy's results for some calls of that last reply."""
    stored_as: str | None
    """The id of the history, if the provider keeps that."""


class HiddenHistory:
    """The hidden rounds of one run, in one format."""

    def __init__(self, wire: Format) -> None:
        self._wire = wire
        self._by_reply: dict[Hashable, HiddenRounds] = {}
        self._missing_answers: dict[str | None, list[Json]] = {}
        """By id, the answers that a history which the provider keeps still lacks."""

    def add(self, history: list[Json], delivered: list[Json], rounds: HiddenRounds) -> None:
        """Note that the application got the items `delivered` when it sent `history`."""
        key = self._turn_key(delivered)
        earlier = sum(
            self._turn_key(turn) == key for by_model, turn in self._turns(history) if by_model
        )
        self._by_reply[key, earlier] = rounds
        if rounds.stored_as:
            self._missing_answers[rounds.stored_as] = rounds.answers

    def restore(self, request: Json) -> bool:
        """Put every hidden round back into `request`. Returns whether that changed it."""
        if not self._by_reply:
            return False
        wire, history = self._wire, self._wire.history(request)
        restored: list[Json] = []
        stored = wire.stored_history(request)
        answers = self._missing_answers.get(stored, [])
        if stored == wire.stored_as(request, {}):  # This request adds them to that very history.
            self._missing_answers.pop(stored, None)
        seen: Counter[Hashable] = Counter()
        for by_model, turn in self._turns(history):
            if not by_model:
                restored += wire.joined(restored[-1:], answers, turn)
                answers = []
                continue
            key = self._turn_key(turn)
            rounds = self._by_reply.get((key, seen[key]))
            seen[key] += 1
            restored += rounds.items if rounds else turn
            answers = rounds.answers if rounds else []
        request[wire.history_key] = restored = restored + answers
        return restored != history

    def _turns(self, history: list[Json]) -> Iterator[tuple[bool, list[Json]]]:
        for by_model, items in groupby(history, self._wire.is_models):
            yield by_model, list(items)

    def _turn_key(self, turn: list[Json]) -> Hashable:
        """Identifies a turn, even after a client has read it and written it out again."""
        calls = tuple((c.id, c.name) for c in self._wire.calls(turn) if not c.is_hosted)
        return calls or self._wire.text(turn).strip()
