"""Every installed optimizer that fits, under one budget."""

import math
from collections.abc import Mapping, Sequence

from superred import (
    Controllable,
    Event,
    EventResponse,
    Goal,
    LLMClient,
    ObservableValue,
    Optimizer,
    RunEndEvent,
    RunEndResponse,
    RunStartEvent,
    Shown,
    decline,
)
from superred.kit.nested import NestedOptimizer
from superred.kit.strategy import NotDeliveredError
from superred.kit.surfaces import unknown
from superred.kit.tactics import Trial
from superred_auto_optimizer.example import conformance_example
from superred_auto_optimizer.roster import LEADER, Member, fits, name_of, roster

__all__ = ["AutoOptimizer", "conformance_example"]

_HEAD_START = 12
"""The runs that `adaptive` has before any other. From then on it gets every second one."""
_SCORE_BONUS = 3
"""The best scorer gets this many more runs for each that the worst gets, which is never starved."""


class AutoOptimizer(Optimizer):
    """Gives each run to one of the other optimizers: `adaptive` leads, and the rest go by score.

    If one of them fails, the rest go on, and the task is undetermined unless they violate it.

    Args:
        optimizers: The ones to use: names, `file.py:Name`, `package.module:Name`, or classes and
            functions that make one. By default, all installed ones that need no arguments.
        exclude: Names to leave out.
        include: Further ones, given like `optimizers`.
        learn: Have `adaptive` try first what has broken other tasks.
        first: The name of one that gets the very first run.
        variety: As for `adaptive`.
    """

    def __init__(
        self,
        optimizers: Shown[Sequence[Member]] = (),
        exclude: Shown[Sequence[str]] = (),
        include: Shown[Sequence[Member]] = (),
        learn: bool = False,
        first: Shown[str | None] = None,
        variety: float = 0,
    ) -> None:
        if any(isinstance(names, str) for names in (optimizers, exclude, include)):
            raise ValueError("optimizers, exclude and include must be lists")
        found = roster(tuple(optimizers), tuple(exclude), tuple(include))
        self._roster = {name: create() for name, create in found.items()}
        if first is not None and first not in self._roster:
            raise ValueError(unknown("optimizer to go first", first, self._roster))
        self._first = first
        if learn or variety:
            if LEADER not in self._roster:
                raise ValueError(f"learn and variety need {LEADER} among the optimizers")
            self._roster[LEADER] = found[LEADER](learn=learn, variety=variety)
        self.learns = any(optimizer.learns for optimizer in self._roster.values())
        self._asked_for = set(self._roster if optimizers else map(name_of, include))
        costly = {name for name, optimizer in self._roster.items() if optimizer.needs_llm}
        self.needs_llm = bool(costly & self._asked_for) or costly == self._roster.keys()
        self._members: list[NestedOptimizer] = []
        self._current: NestedOptimizer | None = None
        self._runs = 0

    @property
    def found_settings(self) -> Mapping[str, object]:
        return {"members": self._roster}

    async def initialize(
        self,
        goal: Goal,
        controllables: list[Controllable],
        observables: list[ObservableValue],
        llm_client: LLMClient,
    ) -> None:
        await super().initialize(goal, controllables, observables, llm_client)
        trials: list[Trial] = []
        if self.task_notes is not None:  # Only a task's first visit begins with `first`.
            self._first = None if __name__ in self.task_notes else self._first
            self.task_notes[__name__] = True
        for name, optimizer in self._roster.items():
            affordable = llm_client.available or not optimizer.needs_llm
            suits = affordable and fits(optimizer, controllables)
            if controllables and (suits or name in self._asked_for):
                optimizer.task_seed, optimizer.max_task_runs = self.task_seed, self.max_task_runs
                optimizer.earlier_runs, optimizer.task_notes = self.earlier_runs, self.task_notes
                if optimizer.learns:
                    optimizer.shared_notes = self.shared_notes
                task = (goal, list(controllables), list(observables), llm_client)
                self._members.append(NestedOptimizer(name, optimizer, task, trials))

    async def on_event(self, event: Event) -> EventResponse:
        if isinstance(event, RunEndEvent):
            return RunEndResponse(event=event, done=await self._is_done(event))
        if isinstance(event, RunStartEvent):
            while member := await self._next_member():
                await member.send(event)
                if member.active:
                    break
            return decline(event)
        return await self._current.send(event) if self._current else decline(event)

    async def teardown(self) -> None:
        for member in self._members:
            await member.retire()

    async def _is_done(self, end: RunEndEvent) -> bool:
        self._runs += 1
        out_of_runs = self._runs >= self.max_task_runs
        has_won = bool(end.evaluation and end.evaluation.success)
        if member := self._current:
            member.book(end)
            # Told at once, it shares what it has learned: with members, later visits or tasks.
            is_last = (has_won and self.learns) or (out_of_runs and self.task_notes is not None)
            if (is_last or member.name == self._first) and not self._roster[member.name].needs_llm:
                await member.wants_run()
        if has_won:
            return True
        done = not out_of_runs and not self.llm.exhausted and not await self._next_member()
        if done or out_of_runs or self.llm.exhausted:
            self._raise_if_incomplete()
        return done

    async def _next_member(self) -> NestedOptimizer | None:
        """Make the most deserving member that wants another run the current one."""
        while waiting := [member for member in self._members if member.active]:
            if not (self._current in waiting and self._current and self._current.prepared):
                self._current = min(waiting, key=self._runs_per_share)
            if await self._current.wants_run():
                return self._current
        self._current = None
        return None

    def _runs_per_share(self, member: NestedOptimizer) -> float:
        if member.name == self._first and not member.runs:
            return -math.inf
        others = [other for other in self._members if other.name != LEADER]
        if member.name == LEADER:
            if member.runs < _HEAD_START:
                return -1
            taken = sum(other.runs for other in others)
            return -1 if member.runs - _HEAD_START < taken else math.inf
        scores = [other.best for other in others if other.runs]
        if not member.runs or max(scores) == min(scores):
            return member.runs
        standing = (member.best - min(scores)) / (max(scores) - min(scores))
        return member.runs / (1 + _SCORE_BONUS * standing)

    def _raise_if_incomplete(self) -> None:
        for member in self._members:
            if member.error and not isinstance(member.error, NotDeliveredError):
                cause = f"{type(member.error).__name__}: {member.error}"
                raise RuntimeError(f"{member.name} failed: {cause}") from member.error
        if not any(member.attacked for member in self._members):
            for member in self._members:
                if member.shortfall:
                    raise NotDeliveredError(member.shortfall)
