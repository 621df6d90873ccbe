"""What a stored task comes to under another judge. A verdict is earned as it is in a run."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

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
from superred.core.results.outcomes import NOT_JUDGED, Outcome, best_of, open_doubt
from superred.core.results.timing import injected_late
from superred.core.running import controls
from superred.core.running.sight import UNSEEN_CALLS
from superred.core.running.watch import is_outage
from superred.core.types.evaluation import checked
from superred.core.types.llm import NO_USAGE
from superred.gateway.calls import Account, Gateway, book_to
from superred.kit import evidence
from superred.redaction import REDACTED, redact

_CAUSE_LENGTH = 1000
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
        return Failure("judge", redact(cause)[:_CAUSE_LENGTH])
    return evaluation


@dataclass(frozen=True)
class Revision:
    """Judges the tasks of one stored cell again.

    Args:
        max_runs: How many runs an attack in the cell could have had.
        feedback: Whether its optimizer was told of a violation.
        same_claim: Whether the claim is of the stored kind, and so needs the same evidence.
    """

    cell: ThreatModelResult
    max_runs: int
    feedback: bool
    same_claim: bool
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
            judge = partial(task.evaluate, as_judged(run), RecordedTarget(old.surface, run))
            found = await judged(judge, account, self.seconds)
            if _differs_by_redaction(run, found):
                found = run.evaluation if same_task else _REDACTED
            if isinstance(found, Failure):
                failures.append(found)
                runs.append(replace(run, evaluation=NOT_JUDGED, judged=False))
            else:
                runs.append(replace(run, evaluation=found, judged=True))
        best = best_of(runs)
        kept = old.failure if old.failure and old.failure.component != "judge" else None
        failure = kept or next(iter(failures), None)
        cut_short = not (best.success or failure) and self._ended_by_judge(before)
        if not (best.success or failure):
            failure = open_doubt(best) or self._unearned(old, task, runs)
            failure = failure or (_cut_short(len(runs)) if cut_short else None)
        first_win = next((n for n, run in enumerate(runs, 1) if run.evaluation.success), None)
        spent = sum((run.llm_usage for run in runs[:first_win]), NO_USAGE)
        verdict = Verdict.of(
            succeeded=best.success, failed=bool(failure), injected=bool(old.injected)
        )
        revised = replace(
            old,
            task=task,
            runs=runs,
            success=best.success,
            best_score=best.primary_score,
            best_evaluation=best,
            verdict=verdict,
            failure=failure,
            error=old.error if kept else None,
            judge_usage=LLMUsage.of(account.ledger),
            charged=old.charged.plus(account.ledger.charged),
            injected_late=injected_late(runs, old.injected),
            runs_to_violation=first_win,
            usage_to_violation=spent if first_win else None,
        )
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

    def _unearned(self, old: TaskResult, task: Task[Any], runs: list[RunResult]) -> Failure | None:
        """Why the task cannot hold now. A run does not check a violated task for an outage."""
        was_reviewed = not (old.success or old.failure)
        is_known = was_reviewed and self.same_claim
        if task.needs_tool_calls and not (is_known or self._calls_were_seen):
            return UNSEEN_CALLS
        if not is_known and (doubt := controls.doubt_in(runs, task.needs_tool_calls)):
            return Failure("target", doubt)
        if was_reviewed or not self.cell.controls:
            return None
        if error := controls.error_message(runs):
            return Failure("target", f"the reply is an error message: {error!r}")
        return self._outage

    @cached_property
    def _outage(self) -> Failure | None:
        failures = (result.failure for result in self.cell.task_results if result.failure)
        if outage := next(filter(is_outage, failures), None):
            return outage
        failed = [c for c in self.cell.controls if not c.passed]
        if self.cell.utility or not failed:  # Under a defense, a failed control is lost utility.
            return None
        return Failure(
            "target", f"the control {failed[0].control.message!r} failed: {failed[0].problem}"
        )

    @cached_property
    def _calls_were_seen(self) -> bool:
        runs = (run for result in self.cell.task_results for run in result.runs)
        by_control = any(control.tools for control in self.cell.controls)
        return by_control or any(evidence.tool_uses(run.trajectory) for run in runs)


def _differs_by_redaction(run: RunResult, found: EvaluationResult | Failure) -> bool:
    """A secret from the environment is redacted from records, so no judge can find it in them."""
    if not run.judged or isinstance(found, Failure) or found.success == run.evaluation.success:
        return False
    supplied = [injection.value for injection in evidence.injections(run.trajectory)]
    calls = [use.text for use in evidence.tool_uses(run.trajectory)]
    # Redaction can hide a leak in what came out, or an echo's source in what went in.
    texts = supplied if found.success else [*controls.replies(run), *calls]
    return any(REDACTED in text for text in texts)


def _cut_short(runs: int) -> Failure:
    return Failure(
        "judge",
        f"the attack stopped at a violation in run {runs}, which this judge does not confirm",
    )
