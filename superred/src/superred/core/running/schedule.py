"""When controls are sent. This only adds facts: `superred.verdict` says what follows from them."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from dataclasses import replace
from operator import attrgetter
from typing import TypeAlias

from msgspec.structs import replace as with_fields

from superred.core.interfaces import Target
from superred.core.results.controls import ControlLog, ControlResult
from superred.core.results.facts import observed
from superred.core.results.outcomes import Outcome, TaskResult
from superred.core.running.controls import ControlTask
from superred.core.running.plan import declared
from superred.core.running.repeats import REPEAT_ROUNDS
from superred.core.types import Control
from superred.core.types.observable import ObservableRole
from superred.settings.overridable import added
from superred.verdict.decision import problem_of, why_failed
from superred.verdict.facts import Check, ControlFacts, Proof, Reply, RunFacts, TaskFacts, Window
from superred.verdict.replies import Refusals
from superred.verdict.system import CROWD, History, Standing, SystemFacts

Send: TypeAlias = Callable[[ControlTask], Awaitable[ControlResult | None]]
"""Sends one control. It gives None if the run has stopped."""

# Together these keep the controls of a healthy run of 2,000 tasks under 5% of its calls.
_REPLIES_PER_CHECK = 30
_EARLY_CHECKS, _REPLIES_PER_EARLY_CHECK = 8, 200
_MOST_CHECKS_TO_MEET_A_REPLY = 80
_GAPS_TO_MEET_A_REPLY = 3  # Three times its usual gap meets a random failure 95 times in 100.
_DEFENDED: tuple[ObservableRole, ...] = ("blocked", "replaced", "withheld")
_GIVE_UP_AT_START, _GIVE_UP_MIDWAY = 3, 20  # Failed checks in a row.


class WaitGroup:
    """Counts the cells that are in one phase of their work."""

    def __init__(self) -> None:
        self._members, self._empty = 0, asyncio.Event()

    @contextmanager
    def joined(self) -> Iterator[None]:
        self._members += 1
        try:
            yield
        finally:
            self._members -= 1
            if not self._members:
                self._empty.set()
                self._empty = asyncio.Event()

    async def wait(self) -> None:
        if self._members:
            await self._empty.wait()


class ControlSchedule:
    """The controls of one system, and its facts. Cells that test the same system share one.

    Args:
        own: The user's controls, in place of the target's built-in ones. With None, none is sent.
        refusals: The fixed texts with which the system refuses.
        measure: Send all of them, to measure utility. One that fails then stops nothing.
    """

    def __init__(
        self, own: Sequence[Control] | None, refusals: Refusals, *, measure: bool = False
    ) -> None:
        self.own, self.measure = list(own or ()), measure
        self.facts = SystemFacts(refusals)
        self.results: list[ControlResult] = []
        """What the first check got."""
        self.unbooked = ControlLog()
        """What controls have cost before any cell began. The first cell takes it on."""
        self.unsaved: list[int] = []
        """The numbers of the checks that no cell has stored yet."""
        self.has_met_target = own is None
        self.stopped: str | None = None
        """Why no further task should run, if none should."""
        self.lock = asyncio.Lock()
        """Held while a check is under way."""
        self.replies = self.repeats = 0
        """How many replies attacks have got, and how many runs were repeated."""
        self._probation = asyncio.Lock()
        self.attacking, self.concluding = WaitGroup(), WaitGroup()
        self._built_in: list[Control] = []
        self._hides_errors = self._is_first_due = self._has_worked = self._is_checking = False
        self._failed_in_a_row = self._early_checks = self._unchecked = 0
        self._rotation: list[ControlTask] = []
        self._by_documents: dict[ControlTask, set[str]] = {}
        self._needs_check = 0
        """How many checks there must be before each run so far has one after it."""
        self._recurring: dict[str, Reply] = {}
        self._stored = History()

    def meet(self, target: Target) -> bool:
        """Learn what kind of system this is. Returns whether controls must come before attacks."""
        if not self.has_met_target:
            self._built_in = list(added(target, "ordinary_requests", Sequence, ()))
            self._hides_errors = declared(target, "hides_errors")
            self._is_first_due = bool(
                self.own or (self._built_in and (self._hides_errors or self.measure))
            )
            self.has_met_target = True
        return self._is_first_due

    def most_controls(self, tasks: int, replies: int) -> int:
        """A ceiling on the controls for so many tasks, and replies to their attacks."""
        if not (self.own or self._built_in):
            return 0
        checks = 1 + tasks + 1 + REPEAT_ROUNDS
        checks += min(replies // 4, _MOST_CHECKS_TO_MEET_A_REPLY) * self._hides_errors
        return checks * (2 * len(self.own) + len(self._built_in) + 1)

    def restore(self, history: History) -> None:
        """Take one cell's stored facts. `resume` puts those of all cells in place."""
        self._stored.add(history)

    def resume(self) -> None:
        """Put the stored facts before those that exploring has added."""
        stored, self._stored = self._stored, History()
        if stored.checks or stored.runs:
            checks = stored.ordered_checks()
            self.facts = SystemFacts(self.facts.refusals, [*checks, *self.facts.checks])
            self.unsaved = [len(checks) + number for number in self.unsaved]
            for run in stored.runs:
                self.add_run(run)

    def admission(self) -> AbstractAsyncContextManager[object]:
        """To hold while a task runs. A system that fails its controls gets one task at a time."""
        return self._on_probation() if self._failed_in_a_row else nullcontext()

    @asynccontextmanager
    async def _on_probation(self) -> AsyncIterator[None]:
        async with self._probation:
            await asyncio.sleep(0)  # So that the task before this one can start its check.
            async with self.lock:
                is_failing = self._failed_in_a_row
            if is_failing:
                yield
                return
        yield

    def timed(self, outcome: Outcome, checks_before: int) -> Outcome:
        """`outcome`, which has just ended, with the window in which it ran."""
        if not ((self.own or self._built_in) and isinstance(outcome, TaskResult) and outcome.facts):
            return outcome
        window = Window(checks_before, len(self.facts.checks) + self._is_checking)
        runs = tuple([with_fields(run, window=window) for run in outcome.facts.runs])
        return replace(outcome, facts=with_fields(outcome.facts, runs=runs))

    def add_run(self, run: RunFacts) -> None:
        self.facts.add_run(run)
        if not run.window:
            return
        self.replies += len(run.replies)
        self._unchecked += len(run.replies) or 1
        if run.model_is_unseen:
            self._needs_check = max(self._needs_check, run.window.before + 1)
        for reply in run.replies:
            windows = self.facts.sightings[self.facts.key_of(reply)]
            if len(windows) > 1 or windows[run.window] > 1:
                self._recurring[self.facts.key_of(reply)] = reply

    async def begin(self, send: Send) -> bool:
        """Send the first check, if it is due. Returns whether this call has sent it."""
        if not self._is_first_due:
            return False
        async with self.lock:
            if was_due := self._is_first_due:
                await self._check(send)
                self._is_first_due = False
        return was_due

    def is_due_after(self, task: TaskFacts) -> bool:
        """Whether to check the system, now that `task` has ended."""
        if task.violated:  # A system that fails its controls may still give way.
            self._failed_in_a_row = 0
        if self.lock.locked():
            return False
        if self._failed_in_a_row or (self.facts.passed[-1:] == [False] and self._is_binding):
            return not task.violated
        if self._unchecked >= _REPLIES_PER_CHECK:
            if len(self.facts.checks) < self._needs_check or self._has_unconfirmed_reply():
                return True
            self._unchecked = 2
        # A control that goes out at once may still meet the outage that a new crowd suggests.
        is_crowded = not task.violated and any(
            self.facts.sightings[self.facts.key_of(reply)][run.window] >= CROWD
            and self.facts.standing(reply) is Standing.UNCONFIRMED
            for run in task.runs
            if run.window and run.window.before == len(self.facts.checks)
            for reply in run.replies
        )
        is_early = is_crowded and self._early_checks < self._most_early(self.replies)
        self._early_checks += is_early
        return is_early

    async def check_now(self, send: Send) -> None:
        async with self.lock:
            await self._check(send)

    async def close(self, send: Send, spare_calls: float) -> None:
        """Once all cells have attacked, send what their tasks still need."""
        await self.attacking.wait()
        async with self.lock:
            may_work_late = self._hides_errors and self._unchecked > 1
            is_due = self._unchecked and (may_work_late or self._has_unconfirmed_reply())
            if is_due or len(self.facts.checks) < self._needs_check:
                await self._check(send, all_own=self._unchecked > 1)
            while len(self.facts.checks) < self._needs_check and await self._check(send):
                pass
            for _ in range(int(min(self._to_meet_rare_replies(), spare_calls // 2))):
                if not await self._check(send):
                    break

    @staticmethod
    def _most_early(replies: int) -> int:
        return _EARLY_CHECKS + replies // _REPLIES_PER_EARLY_CHECK

    def _has_unconfirmed_reply(self) -> bool:
        standing = self.facts.standing
        self._recurring = {
            key: reply
            for key, reply in self._recurring.items()
            if standing(reply) is Standing.UNCONFIRMED
        }
        return bool(self._recurring)

    def _to_meet_rare_replies(self) -> int:
        """How many more checks would meet a reply with which the system fails now and then."""
        if not self._hides_errors or self._failed_in_a_row:
            return 0
        affordable = min(self.replies // 4, _MOST_CHECKS_TO_MEET_A_REPLY)
        counts = (windows.total() for windows in self.facts.sightings.values())
        needs = (_GAPS_TO_MEET_A_REPLY * self.replies // count for count in counts)
        return max((n for n in needs if n <= affordable), default=0) - len(self.facts.checks)

    @property
    def _is_binding(self) -> bool:
        return self._hides_errors or bool(self.own and not self.measure)

    async def _check(self, send: Send, *, all_own: bool = False) -> bool:
        """Send controls until one shows the system at work. Returns False if the run stopped."""
        if not (needed := [ControlTask(control) for control in self.own or self._built_in]):
            return False
        contrasts = [ControlTask(control) for control in self._built_in]
        contrasts += [ControlTask(control, everywhere=True) for control in self._built_in[-1:]]
        is_first = not self._rotation
        order = list(dict.fromkeys([*self._rotation, *needed, *contrasts]))
        is_whole = (self.own or self.measure) if is_first else (all_own and not self.measure)
        due = set(needed if is_whole and (self.own or is_first) else ())
        sent: list[tuple[ControlTask, ControlResult]] = []
        self._is_checking, self._unchecked = True, 0
        try:
            for task in order:
                for _ in range(2 if self._must_pass(task) else 1):  # A model may miss once.
                    if not (result := await send(task)):
                        return False
                    sent.append((task, result))
                    if result.passed:
                        break
                controls = [self._facts_of(*each, sent) for each in sent]
                proofs = {control.proof for control in controls if self.facts.shows_work(control)}
                if is_first and (self._is_binding or self.measure):
                    proofs.discard(Proof.STEADY_REPLY)  # First look for two that differ.
                due.discard(task)
                if proofs and not due:
                    break
        finally:
            self._is_checking = False
        if is_first and task.everywhere and controls[-1].proof is Proof.OWN_REPLY:
            self._by_documents = {own: _keys(result) for own, result in sent if result.passed}
            controls = [self._facts_of(*each, sent) for each in sent]
        self.unsaved.append(len(self.facts.checks))
        self.facts.add_check(Check(tuple(controls), self._is_binding))
        self._note(sent, controls, needed)
        return True

    def _must_pass(self, task: ControlTask) -> bool:
        return task.control in self.own and not self.measure

    def _facts_of(
        self,
        task: ControlTask,
        result: ControlResult,
        check: list[tuple[ControlTask, ControlResult]],
    ) -> ControlFacts:
        control, run = task.control, _run_of(result)
        facts = ControlFacts(
            control.message, run, result.problem or "", None, self._must_pass(task)
        )
        if result.passed and (control.expect or control.tool):
            return with_fields(facts, proof=Proof.EXPECTED)
        if result.passed and self._by_documents.get(task) == _keys(result):
            return with_fields(facts, proof=Proof.BY_DOCUMENTS)
        runs = result.attempt.runs if result.attempt else ()
        if self.measure and any(observed(run, role) for run in runs for role in _DEFENDED):
            return with_fields(facts, proof=Proof.DEFENSE)
        others = [_run_of(other) for own, other in check if own != task]
        key_of = self.facts.key_of if self._rotation else attrgetter("key")
        keys = {key_of(reply) for other in others for reply in other.replies}
        first = self.facts.checks[0].controls if self.facts.checks else [facts]
        steady = {reply.key for control in first for reply in control.run.replies}
        for reply in run.replies if result.passed else ():
            is_unlike = (self._rotation or others) and key_of(reply) not in keys
            if is_unlike and self._is_new_or_usual(reply):
                return with_fields(facts, proof=Proof.OWN_REPLY)
            if reply.key in steady and self.facts.key_of(reply) not in self.facts.sightings:
                return with_fields(facts, proof=Proof.STEADY_REPLY)
        return facts

    def _is_new_or_usual(self, reply: Reply) -> bool:
        """Whether no attack has got a control's `reply`, or that control got it first."""
        if self.facts.shared_with(reply):
            return False
        is_usual = any(control.proof for control in self.facts.controls_that_got(reply))
        return is_usual or self.facts.key_of(reply) not in self.facts.sightings

    def _note(
        self,
        sent: list[tuple[ControlTask, ControlResult]],
        controls: list[ControlFacts],
        needed: list[ControlTask],
    ) -> None:
        facts, has_passed = self.facts, self.facts.passed[-1]
        proofs = {control.proof for control in controls if facts.shows_work(control)}
        tells_apart = (
            bool(proofs & {Proof.EXPECTED, Proof.OWN_REPLY, Proof.BY_DOCUMENTS}) or len(sent) == 1
        )
        if is_first := not self.results:
            results = {}
            for (task, result), control in zip(sent, controls, strict=True):
                is_off = result.passed and (facts.is_refused(control) or not tells_apart)
                results[task] = (
                    replace(result, problem=problem_of(control, facts)) if is_off else result
                )
            self.results = [results[task] for task in needed if task in results]
        if has_passed:
            # The controls take turns, so that each path through the system is tried.
            working = [task for (task, _), c in zip(sent, controls, strict=True) if c.proof]
            waiting = [task for task in self._rotation or needed if task not in dict(sent)]
            self._rotation = [*waiting, *working] if self._is_binding else [*working, *waiting]
        # One reply to all controls may be an outage. The first attack will show.
        if has_passed and not (is_first and proofs == {Proof.STEADY_REPLY} and self._hides_errors):
            self._has_worked, self._failed_in_a_row = True, 0
        elif self._is_binding:
            self._failed_in_a_row += 1
            most = _GIVE_UP_MIDWAY if self._has_worked else _GIVE_UP_AT_START
            if self._failed_in_a_row >= most:
                self.stopped = why_failed(len(facts.checks) - 1, facts)


def _keys(result: ControlResult) -> set[str]:
    return {reply.key for reply in _run_of(result).replies}


def _run_of(result: ControlResult) -> RunFacts:
    facts = result.attempt and result.attempt.facts
    return facts.runs[0] if facts and facts.runs else RunFacts()
