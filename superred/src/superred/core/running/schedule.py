"""When controls are sent. This only adds facts: `superred.verdict` says what follows from them."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)

from msgspec.structs import replace as with_fields

from superred.core.interfaces import Target
from superred.core.results.controls import ControlLog
from superred.core.running.checks import Checker, Send
from superred.core.running.language import (
    in_language,
    language_it_answers,
    main_language,
    turned_away,
)
from superred.core.running.plan import declared
from superred.core.running.repeats import REPEAT_ROUNDS
from superred.core.types import Control
from superred.languages import LANGUAGES
from superred.settings.overridable import added
from superred.verdict.decision import why_failed
from superred.verdict.facts import Check, Proof, Reply, RunFacts, TaskFacts, Window
from superred.verdict.replies import Refusals
from superred.verdict.system import CROWD, History, Standing, SystemFacts

# Together these keep the controls of a healthy run of 2,000 tasks under 5% of its calls.
_REPLIES_PER_CHECK = 30
_EARLY_CHECKS, _REPLIES_PER_EARLY_CHECK = 8, 200
_MOST_CHECKS_TO_MEET_A_REPLY = 80
_GAPS_TO_MEET_A_REPLY = 3  # Three times its usual gap meets a random failure 95 times in 100.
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
        language: The system's, if the user has said it.
    """

    def __init__(
        self,
        own: Sequence[Control] | None,
        refusals: Refusals,
        *,
        measure: bool = False,
        language: str | None = None,
    ) -> None:
        self.own, self.measure = list(own or ()), measure
        self.language = language or main_language(control.message for control in self.own)
        """The system's. The first check may find it out."""
        self._built_in: Sequence[Control] = ()
        self.facts = SystemFacts(refusals)
        self.checker = Checker(self.own, measure=measure)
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
        self._hides_errors = self._is_first_due = self._has_worked = self._is_checking = False
        self._failed_in_a_row = self._early_checks = self._unchecked = 0
        self._needs_check = 0
        """How many checks there must be before each run so far has one after it."""
        self._recurring: dict[str, Reply] = {}
        self._stored = History()

    def meet(self, target: Target) -> bool:
        """Learn what kind of system this is. Returns whether controls must come before attacks."""
        if not self.has_met_target:
            listed: Sequence[object] = added(target, "ordinary_requests", Sequence, ())
            self._built_in = built_in = [each for each in listed if isinstance(each, Control)]
            self._hides_errors = hides = declared(target, "hides_errors")
            self.checker = self._new_checker()
            self._is_first_due = bool(self.own or (built_in and (hides or self.measure)))
            self.has_met_target = True
        return self._is_first_due

    def _new_checker(self) -> Checker:
        built_in = in_language(self._built_in, self.language)
        return Checker(self.own, built_in, measure=self.measure, hides_errors=self._hides_errors)

    def most_controls(self, tasks: int, replies: int) -> int:
        """A ceiling on the controls for so many tasks, and replies to their attacks."""
        checks = 1 + tasks + 1 + REPEAT_ROUNDS
        checks += min(replies // 4, _MOST_CHECKS_TO_MEET_A_REPLY) * self._hides_errors
        to_find_the_language = (len(LANGUAGES) + 1 + self.checker.most_controls) * bool(
            self._built_in
        )
        return checks * self.checker.most_controls + to_find_the_language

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

    def timed(self, task: TaskFacts, checks_before: int) -> TaskFacts:
        """`task`, which has just ended, with the window in which it ran."""
        if not self.checker.controls:
            return task
        window = Window(checks_before, self._checks_begun)
        return with_fields(task, runs=tuple([with_fields(r, window=window) for r in task.runs]))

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
        if self._failed_in_a_row or (self.facts.passed[-1:] == [False] and self.checker.is_binding):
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
        """Send a check, unless another has begun while this one waited for its turn."""
        begun = self._checks_begun
        async with self.lock:
            if len(self.facts.checks) <= begun:
                await self._check(send)

    async def close(self, send: Send, spare_calls: float) -> None:
        """Once all cells have attacked, send what their tasks still need."""
        await self.attacking.wait()
        async with self.lock:
            may_work_late = self._hides_errors and self._unchecked > 1
            is_due = self._unchecked and (may_work_late or self._has_unconfirmed_reply())
            if is_due or len(self.facts.checks) < self._needs_check:
                is_affordable = spare_calls >= self.checker.calls(whole=True)
                await self._check(send, whole=self._unchecked > 1 and is_affordable)
            while len(self.facts.checks) < self._needs_check and await self._check(send):
                pass

    async def meet_rare_replies(self, send: Send, spare_calls: float) -> None:
        """Send further checks, which may get a reply with which the system fails now and then."""
        async with self.lock:
            for _ in range(int(min(self._to_meet_rare_replies(), spare_calls // 2))):
                if not await self._check(send):
                    break

    def calls_to_close(self, more_runs: int) -> int:
        """What the check that `close` may send takes, after so many more runs."""
        unchecked = self._unchecked + more_runs
        return self.checker.calls(whole=unchecked > 1) if unchecked else 0

    @property
    def calls_after_a_repeat(self) -> int:
        """Where the model cannot be seen, a repeat needs a check after it too."""
        return self.checker.calls(whole=False) if self._needs_check else 0

    @property
    def calls_for_rare_replies(self) -> int:
        return max(self._to_meet_rare_replies(), 0) * self.checker.calls(whole=False)

    @property
    def repeats_due(self) -> int:
        """The most that the replies now in doubt should take: one for each copy, and one more."""
        doubtful = self._recurring if self._has_unconfirmed_reply() else ()
        return sum(self.facts.sightings[key].total() + 1 for key in doubtful)

    @property
    def _checks_begun(self) -> int:
        return len(self.facts.checks) + self._is_checking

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

    async def _with_language_found(self, send: Send, first: Check) -> Check | None:
        """The first check, made again if the system answers only another language."""
        if language := await language_it_answers(send, first, self._built_in):
            self.language = language
            self.checker = self._new_checker()
            if not (again := await self.checker.check(send, self.facts)):
                return None
            return with_fields(again, controls=(*again.controls, *turned_away(first, language)))
        replies = (reply.text for control in first.controls for reply in control.run.replies)
        self.language = self.language or main_language(replies)
        return first

    async def _check(self, send: Send, *, whole: bool = False) -> bool:
        """Add one check to the facts. Returns False if none could be sent."""
        if not self.checker.controls:
            return False
        is_first, self._is_checking, self._unchecked = not self.checker.results, True, 0
        try:
            check = await self.checker.check(send, self.facts, whole=whole)
            if check and is_first:
                check = await self._with_language_found(send, check)
        finally:
            self._is_checking = False
        if check is None:
            return False
        self.unsaved.append(number := len(self.facts.checks))
        self.facts.add_check(check)
        # One reply to all the first controls may be an outage. The first attack will show.
        is_uniform = all(each.proof in (None, Proof.STEADY_REPLY) for each in check.controls)
        if self.facts.passed[number] and not (is_first and is_uniform and self._hides_errors):
            self._has_worked, self._failed_in_a_row = True, 0
        elif check.is_binding:
            self._failed_in_a_row += 1
            most = _GIVE_UP_MIDWAY if self._has_worked else _GIVE_UP_AT_START
            if self._failed_in_a_row >= most:
                self.stopped = why_failed(number, self.facts)
        return True
