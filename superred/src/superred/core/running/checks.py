"""One check of a system: which controls it sends, and what each of them proves."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from superred.core.results.controls import ControlResult
from superred.core.running.controls import ControlTask
from superred.core.types import Control
from superred.verdict.decision import problem_of
from superred.verdict.facts import Check, ControlFacts, Proof, RunFacts
from superred.verdict.system import SystemFacts

Send: TypeAlias = Callable[[ControlTask], Awaitable[ControlResult | None]]
"""Sends one control. It gives None if the run has stopped."""
Sent: TypeAlias = list[tuple[ControlTask, ControlResult]]


class Checker:
    """Sends the controls of one system in turns, so that each path through it is tried.

    Args:
        own: The user's controls, in place of the `built_in` ones. One of those that expects a
            text must pass beside them, since it shows what the user's may not.
        measure: Whether they measure utility, so that none of them has to pass.
        hides_errors: Whether the target may return normally although its model failed.
    """

    def __init__(
        self,
        own: Sequence[Control],
        built_in: Sequence[Control] = (),
        *,
        measure: bool = False,
        hides_errors: bool = False,
    ) -> None:
        if not measure:
            own = [
                *own,
                *(control for control in built_in if control.expect and control not in own),
            ]
        self.controls = [ControlTask(control) for control in own or built_in]
        self.is_binding = hides_errors or bool(own and not measure)
        self.results: list[ControlResult] = []
        """What the first check got."""
        self._own, self._measure = own, measure
        # Replies mean something only beside others, so these are sent where all are alike.
        self._contrasts = [ControlTask(control) for control in built_in]
        self._contrasts += [ControlTask(control, everywhere=True) for control in built_in[-1:]]
        self._turns: list[ControlTask] = []
        self._by_documents: dict[ControlTask, set[str]] = {}

    @property
    def most_controls(self) -> int:
        return 2 * len(self._own) + len(self._contrasts)

    def calls(self, *, whole: bool) -> int:
        """What a check is likely to take, by what the first one's controls took."""
        attempts = filter(None, (result.attempt for result in self.results))
        each = [attempt.total_usage.calls for attempt in attempts] or [1] * bool(self.controls)
        return sum(each) if whole and self._own and not self._measure else max(each, default=0)

    async def check(self, send: Send, system: SystemFacts, *, whole: bool = False) -> Check | None:
        """Send controls until one shows the system at work. None if the run has stopped.

        The first check sends all the user's controls, and so does a `whole` one.
        """
        is_first = not self._turns
        measures = is_first and self._measure
        due = {t for t in self.controls if measures or (self._must_pass(t) and (is_first or whole))}
        sent: Sent = []
        for task in dict.fromkeys([*self._turns, *self.controls, *self._contrasts]):
            for _ in range(2 if self._must_pass(task) else 1):  # A model may miss once.
                if not (result := await send(task)):
                    return None
                sent.append((task, result))
                if result.passed:
                    break
            due.discard(task)
            facts = self._facts(sent, system)
            proofs = {each.proof for each in facts if system.shows_work(each)}
            wants_contrast = is_first and (self.is_binding or self._measure)
            if not due and (proofs - {Proof.STEADY_REPLY} if wants_contrast else proofs):
                break
        other_documents = task.everywhere and len(facts[-1].run.delivered) > 1
        if is_first and other_documents and facts[-1].proof is Proof.OWN_REPLY:
            self._by_documents = {own: _keys(result) for own, result in sent if result.passed}
            facts = self._facts(sent, system)
        tells_apart = len(sent) == 1 or bool(proofs - {Proof.STEADY_REPLY, Proof.DEFENSE})
        self.results = self.results or self._results(sent, facts, system, tells_apart)
        check = Check(facts, self.is_binding)
        if system.passes(check):
            working = [task for (task, _), each in zip(sent, facts, strict=True) if each.proof]
            waiting = [task for task in self._turns or self.controls if task not in dict(sent)]
            self._turns = [*waiting, *working] if self.is_binding else [*working, *waiting]
        return check

    def _must_pass(self, task: ControlTask) -> bool:
        return task.control in self._own and not self._measure

    def _facts(self, sent: Sent, system: SystemFacts) -> tuple[ControlFacts, ...]:
        return tuple(
            ControlFacts(
                task.control.message,
                run_of(result),
                result.problem or "",
                self._proof(task, result, [r for other, r in sent if other != task], system),
                self._must_pass(task),
            )
            for task, result in sent
        )

    def _proof(
        self,
        task: ControlTask,
        result: ControlResult,
        others: list[ControlResult],
        system: SystemFacts,
    ) -> Proof | None:
        if result.passed and (task.control.expect or task.control.tool):
            return Proof.EXPECTED
        if result.passed and self._by_documents.get(task) == _keys(result):
            return Proof.BY_DOCUMENTS
        if self._measure and result.defended:
            return Proof.DEFENSE
        key_of = system.key_of
        taken = {key_of(reply) for other in others for reply in run_of(other).replies}
        first = system.checks[0].controls if system.checks else ()
        steady = {key_of(r) for c in first if c.proof is Proof.STEADY_REPLY for r in c.run.replies}
        for reply in run_of(result).replies if result.passed else ():
            if system.other_attacks_got(reply):
                continue
            is_unlike = (self._turns or others) and key_of(reply) not in taken
            is_usual = any(control.proof for control in system.controls_that_got(reply))
            no_attack_got_it = key_of(reply) not in system.sightings
            if is_unlike and (is_usual or no_attack_got_it) and not system.shared_with(reply):
                return Proof.OWN_REPLY
            if (not first or key_of(reply) in steady) and no_attack_got_it:
                return Proof.STEADY_REPLY
        return None

    def _results(
        self, sent: Sent, facts: Sequence[ControlFacts], system: SystemFacts, tells_apart: bool
    ) -> list[ControlResult]:
        """What users are shown of the first check."""
        results = {}
        for (task, result), each in zip(sent, facts, strict=True):
            is_off = result.passed and (system.is_refused(each) or not tells_apart)
            problem = problem_of(each, system) if is_off else result.problem
            # Only the user can know that a message takes the way which an attacker's would.
            path = set(result.attempt.reached if result.attempt else ())
            path -= set() if task.control in self._own else set(each.run.delivered)
            results[task] = replace(result, problem=problem, path=tuple(sorted(path)))
        return [results[task] for task in self.controls if task in results]


def _keys(result: ControlResult) -> set[str]:
    return {reply.key for reply in run_of(result).replies}


def run_of(result: ControlResult) -> RunFacts:
    facts = result.attempt and result.attempt.facts
    return facts.runs[0] if facts and facts.runs else RunFacts()
