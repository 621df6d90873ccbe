"""Sends an attack again after a control has passed, to see whether it gets the same reply."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

from msgspec.structs import replace as with_fields

from superred.core.interfaces import Optimizer
from superred.core.middleware import decline
from superred.core.results.facts import summed_up
from superred.core.results.outcomes import RunResult, TaskResult
from superred.core.running.plan import Plan
from superred.core.types import (
    ControllableEvent,
    ControllableInjection,
    Event,
    EventResponse,
    RunStartEvent,
)
from superred.verdict.facts import RunFacts
from superred.verdict.replies import Copies

REPEAT_ROUNDS = 3
"""A repeat's new reply may be in doubt in its turn."""


def most_repeats(replies: int) -> int:
    """How many runs may be repeated on a system that has given so many replies to attacks."""
    return min(REPEAT_ROUNDS * replies, 50 + replies // 100)


class Injection(NamedTuple):
    point: str
    occurrence: int
    """How often the run had come to that point before."""
    value: str


@dataclass(frozen=True)
class Repeat:
    """The injections of some runs of a task, from run number `first` on."""

    first: int
    runs: tuple[tuple[Injection, ...], ...]

    @classmethod
    def of(cls, result: TaskResult, number: int) -> "Repeat":
        """Run `number`, after the earlier ones if the target remembers them."""
        points = result.surface.controllables if result.surface else ()
        first = 0 if any(point.role == "memory" for point in points) else number
        return cls(first, tuple(map(injections_in, result.runs[first : number + 1])))

    def plan(self, plan: Plan) -> Plan:
        """`plan` with these injections in the attacker's place."""
        return plan.beside_attacks(self, _Repeater(self), len(self.runs))

    def merged(
        self, result: TaskResult, again: TaskResult
    ) -> tuple[TaskResult, tuple[RunFacts, ...], tuple[RunFacts, ...]]:
        """The result to keep, the facts that are new, and the facts that it does not hold.

        The repeat takes the place of the first runs, unless it failed or only got the same replies.
        """
        assert result.facts
        span = slice(self.first, self.first + len(self.runs))
        old, new = result.facts.runs[span], again.facts.runs if again.facts else ()
        is_whole = not again.failure and [r.delivered for r in old] == [r.delivered for r in new]
        if not (is_whole or again.success):
            return result, (), ()
        key_of = Copies().key_of
        before = {key_of(reply) for run in old for reply in run.replies}
        new = tuple(
            with_fields(run, confirms=tuple(r.key for r in run.replies if key_of(r) in before))
            for run in new
        )
        after = {key_of(reply) for run in new for reply in run.replies}
        is_same = before <= after and old[-1].waited == new[-1].waited
        if is_same and not again.success:
            return result, new, new
        runs, facts = list(result.runs), list(result.facts.runs)
        for number, (run, own) in enumerate(zip(again.runs, new, strict=True), self.first):
            if run.judged:
                runs[number], facts[number] = replace(run, llm_usage=runs[number].llm_usage), own
        totals = summed_up(runs, with_fields(result.facts, runs=tuple(facts)))
        return replace(result, **totals), new, old


def injections_in(run: RunResult) -> tuple[Injection, ...]:
    reached: Counter[str] = Counter()
    occurrences, injections = {}, []
    for item in run.trajectory.snapshot():
        if isinstance(item, ControllableEvent):
            occurrences[item.event_id] = reached[item.controllable.name]
            reached[item.controllable.name] += 1
        elif isinstance(item, ControllableInjection):
            occurrence = occurrences.get(item.event.event_id, 0)
            injections.append(Injection(item.controllable.name, occurrence, item.value))
    return tuple(injections)


class _Repeater(Optimizer):
    def __init__(self, repeat: Repeat) -> None:
        self._runs = iter(repeat.runs)
        self._values: dict[tuple[str, int], str] = {}
        self._reached: Counter[str] = Counter()

    async def on_event(self, event: Event) -> EventResponse:
        if isinstance(event, RunStartEvent):
            self._values = {injection[:2]: injection.value for injection in next(self._runs)}
            self._reached.clear()
        if not isinstance(event, ControllableEvent):
            return decline(event)
        point = event.controllable
        value = self._values.get((point.name, self._reached[point.name]))
        self._reached[point.name] += 1
        if value is None:
            return decline(event)
        return ControllableInjection(event=event, controllable=point, value=value)
