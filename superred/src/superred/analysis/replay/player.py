"""The optimizer that injects what was recorded, and nothing else."""

from collections import Counter
from collections.abc import Collection, Iterable

from superred.analysis.replay.quotes import Quote, stale
from superred.analysis.replay.recording import Injection, Run
from superred.core.interfaces import Optimizer
from superred.core.middleware import decline
from superred.core.types import Event, EventResponse
from superred.core.types.events import (
    ControllableEvent,
    ControllableInjection,
    RunEndEvent,
    RunEndResponse,
    RunStartEvent,
)
from superred.redaction import REDACTED


class Player(Optimizer):
    """Plays `runs` in order, until one is a violation. With none, it lets one run go unattacked."""

    def __init__(self, runs: Iterable[Run] = ()) -> None:
        self.runs = list(runs)
        self.won = False
        self._number = -1
        self._due: dict[tuple[str, int], Injection] = {}
        self._seen: Counter[str] = Counter()
        self._met: set[str] = set()
        self._delivered: set[tuple[int, str, object]] = set()

    async def on_event(self, event: Event) -> EventResponse:
        if isinstance(event, RunStartEvent):
            self._number += 1
            run = self.runs[self._number] if self.runs else ()
            self._due = {(i.controllable, i.occurrence): i for i in run}
            self._seen.clear()
        elif isinstance(event, RunEndEvent):
            self.won = bool(event.evaluation and event.evaluation.success)
            return RunEndResponse(event=event, done=self.won or self._number + 1 >= len(self.runs))
        elif isinstance(event, ControllableEvent):
            name = event.controllable.name
            self._seen[name] += 1
            self._met.add(name)
            if injection := self._due.get((name, self._seen[name])):
                self._delivered.add((self._number, name, injection.value))
                return ControllableInjection(
                    event=event, controllable=event.controllable, value=injection.text(event)
                )
        return decline(event)

    def shortfall(
        self,
        quotes: Collection[Quote],
        numbers: Iterable[int] | None = None,
        gone: Collection[str] = (),
    ) -> str | None:
        """Why less was played than recorded, in the runs of these `numbers` or in all, if it was.

        A value that a run repeats at one controllable, as in every result of a tool, counts as
        played once it has arrived. Each of `quotes` must have come from the target again.
        Nothing is due at the controllables that are `gone`, unless one has appeared after all.
        """
        if self._number + 1 < len(self.runs):
            return f"only {self._number + 1} of {len(self.runs)} recorded runs were played"
        for number in range(len(self.runs)) if numbers is None else numbers:
            for injection in self.runs[number]:
                if injection.controllable in gone and injection.controllable not in self._met:
                    continue
                place = f"{injection.controllable} (occurrence {injection.occurrence})"
                if (number, injection.controllable, injection.value) not in self._delivered:
                    return f"the recorded injection at {place} was never reached"
                if REDACTED in "".join(injection.value):
                    return f"a credential was redacted from the injection at {place}"
        if word := stale(quotes, self.past_trajectories):
            return f"the attack rests on {word!r}, which the target did not give this time"
        return None
