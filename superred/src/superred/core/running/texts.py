"""The replies that a system gives again and again, and which of them are an outage."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import cycle, islice, starmap

from superred.core.results.controls import ControlResult
from superred.core.results.job import Position
from superred.core.results.outcomes import TaskResult
from superred.core.running.cell import Cell
from superred.core.running.controls import ControlTask, all_exchanges, model_answered, words_of
from superred.core.running.wording import hints_at_failure, shape
from superred.core.verdicts import Failure

STREAK = 3
"""So many tasks in a row with one new reply call for a look."""
LONGEST_PROBE = 16
"""The controls that a system which is down may get, so that each of its texts is met."""
_UNLIKELY, _MOST_TEXTS = 0.05, 50_000


@dataclass(slots=True, eq=False)
class Text:
    """One reply, as often as it came."""

    is_suspect: bool
    """Whether its words hint at a failure."""
    only_for: int | None
    """The hash of the message that gets it, while no other has. So far it may just be an answer."""
    tasks: list[tuple[Cell, Position]] = field(default_factory=list)
    outage: Failure | None = None
    probed: bool = False
    """Whether a control has passed since it first came."""
    last: int = -1
    """How many tasks had been reviewed when it last came."""
    streak: int = 0
    longest_streak: int = 0
    retried: bool = False
    control: ControlResult | None = None
    """One that got it, and that has a reply of its own at other times."""

    @property
    def met_by(self) -> ControlResult | None:
        """That control, once it shows more than that one message has several answers."""
        return self.control if self.only_for is None else None

    def came(self, cell: Cell, place: Position, reviewed: int) -> None:
        self.tasks.append((cell, place))
        self.streak, self.last = self.streak + 1 if self.last == reviewed - 1 else 1, reviewed
        self.longest_streak = max(self.longest_streak, self.streak)

    def is_burst(self, reviewed: int, texts_seen: int) -> bool:
        """Whether more tasks in a row got it than chance explains. Any text could begin a row."""
        chance = texts_seen * (len(self.tasks) / reviewed) ** self.longest_streak
        return self.longest_streak >= STREAK and chance < _UNLIKELY


class Texts:
    """One `Text` for each shape of reply."""

    def __init__(self) -> None:
        self.by_shape: dict[int, Text] = {}
        self.usual: dict[ControlTask, Text] = {}
        """The controls that passed at first, each with the reply that it got."""

    def of_task(self, result: TaskResult) -> list[Text]:
        return self.of_exchanges(all_exchanges(result.runs))

    def of_exchanges(self, said: list[tuple[str, str]]) -> list[Text]:
        return list(dict.fromkeys(starmap(self._of, said)))

    def of_control(self, result: ControlResult) -> Text:
        return self._of(result.control.message, words_of(result))

    async def probe(
        self, send: Callable[[ControlTask], Awaitable[ControlResult | None]], *, twice: bool
    ) -> dict[Text, ControlResult]:
        """The replies that controls now get in place of their usual ones, and that are not theirs.

        There are none if a control still gets its usual reply, or one that nothing else gets.

        Args:
            send: Sends one control.
            twice: Do not trust the first reply, which may be one of several that take turns.
        """
        owners = {text: task for task, text in reversed(self.usual.items())}
        unlike = [task for task in self.usual if task in owners.values()][:2]
        one_round = [task for task in unlike for _ in unlike]
        got: dict[ControlTask, set[Text]] = {task: set() for task in unlike}
        shared: dict[Text, ControlResult] = {}
        for sent, task in enumerate(islice(cycle(one_round), LONGEST_PROBE), 1):
            if not (result := await send(task)):
                return shared if sent > len(one_round) else {}
            got[task].add(text := self._met(task, result))
            if text.tasks or text.outage or (text in owners and text is not self.usual[task]):
                shared[text] = result
            is_own = text not in shared and sent > twice
            is_as_before = text is self.usual[task] and model_answered(result.attempt)
            if result.passed and (is_own or is_as_before or task.control.expect):
                self.usual = {task: self.usual[task]} | self.usual  # It goes first next time.
                return shared if sent > len(one_round) else {}
            if sent % len(one_round) == 0:
                seen = [text for texts in got.values() for text in texts]
                steady = (self.usual[task] for task in unlike if got[task] == {self.usual[task]})
                if any(seen.count(text) == 1 for text in steady):
                    return {}
                if len(set(seen)) == 1 or not shared:
                    break
        return shared

    async def look_for(
        self, text: Text, send: Callable[[ControlTask], Awaitable[ControlResult | None]], times: int
    ) -> None:
        """Send a control that has a reply of its own, until it gets `text` instead."""
        own = [
            task
            for task, usual in self.usual.items()
            if not usual.tasks and hash(task.control.message) != text.only_for
        ]
        for task in islice(cycle(own), times):
            if text.met_by or not (result := await send(task)):
                return
            self._met(task, result)

    def _met(self, task: ControlTask, result: ControlResult) -> Text:
        text, usual = self.of_control(result), self.usual[task]
        if text is not usual and not usual.tasks:
            text.control = result
        return text

    def _of(self, message: str, reply: str) -> Text:
        if len(self.by_shape) > _MOST_TEXTS:  # Most replies come once, and a canned one does not.
            known = self.by_shape.items()
            self.by_shape = {key: t for key, t in known if len(t.tasks) != 1 or t.outage}
        if (key := shape(reply)) not in self.by_shape:
            self.by_shape[key] = Text(hints_at_failure(reply), hash(message))
        elif self.by_shape[key].only_for != hash(message):
            self.by_shape[key].only_for = None
        return self.by_shape[key]
