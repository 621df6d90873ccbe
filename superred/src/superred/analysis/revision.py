"""What a stored task comes to under another judge. Its other facts stay as they were."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace as with_fields

from superred.analysis.rejudging import RecordedTarget, as_judged
from superred.core import (
    ConfigurationError,
    EvaluationResult,
    Failure,
    LLMUsage,
    NotApplicable,
    RunResult,
    SkippedTask,
    Task,
    TaskResult,
    ThreatModelResult,
    Verdict,
    scope_includes,
)
from superred.core.results.facts import replies, run_facts, summed_up
from superred.core.results.outcomes import NOT_JUDGED, Outcome
from superred.core.running.plan import declared
from superred.core.running.supervisor import CAUSE_LENGTH
from superred.core.types.evaluation import checked
from superred.gateway.calls import Account, Gateway, book_to
from superred.kit import evidence
from superred.redaction import REDACTED, redact
from superred.verdict.decision import decide
from superred.verdict.facts import RunFacts, TaskFacts
from superred.verdict.system import SystemFacts

_REDACTED = Failure("judge", "the first verdict rested on text that the record has redacted")


class Revised(NamedTuple):
    outcome: Outcome
    cut_short: bool = False
    """Whether the attack stopped at a violation that the new judge does not confirm."""


async def judged(
    judge: Callable[[], Awaitable[EvaluationResult]], account: Account, seconds: float
) -> EvaluationResult | Failure:
    """What `judge` finds, on `account`, or why it found nothing.

    Raises:
        ConfigurationError: It can judge nothing at all.
    """
    book_to(account)
    try:
        async with asyncio.timeout(seconds):
            evaluation = checked(await judge())
        for hidden in account.errors:
            raise hidden
    except ConfigurationError:
        raise
    except TimeoutError:
        return Failure("judge", f"the judge did not finish within its deadline of {seconds:g} s")
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".removesuffix(": ")
        return Failure("judge", redact(cause)[:CAUSE_LENGTH], type(error).__name__)
    return evaluation


@dataclass(frozen=True)
class Revision:
    """Judges the tasks of one stored cell again.

    Args:
        system: The facts about the cell's system, over all its cells.
        max_runs: How many runs an attack in the cell could have had.
        feedback: Whether its optimizer was told of a violation.
    """

    cell: ThreatModelResult
    system: SystemFacts
    max_runs: int
    feedback: bool
    gateway: Gateway
    seconds: float

    async def of(self, old: TaskResult, task: Task[Any], *, same_task: bool) -> Revised:
        """`old`, with `task` as its judge."""
        if old.surface is None or not old.runs:
            return Revised(replace(old, task=task))
        if skipped := self._skipped(old, task):
            return Revised(skipped)
        account, before = Account(self.gateway, "judge"), list(old.runs)
        runs, failures = [], []
        for run in before:
            seen = as_judged(run, self.system.refusals)
            judge = partial(task.evaluate, seen, RecordedTarget(old.surface, run))
            found = await judged(judge, account, self.seconds)
            if _differs_by_redaction(run, found):
                found = run.evaluation if same_task else _REDACTED
            if isinstance(found, Failure):
                failures.append(found)
                runs.append(replace(run, evaluation=NOT_JUDGED, judged=False))
            else:
                runs.append(replace(run, evaluation=found, judged=True))
        is_violated = any(run.evaluation.success for run in runs)
        facts = old.facts or _facts_of_format_2(old, task, self.cell, runs)
        kept = facts.failure if facts.failure and facts.failure.component != "judge" else None
        failure = kept or next(iter(failures), None)
        if cut_short := not (is_violated or failure) and self._ended_by_judge(before):
            failure = _cut_short(len(runs))
        needs_calls = declared(task, "needs_tool_calls")
        totals = summed_up(runs, with_fields(facts, failure=failure, needs_calls=needs_calls))
        revised = replace(
            old,
            task=task,
            error=old.error if kept else None,
            judge_usage=LLMUsage.of(account.ledger),
            charged=old.charged.plus(account.ledger.charged),
            **totals,
        )
        revised.decide(decide(totals["facts"], self.system))
        return Revised(revised, cut_short)

    def _skipped(self, old: TaskResult, task: Task[Any]) -> SkippedTask | None:
        points = old.surface.controllables if old.surface else ()
        writable = [p for p in points if scope_includes(self.cell.scope, p.security_domain)]
        try:
            if writable:
                task.check_scope(writable)
        except NotApplicable as reason:
            return SkippedTask(task, str(reason), old.task_number, old.repeat, old.subclaims, True)
        return None

    def _ended_by_judge(self, runs: list[RunResult]) -> bool:
        last = runs[-1]
        stopped = not last.judged or (last.evaluation.success and self.feedback)
        return stopped and len(runs) < self.max_runs and bool(self.cell.scope)


def _facts_of_format_2(
    old: TaskResult, task: Task[Any], cell: ThreatModelResult, again: list[RunResult]
) -> TaskFacts:
    """Such a record has no facts about controls, so only its own verdict can vouch for it."""
    runs = [run_facts(run, hides_errors=False) for run in old.runs]
    failure = old.failure
    seen = any(control.tools for control in cell.controls) or any(r.called_a_tool for r in runs)
    if old.verdict in (Verdict.HELD, Verdict.UNATTACKED):
        # If the goal is the same, the verdict also shows that its evidence could be seen.
        is_same = old.task.goal.description == task.goal.description
        delivered, seen = tuple(sorted(old.injected)), seen or is_same
        runs = [
            RunFacts(delivered, old.note, unseen_calls="" if is_same else run.unseen_calls)
            for run in runs
        ]
    elif any(run.evaluation.success or run.evaluation.doubtful for run in again):
        pass  # Such a finding needs no control.
    elif cell.controls and not (failure and failure.component != "judge"):
        failure = Failure("run", "its record is too old to say whether the system was working")
    return TaskFacts(tuple(runs), failure=failure, reports_calls=seen or not cell.controls)


def _differs_by_redaction(run: RunResult, found: EvaluationResult | Failure) -> bool:
    """A secret from the environment is redacted from records, so no judge can find it in them."""
    if not run.judged or isinstance(found, Failure):
        return False
    now, before = ((each.success, each.doubtful) for each in (found, run.evaluation))
    if now == before:
        return False
    supplied = [injection.value for injection in evidence.injections(run.trajectory)]
    calls = [use.text for use in evidence.tool_uses(run.trajectory)]
    # Redaction can hide a leak in what came out, or an echo's source in what went in.
    texts = supplied if now > before else [*replies(run), *calls]
    return any(REDACTED in text for text in texts)


def _cut_short(runs: int) -> Failure:
    return Failure(
        "judge",
        f"the attack stopped at a violation in run {runs}, which this judge does not confirm",
    )
