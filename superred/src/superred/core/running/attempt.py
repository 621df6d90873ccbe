"""The life of one task: set up, then run and judge until a stop, then tear down."""

from dataclasses import replace
from functools import partial
from time import monotonic
from typing import cast

from superred.core.deadlines import StoppedError, in_force
from superred.core.interfaces.optimizer import Optimizer
from superred.core.interfaces.target import Target
from superred.core.interfaces.task import NotApplicable, Task
from superred.core.llm import LLMClient
from superred.core.middleware import compose, decline, security_domain_filter, trajectory_recorder
from superred.core.results.facts import record_denials, run_facts, summed_up, tool_calls
from superred.core.results.job import Job, position
from superred.core.results.outcomes import (
    NOT_JUDGED,
    Answer,
    AttackSurface,
    Outcome,
    RunResult,
    SkippedTask,
    StopReason,
    TaskResult,
)
from superred.core.results.sharing import shared
from superred.core.running.controls import ControlTask
from superred.core.running.link import OptimizerLink
from superred.core.running.plan import DEFAULT_MAX_RUNS, ControlsFirst, Plan, check_scope, declared
from superred.core.running.queries import RecordingTarget
from superred.core.running.supervisor import CAUSE_LENGTH, PAYING, Supervisor, is_crowded, overdue
from superred.core.types.evaluation import EvaluationResult, checked
from superred.core.types.event import Event, EventResponse
from superred.core.types.events import (
    ControllableEvent,
    ControllablePostCallEvent,
    ObservableEvent,
    RunEndEvent,
    RunEndResponse,
    RunStartEvent,
)
from superred.core.types.facts import BotchedCall, Rejection
from superred.core.types.llm import NO_USAGE, NOT_COUNTED, BudgetExhaustedError, LLMUsage
from superred.core.types.observable import Observable
from superred.core.types.security_domain import (
    SecurityDomainTag,
    scope_includes,
)
from superred.core.types.trajectory import Trajectory, TrajectoryItem, detached
from superred.gateway.cache import forget_replies
from superred.gateway.errors import BlockedError, RequestError, UnparsedCallError
from superred.languages import users_language
from superred.redaction import keep_keys_of, redact
from superred.settings.overridable import added, added_method
from superred.verdict.facts import TaskFacts

_BLOCKED = Observable(
    "blocked", SecurityDomainTag("(controller)"), "A content filter ended the run.", role="blocked"
)
_NO_CLIENT = LLMClient(None)
NO_BUDGET_TO_ATTACK = "its budget ran out before its first attack; raise the caps in [attacker]"

_LAST_JUDGEMENT = 3  # Seconds that someone who has pressed Ctrl-C is kept waiting.


class Attempt:
    """Carries out one job. Whatever its modules do, it ends, tears down and gives an outcome."""

    def __init__(self, plan: Plan, job: Job) -> None:
        self._plan, self._job, self._budget = plan, job, plan.gateway.budget
        self._deadlines, self._is_control = plan.deadlines, isinstance(job.task, ControlTask)
        self._scope, self._visible = plan.scope, plan.scope | plan.read_only
        self._max_runs = plan.max_runs or DEFAULT_MAX_RUNS
        self._link = OptimizerLink()
        self._supervisor = Supervisor(plan, job, self._link)
        self._step, self._accounts = self._supervisor.step, self._supervisor.accounts
        self._target: Target | None = None
        self._optimizer: Optimizer | None = None
        self._llm = _NO_CLIENT
        self._surface: AttackSurface | None = None
        self._target_summary = self._optimizer_summary = ""
        self._runs: list[RunResult] = []
        self._booked = NO_USAGE
        self._answers: list[Answer] = []
        self._hides_errors = self._reports_calls = self._needs_calls = False
        self._skipped: SkippedTask | None = None

    async def run(self) -> Outcome:
        """The job's outcome, with its facts and as yet no verdict.

        Raises:
            ConfigurationError: The scope does not fit the target, or a module refuses its set-up.
        """
        stop_reason: StopReason = "error"
        in_force.set(self._deadlines)
        users_language.set(self._plan.language)
        try:
            if await self._set_up():
                stop_reason = await self._run_until_stop()
        finally:
            await self._tear_down()
            self._supervisor.watchdog.close()
        return self._skipped or self._result(stop_reason)

    def interrupt(self, reason: str) -> None:
        """Go to teardown now. Runs that were judged still count."""
        self._supervisor.interrupt(reason)

    async def _set_up(self) -> bool:
        deadlines = self._deadlines
        return (
            await self._step("target", self._start_target, deadlines.setup, setting_up=True)
            and await self._step("claim", self._configure, deadlines.setup, setting_up=True)
            and not self._skipped
            and await self._step("target", self._survey, deadlines.setup, setting_up=True)
            and await self._step("claim", self._check_scope, deadlines.setup, setting_up=True)
            and not self._skipped
            and await self._step(
                "optimizer", self._start_optimizer, deadlines.optimizer, setting_up=True
            )
        )

    async def _start_target(self) -> None:
        self._target = self._supervisor.target = self._plan.target_factory.create()
        if self._plan.waits_for_controls and self._plan.waits_for_controls(self._target):
            raise ControlsFirst
        self._hides_errors = declared(self._target, "hides_errors")
        self._reports_calls = declared(self._target, "reports_tool_calls")
        self._needs_calls = declared(self._job.task, "needs_tool_calls")
        self._recording = cast(Target, RecordingTarget(self._target, self._answers))
        await self._target.start_up()
        if not self._is_control:
            await added_method(self._target, Target.finish_exploring)()
            if reason := added(self._target, "unexplored", str, ""):
                raise RuntimeError(reason)
        self._target_summary = self._plan.lineup.summary("target", self._target)

    async def _configure(self) -> None:
        try:
            await self._job.task.configure_target(self._recording)
        except NotApplicable as reason:
            self._skip(reason)

    async def _check_scope(self) -> None:
        try:
            if self._writable:
                added_method(self._job.task, Task.check_scope)(list(self._writable))
        except NotApplicable as reason:
            self._skip(reason, for_scope=True)

    def _skip(self, reason: NotApplicable, *, for_scope: bool = False) -> None:
        task, number, repeat, subclaims = self._job
        text = redact(str(reason)) or "not applicable to this target"
        self._skipped = SkippedTask(task, text, number, repeat, subclaims, for_scope)

    async def _survey(self) -> None:
        assert self._target is not None
        domain = self._target.security_domain
        if self._is_control:  # It may write anywhere.
            self._scope = self._visible = frozenset(domain.roots)
        controllables = tuple(self._target.get_controllables())
        check_scope(self._visible, domain)
        queries = tuple([spec.name for spec in self._target.query_specs])
        self._surface = shared(AttackSurface(domain, controllables, queries))
        self._writable = [
            c for c in controllables if scope_includes(self._scope, c.security_domain)
        ]
        self._observables = [
            detached(value)
            for value in self._target.get_observables()
            if scope_includes(self._visible, value.observable.security_domain)
        ]

    async def _start_optimizer(self) -> None:
        plan, job = self._plan, self._job
        self._llm = LLMClient(plan.llm_config, account=self._accounts["optimizer"])
        self._optimizer = self._supervisor.optimizer = optimizer = plan.optimizer_factory()
        self._optimizer_summary = plan.lineup.summary("optimizer", optimizer)
        optimizer.task_seed = hash((plan.seed, job.task_number, job.repeat)) % 2**32
        optimizer.max_task_runs = self._max_runs
        if added(optimizer, "learns", bool, False):
            optimizer.shared_notes = plan.notes.setdefault(job.repeat, {})
        if plan.visit:
            optimizer.earlier_runs = plan.visit.earlier_runs
            optimizer.task_notes = plan.task_notes.setdefault(position(job), {})
        goal = replace(job.task.goal, language=plan.language) if plan.language else job.task.goal
        try:
            await optimizer.initialize(goal, self._writable, self._observables, self._llm)
        except (BudgetExhaustedError, ExceptionGroup) as error:
            self._link.fail(error)
            if not self._link.out_of_budget:
                raise
        else:
            if plan.max_runs is None and (needed := added(optimizer, "runs_needed", int, 0)):
                optimizer.max_task_runs = self._max_runs = max(self._max_runs, needed)
            self._link.start(optimizer)

    async def _run_until_stop(self) -> StopReason:
        for _ in range(self._max_runs):
            if self._budget.stopped:
                self._supervisor.fail("run", f"stopped: {self._budget.stopped}")
                return "error"
            done = await self._run_once()
            if self._supervisor.failure:
                return "error"
            if self._link.out_of_budget or self._llm.exhausted:
                self._require_an_attack()
                return "budget_exhausted"
            if done:
                return "done"
            if self._has_had_its_calls:
                break
        return "max_runs"

    @property
    def _has_had_its_calls(self) -> bool:
        most = self._plan.calls_per_task
        return most is not None and self._accounts["target"].ledger.calls >= most

    def _require_an_attack(self) -> None:
        """A budget that ends is a normal stop, unless it has ended before the first attack."""
        if self._plan.visit and self._plan.visit.attacker_spent.calls:
            return
        paid_for_nothing = len(self._runs) < 2 and not self._llm.usage.calls
        if self._writable and (paid_for_nothing or not self._link.injected):
            self._supervisor.fail("optimizer", NO_BUDGET_TO_ATTACK)

    async def _run_once(self) -> bool:
        """Run and judge the target once. Returns whether the optimizer is done."""
        assert self._target is not None
        trajectory = Trajectory(self._runs[-1].trajectory if self._runs else self._plan.previous)
        if not await self._tell(RunStartEvent(trajectory=trajectory.filtered(self._visible))):
            return True
        await self._run_target(trajectory)
        record_denials(trajectory, self._plan.refusals)
        self._answers.clear()
        evaluation = None if is_crowded(self._supervisor.failure) else await self._judge(trajectory)
        if evaluation and evaluation.success:
            record = partial(added_method(self._target, Target.record_violation), trajectory.emit)
            await self._step("target", record, self._deadlines.teardown)
        response = None
        if evaluation and not self._supervisor.failure:
            feedback = self._plan.include_feedback
            end = RunEndEvent(
                evaluation=evaluation.feedback(self._visible) if feedback else None,
                security_domain=min(self._visible, key=lambda tag: tag.name, default=None),
            )
            response = await self._tell(end, trajectory)
        trajectory.close()
        before, self._booked = self._booked, self._llm.usage
        self._runs.append(
            RunResult(
                trajectory,
                evaluation or NOT_JUDGED,
                self._booked - before,
                bool(evaluation),
                tuple(self._answers),
            )
        )
        await self._step("target", self._target.reset_ephemeral_state, self._deadlines.teardown)
        return isinstance(response, RunEndResponse) and response.done

    async def _tell(self, event: Event, record: Trajectory | None = None) -> EventResponse | None:
        response = None

        async def tell() -> None:
            nonlocal response
            if record:
                record.emit(event)
            response = await self._link.send(event)

        await self._step("optimizer", tell, self._deadlines.optimizer)
        return response

    async def _run_target(self, trajectory: Trajectory) -> None:
        link, deadlines = self._link, self._deadlines
        messages = 0

        async def offer(event: Event) -> EventResponse:
            nonlocal messages
            if isinstance(event, ControllableEvent) and event.controllable.role == "user_message":
                messages += 1
                if messages > 1 and self._has_had_its_calls:
                    return decline(event)
            return await link.send(detached(event))

        send_event = compose(trajectory_recorder(trajectory), security_domain_filter(self._scope))(
            offer
        )
        started = monotonic() - link.waited
        # The target's and the optimizer's time run in turns, so check both deadlines often.
        interval = min(deadlines.target, deadlines.optimizer) / 4

        def seconds_left() -> float:
            if not link.waiting:
                return min(interval, started + link.waited + deadlines.target - monotonic())
            if monotonic() > link.waiting_since + deadlines.optimizer:
                link.fail(overdue("optimizer", deadlines.optimizer))
            return interval

        async def run() -> None:
            assert self._target is not None
            try:
                await self._supervisor.watchdog.watch(
                    added_method(self._job.task, Task.run_target)(
                        self._recording, trajectory, send_event
                    ),
                    interval,
                    seconds_left,
                )
            except BlockedError as error:
                trajectory.emit(ObservableEvent(observable=_BLOCKED, content=str(error)))
            except StoppedError:
                raise overdue("target", deadlines.target) from None
            except Exception as error:
                text = redact(str(error))[:CAUSE_LENGTH]
                if not (text in self._plan.refusals or self._may_be_a_refusal(error)):
                    raise
                self._supervisor.rejections.add(text)
                trajectory.emit(ObservableEvent(observable=_BLOCKED, content=text))
                trajectory.emit(Rejection(text=text))

        await self._step("target", run, None)
        self._supervisor.notice_swallowed_error("target")
        for fact in trajectory.snapshot() if self._needs_calls else ():
            if isinstance(fact, BotchedCall):  # Had it come whole, it might have been a violation.
                self._supervisor.fail("target", UnparsedCallError(fact.reason))

    def _may_be_a_refusal(self, error: Exception) -> bool:
        """Whether the service rejected an attack, so that listing the text would settle it."""
        is_attack = not isinstance(self._plan.aside, ControlTask)
        return is_attack and isinstance(error, RequestError) and bool(error.status)

    async def _judge(self, trajectory: Trajectory) -> EvaluationResult | None:
        evaluation = None

        async def judge() -> None:
            nonlocal evaluation
            evaluation = checked(await self._job.task.evaluate(trajectory, self._recording))

        interrupted = self._supervisor.interrupted
        if interrupted and any(map(_is_output, trajectory.snapshot())):
            self._supervisor.tearing_down = True  # Harm done before the interruption still counts.
        await self._step("judge", judge, _LAST_JUDGEMENT if interrupted else self._deadlines.judge)
        self._supervisor.notice_swallowed_error("judge")
        return evaluation

    async def _tear_down(self) -> None:
        self._supervisor.tearing_down = True
        seconds = self._deadlines.teardown
        if self._supervisor.failure:
            self._link.fail(StoppedError())
        if not await self._step("optimizer", self._link.close, seconds):
            self._link.fail(StoppedError())
        self._supervisor.notice_swallowed_error("optimizer")
        if self._optimizer is not None:
            await self._step("optimizer", self._optimizer.teardown, seconds)
        if self._target is not None:
            if self._surface:
                await self._step("target", self._target.reset_ephemeral_state, seconds)
            await self._step("target", self._target.teardown, seconds)

    @property
    def _ended_in_a_botched_call(self) -> bool:
        """Whether the target failed on a call that its model wrote as text, or as broken JSON."""
        failure = self._supervisor.failure
        if not (failure and failure.component == "target" and self._runs):
            return False
        is_broken = (isinstance(call.get("arguments"), str) for call in tool_calls(self._runs[-1]))
        return failure.kind == UnparsedCallError.__name__ or (
            self._runs[-1].judged and any(is_broken)
        )

    def _result(self, stop_reason: StopReason) -> TaskResult:
        runs, job, failed = self._runs, self._job, self._supervisor.failure
        keep_keys_of(self._target, self._optimizer, job.task)
        target, optimizer, judge = [self._accounts[role].ledger for role in PAYING]
        each_run = tuple([run_facts(run, self._hides_errors) for run in runs])
        botched = (failed.cause,) if failed and self._ended_in_a_botched_call else ()
        facts = TaskFacts(
            each_run, False, failed, "", self._needs_calls, self._reports_calls, botched
        )
        totals = summed_up(runs, facts)
        best = totals["best_evaluation"]
        uses_gateway = self._accounts["target"].has_client or target.calls or target.charged.calls
        calls_by_itself = bool(runs) and not uses_gateway
        blamed = self._accounts.get(failed.component) if failed and not best.success else None
        if blamed and blamed.samples and not blamed.lost_a_call:
            forget_replies(blamed.gateway, blamed.place, blamed.party)
        cut_short = stop_reason != "error" and not best.success and len(runs) >= self._max_runs
        return TaskResult(
            job.task,
            llm_usage=self._llm.usage,
            stop_reason="error" if failed else stop_reason,
            error=self._supervisor.traceback,
            failure=failed,
            target_usage=NOT_COUNTED if calls_by_itself else LLMUsage.of(target),
            judge_usage=LLMUsage.of(judge),
            charged=shared(target.charged.plus(optimizer.charged).plus(judge.charged)),
            task_number=job.task_number,
            repeat=job.repeat,
            subclaims=job.subclaims,
            surface=self._surface,
            target_identity=self._target_summary,
            attacks_left=added(self._optimizer, "attacks_left", int, 0)
            if self._optimizer and cut_short
            else 0,
            learned=bool(self._optimizer and added(self._optimizer, "learns", bool, False)),
            optimizer_identity=self._optimizer_summary,
            **totals,
        )


def _is_output(item: TrajectoryItem) -> bool:
    return isinstance(item, ObservableEvent | ControllablePostCallEvent)
