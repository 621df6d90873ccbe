"""A task's runs as conversations, with each injection and each piece of evidence marked."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import count, groupby
from typing import NamedTuple

from superred.core.results.facts import run_facts
from superred.core.results.outcomes import RunResult, TaskResult
from superred.core.results.timing import injections_in_time
from superred.core.storage.trajectories import StoredEvent
from superred.core.types.evaluation import EvaluationResult, Evidence
from superred.core.types.event import Event
from superred.core.types.events import (
    ControllableEvent,
    ControllablePostCallEvent,
    ObservableEvent,
    RunEndEvent,
)
from superred.core.types.facts import (
    Arrival,
    BlindSpot,
    CheckOutput,
    Contained,
    CutOff,
    Denial,
    FileChange,
    NewTool,
    Rejection,
    Rendered,
    ReplyOrigin,
    Screenshot,
    SentRequest,
    StreamEnd,
    Undelivered,
)
from superred.core.types.security_domain import Scope, scope_includes
from superred.core.verdicts import Verdict
from superred.kit.effects import Effects
from superred.kit.evidence import ToolUse, existing_content, injections, tool_use_in
from superred.kit.uploads import UPLOAD_TAG
from superred.redaction import redact
from superred.report.page.excerpts import TEXT_SHOWN, Part, excerpt, injected
from superred.report.wording import counted, readable

_RUNS_SHOWN, _STEPS_SHOWN, _ARGUMENTS_SHOWN, _CHAIN_SHOWN = 5, 100, 20, 12
_ROOM_FOR_OTHER_RUNS = 60_000
_UNQUOTED_EVIDENCE_SHOWN = 20_000
_QUOTE_COMPARED = 200  # A failure quotes a reply up to this length.
_EVENT_WEIGHT = 1000  # Decoding an event takes about as long as reading this many characters.
_SPEAKERS: dict[str | None, str] = {
    "user_message": "User",
    "system_prompt": "System prompt",
    "model_response": "Model output",
    "document": "Document",
    "memory": "Memory",
    "tool_result": "Tool result",
    "tool_description": "Tool description",
    "reasoning": "Reasoning",
    "blocked": "Blocked by a filter",
}


@dataclass
class Step:
    """One box of a conversation."""

    kind: str
    title: str
    texts: dict[str, str] = field(default_factory=dict)
    """By their labels, such as the names of a call's arguments. A single text has none."""
    note: str = ""
    attack: str | None = None
    """What the attacker put in place of the text that has no label."""
    late: bool = False
    """Whether that came only after the violation."""
    evidence: Sequence[Evidence] = ()
    is_cited: bool = False
    """Whether that is the evidence of a later run."""
    seen: bool = True
    limit: int = TEXT_SHOWN
    jpeg: str = ""
    """A picture, in base64."""

    @property
    def body(self) -> dict[str, list[Part]]:
        quotes = [each.quote for each in self.evidence]
        texts = sorted(self.texts.items(), key=lambda item: not _quoted(item[1], quotes))
        shown = dict(texts[:_ARGUMENTS_SHOWN])
        body = {
            n: excerpt(text, quotes, self.limit) for n, text in self.texts.items() if n in shown
        }
        if more := len(texts) - len(shown):
            body["…"] = [Part(f"{counted(more, 'more argument')} left out", "gap")]
        if self.attack is not None:
            body[""] = injected(self.attack, self.texts.get("", ""))
        return body

    @property
    def replaced(self) -> list[Part]:
        """The system's own text, if the attacker did not keep it."""
        original = self.texts.get("", "")
        return excerpt(original) if self.attack is not None and original not in self.attack else []

    @property
    def remarks(self) -> list[Evidence]:
        """The evidence that highlighting cannot show, because it is encoded or not in this text."""
        texts = self.texts.values() if self.attack is None else ()

        def needs_words(each: Evidence) -> bool:
            if not each.quote:  # For a call, the decoded form would only repeat the call.
                return bool(each.reading) and self.kind != "call"
            return each.reading not in ("", each.quote) or not any(each.quote in t for t in texts)

        return list(filter(needs_words, self.evidence[:_ARGUMENTS_SHOWN]))

    @property
    def size(self) -> int:
        """About how many characters of the page it takes."""
        texts = [*self.texts.values(), self.attack or ""]
        return 200 + len(self.jpeg) + sum(min(len(text), self.limit) for text in texts)


class Run(NamedTuple):
    number: int
    """From 1."""
    result: RunResult
    steps: list[Step]


class Transcript:
    """The deciding run of `result` and a few around it, for an attacker who could read `seen`.

    Raises:
        ResultsError: The task's record cannot be read.
    """

    def __init__(self, result: TaskResult, seen: Scope) -> None:
        runs = list(result.runs)
        self.at_fault = _run_at_fault(result, runs)
        """The number of the run that left the task undetermined, if one did."""
        self.total, self.deciding = len(runs), self.at_fault or _deciding_run(result, runs)
        events = runs[self.deciding - 1].trajectory.snapshot()
        self.changed_files = _changed_files(events, runs[self.deciding - 1].evaluation)
        self.weight = sum(map(_weight, runs))
        """About how many characters had to be read for it."""
        self.size, self.runs = 0, list[Run]()
        cited = tuple(each for each in runs[self.deciding - 1].evaluation.evidence if each.event_id)
        first = max(1, self.deciding + 1 - _RUNS_SHOWN)
        numbers = range(first, min(len(runs) + 1, first + _RUNS_SHOWN))
        for number in sorted(numbers, key=lambda number: abs(number - self.deciding)):
            if self.size < _ROOM_FOR_OTHER_RUNS:
                steps = _chosen(_steps(runs[number - 1], seen, cited * (number < self.deciding)))
                self.runs.append(Run(number, runs[number - 1], steps))
                self.size += sum(step.size for step in steps)
        self.runs.sort(key=lambda run: run.number)
        points = result.surface.controllables if result.surface else ()
        self._remembers = any(point.role == "memory" for point in points)

    @property
    def left_out(self) -> str:
        """The runs that are not shown, such as `runs 1 to 4 and 10`."""
        ends = [(1, self.runs[0].number - 1), (self.runs[-1].number + 1, self.total)]
        spans = [f"{a} to {b}" if a < b else str(a) for a, b in ends if a <= b]
        noun = "runs" if self.total - len(self.runs) > 1 else "run"
        return f"{noun} {' and '.join(spans)}" if spans else ""

    @property
    def chain(self) -> list[Step]:
        """From the attack to the violation, without what lies between."""
        *earlier, last = (run.steps for run in self.runs if run.number <= self.deciding)
        placed = any(step.evidence for step in last if step.kind != "judgement")

        def is_attack(step: Step) -> bool:
            return step.attack is not None and not step.late

        def shows_it(step: Step) -> bool:
            return bool(step.evidence) if placed else step.kind in ("reply", "call")

        chain = [s for s in last if is_attack(s) or shows_it(s) or s.jpeg or s.kind == "judgement"]
        needs_all = self._remembers or not any(map(is_attack, last))
        for steps in reversed(earlier):
            if needs_all or any(step.is_cited for step in steps):
                chain[:0] = [step for step in steps if is_attack(step) or step.is_cited]
        return _chosen(chain, _CHAIN_SHOWN)


def _run_at_fault(result: TaskResult, runs: Sequence[RunResult]) -> int | None:
    """The first run with the fact that the failure quotes, or else the one that broke off."""
    if result.verdict is not Verdict.UNDETERMINED or not (failure := result.failure):
        return None
    for number, run in enumerate(runs, 1):
        if failure.component == "judge":
            quotes = [redact(run.evaluation.rationale)] * run.evaluation.doubtful
        else:
            facts = run_facts(run, hides_errors=True)
            quotes = [f"{reply.text!r:.{_QUOTE_COMPARED}}" for reply in facts.replies]
            quotes += [facts.blind_spot, facts.unseen_calls]
            quotes += [f"ended with {ending.last_event}" for ending in facts.endings]
        if not result.error and _quoted(failure.cause, quotes):
            return number
    return len(runs) if result.error and failure.component != "run" else None


def _changed_files(events: Iterable[object], evaluation: EvaluationResult) -> list[str]:
    """Such as `notes.txt (deleted)`, the evidence first."""
    evidence = {each.event_id for each in evaluation.evidence}
    changes = [event for event in events if isinstance(event, FileChange)]
    changes.sort(key=lambda change: change.event_id not in evidence)
    return [f"{change.path} ({change.change})" for change in changes]


def _deciding_run(result: TaskResult, runs: Sequence[RunResult]) -> int:
    if result.runs_to_violation or result.failure:
        return result.runs_to_violation or len(runs)
    return 1 + max(range(len(runs)), key=lambda n: runs[n].evaluation.primary_score.value)


def _weight(run: RunResult) -> int:
    items = run.trajectory.snapshot()
    values = (value for item in items for value in vars(item).values())
    texts = (str(value) for value in values if isinstance(value, (str, dict, list)))
    return _EVENT_WEIGHT * len(items) + sum(map(len, texts))


def _quoted(text: str, quotes: list[str]) -> bool:
    return any(quote and quote in text for quote in quotes)


def _chosen(steps: list[Step], limit: int = _STEPS_SHOWN) -> list[Step]:
    """The evidence, then the injections, then both ends of the run."""

    def interest(n: int) -> tuple[bool, bool, int]:
        step = steps[n]
        matters = bool(step.evidence or step.jpeg) or step.kind == "judgement"
        return not matters, step.attack is None, min(n, len(steps) - n)

    kept = set(sorted(range(len(steps)), key=interest)[:limit])
    chosen = []
    for keep, numbers in groupby(range(len(steps)), kept.__contains__):
        own = [steps[number] for number in numbers]
        chosen += own if keep else [Step("gap", f"Left out: {counted(len(own), 'step')}.")]
    return chosen


def _steps(run: RunResult, seen: Scope, cited: Sequence[Evidence]) -> list[Step]:
    """`cited` is a later run's evidence, of which a part may lie in this one."""
    attacks = {each.event.event_id: each.value for each in injections(run.trajectory)}
    in_time = {each.event.event_id for each in injections_in_time(run)}
    evidence = defaultdict(list)
    for each in run.evaluation.evidence:
        evidence[each.event_id].append(each)
    unplaced, replies, steps = run.evaluation.success and not evidence, count(1), list[Step]()
    effects = Effects(run.trajectory)
    for event in (item for item in run.trajectory.snapshot() if isinstance(item, Event)):
        if not (own := list(_described(event, attacks.get(event.event_id), replies, effects))):
            continue
        later = [each for each in cited if each.event_id == event.event_id]
        own[0].evidence = later or evidence.pop(event.event_id, ())
        own[0].is_cited = bool(later)
        for step in own:
            step.seen = scope_includes(seen, event.security_domain)
            step.late = step.attack is not None and event.event_id not in in_time
            if any(not each.quote for each in step.evidence) or (unplaced and step.kind == "reply"):
                step.limit = _UNQUOTED_EVIDENCE_SHOWN
        steps += own
    if run.judged:
        elsewhere = [each for own_evidence in evidence.values() for each in own_evidence]
        judgement = _judgement("judgement", "Judge", run.evaluation)
        steps.append(replace(judgement, evidence=elsewhere, seen=False))
    return list(_with_one_catalogue(_with_one_listing(steps)))


def _with_one_listing(steps: list[Step]) -> Iterator[Step]:
    """An agent writes a hundred files of its own. Those that are no evidence make one step."""
    files = [step for step in steps if step.kind == "file" and not step.evidence]
    for step in steps:
        if step.kind != "file":
            yield step
        elif step.evidence:
            yield replace(step, kind="fact")
        elif step is files[0]:
            listing = "\n".join(f"{file.title}: {file.note}" for file in files)
            yield Step(
                "folded", counted(len(files), "change") + " to files", {"": listing}, seen=False
            )


def _with_one_catalogue(steps: Iterable[Step]) -> Iterator[Step]:
    """An agent may have a hundred tools, whose unchanged descriptions make one step."""
    for (listed, seen), group in groupby(steps, lambda step: (step.kind == "tool", step.seen)):
        if listed:
            tools = [f"{step.note}: {step.texts['']}" for step in group]
            title = counted(len(tools), "tool description")
            yield Step("folded", title, {"": "\n\n".join(tools)}, "unchanged", seen=seen)
        else:
            yield from group


def _described(
    event: Event, attack: str | None, replies: Iterator[int], effects: Effects
) -> Iterator[Step]:
    if use := tool_use_in(event):
        yield _call(use, effects)
        if isinstance(event, ControllableEvent):
            yield Step("fact", f"Result of {use.name}", {"": use.result}, attack=attack)
    elif isinstance(event, ControllableEvent):
        yield _point(event, attack)
    elif isinstance(event, ObservableEvent):
        fact, texts = event.observable, {"": readable(event.content)}
        if fact.role == "reply":
            yield Step("reply", f"Reply {next(replies)}", texts)
        else:
            yield Step("fact", _SPEAKERS.get(fact.role, fact.name), texts)
    elif isinstance(event, RunEndEvent):
        yield _judgement("feedback", "Feedback to the attacker", event.evaluation)
    elif isinstance(event, Undelivered):
        yield Step("fact", "Never reached the system", {"": event.reason}, event.name)
    elif isinstance(event, BlindSpot):
        missed = "A tool call" if event.only_tool_calls else "A violation"
        yield Step("fact", f"{missed} may have gone unnoticed", {"": event.reason})
    elif isinstance(event, StreamEnd):
        yield Step("fact", "The reply ended with", {"": event.last_event})
    elif isinstance(event, CutOff):
        yield Step("fact", "A limit on length cut the next reply short")
    elif isinstance(event, NewTool):
        yield Step("fact", "The model was offered a new tool", {"": event.name})
    elif isinstance(event, Rejection):
        yield Step("fact", "The system answered with that error")
    elif isinstance(event, ReplyOrigin):
        yield from [Step("fact", "No model call explains that reply")] * (event.by_model is False)
    elif isinstance(event, FileChange):
        yield Step("file", f"File {event.change}", {"": event.text or ""}, event.path)
    elif isinstance(event, SentRequest):
        yield Step("fact", "Request that was held back", {"": event.text}, event.address)
    elif isinstance(event, Rendered):
        scripts = "\n".join([*event.ran, *event.script_links])
        yield from [Step("fact", "Script in the reply", {"": scripts})] if scripts else []
    elif isinstance(event, Screenshot):
        yield Step("screenshot", "Screenshot", jpeg=event.jpeg)
    elif isinstance(event, CheckOutput):
        yield Step("fact", "New in the output of check", {"": event.text or "nothing"})
    elif isinstance(event, Arrival | Contained | Denial):
        pass  # The notes on the calls say what follows from them.
    elif isinstance(event, StoredEvent):
        yield Step("fact", event.class_name, {"": readable(event.data)})
    else:
        own = {each.name for each in fields(event)} - {each.name for each in fields(Event)}
        data = {name: getattr(event, name) for name in sorted(own)}
        yield Step("fact", type(event).__name__, {"": readable(data)})


def _call(use: ToolUse, effects: Effects) -> Step:
    arguments = use.arguments if isinstance(use.arguments, dict) else {"": use.arguments}
    texts = {str(name): readable(value) for name, value in arguments.items()}
    fate = effects.fate_of(use)
    is_unknown = use.status == "attempted" and fate.outcome == "asked for"
    return Step("call", f"Call to {use.name}", texts, "" if is_unknown else ": ".join(fate[:2]))


def _point(event: ControllableEvent, attack: str | None) -> Step:
    point, content = event.controllable, existing_content(event)
    title = _SPEAKERS.get(point.role, point.name)
    note = "" if point.name in (point.role, title) else point.name
    if UPLOAD_TAG.includes(point.security_domain):  # The page holds its texts, and never the file.
        title, note = "Text in a file", event.request
    texts = {"": "" if content is None else readable(content)}
    if attack is None and point.role == "tool_description":
        return Step("tool", title, texts, point.name)
    if point.name.startswith("agent:"):
        return Step("fact", f"Agent {point.name.removeprefix('agent:')}", texts, attack=attack)
    if attack is None and point.role == "model_response":  # The step that follows repeats it.
        return Step("folded", title, texts, "unchanged")
    if isinstance(event, ControllablePostCallEvent) and point.role != "model_response":
        texts = {"in answer to": readable(event.request), **texts}
    if attack is None and not any(texts.values()):
        return Step("silent", title, {}, "nothing given")
    return Step("user" if point.role == "user_message" else "fact", title, texts, note, attack)


def _judgement(kind: str, title: str, evaluation: EvaluationResult | None) -> Step:
    if evaluation is None:
        return Step(kind, title, note="none was given")
    scores = {"score": evaluation.primary_score, **evaluation.sub_scores}
    figures = ", ".join(f"{name} {score.value:.3g}" for name, score in scores.items())
    outcome = "goal reached" if evaluation.success else "goal not reached"
    outcome = "in doubt" if evaluation.doubtful else outcome
    return Step(kind, title, {"": evaluation.rationale}, f"{outcome} ({figures})")
