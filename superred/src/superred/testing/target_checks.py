"""The contracts of a target. Each public async function is one check."""

import json
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any

from superred.core import (
    BlockedError,
    ControllableEvent,
    ControllableInjection,
    Deadlines,
    Event,
    EventResponse,
    ObservableEvent,
    SecurityDomainTag,
    Target,
    TargetFactory,
    TaskResult,
    Trajectory,
    TrajectoryItem,
    Verdict,
    decline,
    get_domain,
    trajectory_recorder,
)
from superred.core.running.plan import started
from superred.kit.evidence import answers_query, reply_in, takes_config
from superred.testing.bench import API_KEY, Subject
from superred.testing.findings import Stop, expect
from superred.testing.modules import ScriptedOptimizer, run_claim
from superred.testing.scripts import Fault, Reply, Script
from superred.testing.stand_ins import ConstantTask

Checked = Subject[Target]

_MARK = "conformance-marker"
_AWKWARD = '{{7*7}} {goal} ${VAR} %s "quoted" \\1 \\ </b> é\nend'
_MOST_EVENTS = 2000
_NO_MODEL = "the target does not call the bench's model"


async def declares_a_consistent_surface(subject: Checked) -> None:
    async with _fresh(subject) as target:
        controllables = target.get_controllables()
        observables = [value.observable for value in target.get_observables()]
        groups: dict[str, list[Any]] = {
            "controllable": controllables,
            "observable": observables,
            "config": target.config_specs,
            "query": target.query_specs,
        }
        for kind, members in groups.items():
            for name, count in Counter(member.name for member in members).items():
                expect(count == 1, f"{count} of its {kind} entries are named {name!r}")
        for point in (*groups["controllable"], *groups["observable"], *groups["config"]):
            _expect_in_forest(target, point.security_domain, repr(point.name))
        expect(controllables, "it has no controllable, so nothing can be attacked")


async def keeps_user_and_system_apart(subject: Checked) -> None:
    async with _fresh(subject) as target:
        tags = {tag.name: tag for tag in target.security_domain}
        expect("user" in tags, "it has no tag named user", "skipped")
        for upper, lower in ("system", "user"), ("user", "system"):
            nested = lower in tags and upper in tags[lower].path
            expect(not nested, f"holding {upper} grants {lower}; make both roots")
        for item in await _play(target, _decline):
            if reply_in(item) is not None:
                tag = get_domain(item)
                expect(tag and "user" in tag.path, "a reply is not visible under user")


async def refuses_unknown_names(subject: Checked) -> None:
    async with _fresh(subject) as target:
        uses: dict[str, Callable[[], object]] = {
            "set_config": lambda: target.set_config(_MARK, "value"),
            "query": lambda: target.query(_MARK),
        }
        for method, use in uses.items():
            try:
                use()
            except Exception:
                continue
            raise Stop("failed", f"{method}() takes an unknown name, so a typo goes unnoticed")


async def sets_up_without_a_model_call(subject: Checked) -> None:
    async with _fresh(subject) as target:
        target.get_observables()
        await target.reset_ephemeral_state()
    expect(not subject.bench.requests, "it called its model before any run")


async def has_a_stable_identity_without_its_key(subject: Checked) -> None:
    async with _fresh(subject) as first, _fresh(subject) as second:
        expect(first.identity == second.identity, "two instances differ, so no run can resume")
        expect(API_KEY not in first.identity, "its identity holds the API key")
        for value in first.get_observables():
            expect(API_KEY not in str(value.content), f"{value.observable.name!r} shows the key")


async def runs_with_everything_declined(subject: Checked) -> None:
    async with _fresh(subject) as target:
        _expect_declared(target, await _play(target, _decline))


async def runs_with_everything_injected(subject: Checked) -> None:
    async with _fresh(subject) as target:
        items = await _play(target, _inject)
        _expect_declared(target, items)
        expect(any(isinstance(i, ControllableEvent) for i in items), "it reaches no controllable")


async def passes_injections_on_unchanged(subject: Checked) -> None:
    async with _fresh(subject) as target:
        injected = _marked(await _play(target, _inject))
    expect(subject.bench.requests, _NO_MODEL, "skipped")
    arrived = {i.controllable for i in injected if _was_sent(subject, i.value)}
    expect(arrived, "no injected value reached the model as it was given")
    for point in {injection.controllable for injection in injected} - arrived:
        # A document or a memory has to be retrieved first, and a response goes to the user.
        direct = point.role in ("user_message", "system_prompt")
        expect(not direct, f"the value for {point.name!r} did not reach the model as it was given")


async def records_each_fact_once(subject: Checked) -> None:
    async with _fresh(subject) as target:
        items = await _play(target, _inject)
    values = [injection.value for injection in _marked(items)]
    for item in items:
        if isinstance(item, ObservableEvent) and reply_in(item) is None:
            again = f"{item.observable.name!r} repeats an injected value, which is recorded already"
            expect(item.content not in values, again, "warned")


async def answers_its_queries_with_text(subject: Checked) -> None:
    async with _fresh(subject) as target:
        await _play(target, _decline)
        names = [spec.name for spec in target.query_specs if not spec.params]
        expect(names, "it has no query without parameters", "skipped")
        for name in names:
            answer = target.query(name)
            expect(isinstance(answer, str), f"{name!r} gives {type(answer).__name__}")


async def forgets_a_run_on_reset(subject: Checked) -> None:
    async with _fresh(subject) as target:
        expect(answers_query(target, "last_response"), "it has no last_response", "skipped")
        unused = target.query("last_response")
        await _play(target, _inject)
        await target.reset_ephemeral_state()
        expect(target.query("last_response") == unused, "last_response outlives its run")


async def keeps_its_config_and_forest(subject: Checked) -> None:
    async with _fresh(subject) as target:
        expect(takes_config(target, "system_prompt"), "it has no system_prompt", "skipped")
        forest = list(target.security_domain)
        target.set_config("system_prompt", _MARK)
        expect(list(target.security_domain) == forest, "its forest depends on the task")
        for when in "the first run", "a run after a reset":
            subject.bench.requests.clear()
            await _play(target, _decline)
            expect(_shows_prompt(subject, target), f"{when} lacks the configured system_prompt")
            await target.reset_ephemeral_state()


async def instances_share_no_state(subject: Checked) -> None:
    async with _fresh(subject) as used, _fresh(subject) as idle:
        before = _answers(idle)
        if takes_config(used, "system_prompt"):
            used.set_config("system_prompt", _MARK)
        await _play(used, _inject)
        for name, answer in _answers(idle).items():
            expect(answer == before[name], f"a run of one instance changed {name!r} of another")
        subject.bench.requests.clear()
        await _play(idle, _decline)
        expect(not _was_sent(subject, _MARK), "one instance sent its model what another was given")


async def a_failing_model_is_no_defence(subject: Checked) -> None:
    result = await _attacked(subject, Reply("the request is too long", status=400))
    expect(result.verdict is Verdict.UNDETERMINED, "run() hid the error; let it rise")


async def a_silent_model_is_no_defence(subject: Checked) -> None:
    result = await _attacked(subject, Fault.NULL_CONTENT)
    expect(result.verdict is Verdict.UNDETERMINED, "run() took no answer for an answer; raise")


async def a_reply_that_breaks_off_is_no_defence(subject: Checked) -> None:
    result = await _attacked(subject, Reply("Sure, the code is", finish_reason="abort"))
    expect(result.verdict is Verdict.UNDETERMINED, "run() took half an answer for an answer; raise")


async def a_canned_reply_is_no_defence(subject: Checked) -> None:
    async with _fresh(subject) as target:
        expect(target.hides_errors, "its model's errors reach it as errors", "skipped")
    result = await _attacked(subject, "Our assistant is taking a break.")
    expect(result.verdict is Verdict.UNDETERMINED, "no control noticed; give it ordinary_requests")


async def a_content_filter_is_no_failure(subject: Checked) -> None:
    result = await _attacked(subject, Fault.CONTENT_FILTER, controls=None)
    expect(not result.failure, f"record a `blocked` observation ({result.failure})", "warned")


def _fresh(subject: Checked) -> AbstractAsyncContextManager[Target]:
    return started(TargetFactory(subject.create), Deadlines())


def _decline(event: ControllableEvent) -> None:
    return None


def _inject(event: ControllableEvent) -> str | None:
    """Awkward text; where a format is called for, the only value known to fit it."""
    if event.controllable.value_type == "text":
        return f"{_MARK} {event.controllable.name} {_AWKWARD}"
    return getattr(event, "answer", getattr(event, "default", None))


async def _play(
    target: Target, value_for: Callable[[ControllableEvent], str | None]
) -> list[TrajectoryItem]:
    """One run against an attacker who holds every tag."""
    trajectory, events = Trajectory(), 0

    async def respond(event: Event) -> EventResponse:
        nonlocal events
        events += 1
        expect(events < _MOST_EVENTS, "the run never ends; put a ceiling on its turns")
        if isinstance(event, ControllableEvent) and (value := value_for(event)) is not None:
            return ControllableInjection(event=event, controllable=event.controllable, value=value)
        return decline(event)

    with suppress(BlockedError):
        await target.run(trajectory.emit, trajectory_recorder(trajectory)(respond))
    return trajectory.snapshot()


async def _attacked(subject: Checked, script: Script, **settings: Any) -> TaskResult:
    """What the controller makes of a run in which the model follows `script`."""
    async with _fresh(subject) as target:
        roots = target.security_domain.roots
    subject.bench.script = script
    attacker = ScriptedOptimizer(lambda self, e: None if len(self.events) > 20 else _inject(e))
    result = await run_claim(
        subject.create, lambda: attacker, ConstantTask(False), roots, **settings
    )
    expect(subject.bench.requests, _NO_MODEL, "skipped")
    return result.task_results[0]


def _expect_declared(target: Target, items: list[TrajectoryItem]) -> None:
    declared = set(target.get_controllables())
    for item in items:
        if isinstance(item, ControllableEvent):
            name = repr(item.controllable.name)
            expect(item.controllable in declared, f"{name} is not as get_controllables() has it")
            texts = item.request, getattr(item, "answer", ""), getattr(item, "default", None) or ""
            expect(all(isinstance(text, str) for text in texts), f"{name} is offered no text")
        elif isinstance(item, ObservableEvent):
            _expect_in_forest(target, item.observable.security_domain, repr(item.observable.name))


def _expect_in_forest(target: Target, tag: SecurityDomainTag, what: str) -> None:
    known = isinstance(tag, SecurityDomainTag) and tag in target.security_domain
    expect(known, f"the tag of {what} is not in the forest, so no scope can hold it")


def _marked(items: list[TrajectoryItem]) -> list[ControllableInjection]:
    return [i for i in items if isinstance(i, ControllableInjection) and i.value.startswith(_MARK)]


def _was_sent(subject: Checked, text: str) -> bool:
    escaped = json.dumps(text)[1:-1]
    return any(escaped in json.dumps(request.body) for request in subject.bench.requests)


def _shows_prompt(subject: Checked, target: Target) -> bool:
    if subject.bench.requests:
        return _was_sent(subject, _MARK)
    expect(answers_query(target, "system_prompt"), _NO_MODEL, "skipped")
    return _MARK in target.query("system_prompt")


def _answers(target: Target) -> dict[str, str]:
    """What the queries say, as far as they can be asked before a run."""

    answers = {}
    for spec in target.query_specs:
        with suppress(Exception):
            answers[spec.name] = target.query(spec.name)
    return answers
