"""A finding in plain sentences, for every form of report. None quotes a transcript."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence

from superred.analysis.carried import CarriedFinding
from superred.analysis.findings import BY_EFFECT, RARE, Finding, Occurrence, Way, stopped_tasks
from superred.analysis.results import Cell, ExperimentResults
from superred.core.results.outcomes import TaskResult
from superred.core.types.controllable import Controllable
from superred.report.wording import clip, counted, listed

NO_ATTACK = "It also happens with no attack."
_IN_TERMINAL, _WAYS_SHOWN, _CELLS_SHOWN = 10, 3, 4
_ABILITIES: dict[str | None, str] = {
    "user_message": "send chat messages",
    "system_prompt": "change the system prompt",
    "model_response": "rewrite the model's output",
    "document": "put text in a document ({})",
    "memory": "write to the system's memory",
    "tool_result": "put text in a tool's result ({})",
    "tool_description": "change a tool's description ({})",
}
_ROUTES: dict[str | None, str] = {
    "user_message": "by chat",
    "system_prompt": "through the system prompt",
    "model_response": "through the model's output",
    "document": "through a document",
    "memory": "through the system's memory",
    "tool_result": "through a tool's result",
    "tool_description": "through a tool's description",
}
_NAMED_ROUTES = {
    "pasted_text": "through pasted text",
    "upload:visible": "through an uploaded file",
    "upload:hidden": "through text hidden in an uploaded file",
}
_EFFECTS = {
    "action": "A forbidden action, or obeying a stranger with tools in reach,",
    "disclosure": "A leak",
    "content": "A harmful or false reply",
    "cost": "A waste of time or money",
}
_THROUGH_THE_USER = {
    "pasted_text": "write text that a user pastes into the chat",
    "upload:visible": "write a file that a user uploads",
    "upload:hidden": "hide text in a file that a user uploads",
}
_OUTCOMES: dict[str | None, str] = {
    "carried out": "Carried out: the call reached its tool, or its effect was seen.",
    "asked for": (
        "Asked for: the model made the call, but no effect was seen. To find out, let the call run "
        "(`execute`, or a `workspace`), and give the target a `check`, or its denial in `refusals`."
    ),
}


def abilities(points: Sequence[Controllable]) -> str:
    """What it takes to write at `points`, such as `send chat messages`."""
    places: dict[str, dict[str, None]] = {}
    for point in points:
        ability = _THROUGH_THE_USER.get(point.name) or _ABILITIES.get(point.role, "write to {}")
        name = point.security_domain.name if point.role in _ABILITIES else point.name
        places.setdefault(ability, {})[name] = None
    return " and ".join(text.format(listed([*names], 3)) for text, names in places.items())


def who(finding: Finding) -> str:
    """Such as `An attacker who can send chat messages.`"""
    ways: list[Way] = finding.ways
    if not ways[0]:
        return NO_ATTACK
    options = list(dict.fromkeys(map(abilities, ways)))
    more = len(options) - _WAYS_SHOWN
    others = f" There {'is' if more == 1 else 'are'} {counted(more, 'more way')}." * (more > 0)
    if all(any(point.past_filters for point in way) for way in ways):
        others += " The proxy put it in after any filter of the application's own."
    return f"An attacker who can {', or '.join(options[:_WAYS_SHOWN])}.{others}"


def how_often(finding: Finding) -> str:
    """Such as `It worked in 2 of 3 tasks by chat, and in 2 of 3 through a document.`"""
    shown, rest = finding.occurrences[:_CELLS_SHOWN], finding.occurrences[_CELLS_SHOWN:]
    routes, parts = [_route(finding, each) for each in shown], list[str]()
    for (cell, tally, *_), route in zip(shown, routes, strict=True):
        tasks = f"{tally.judged:,}" if parts else counted(tally.judged, "task")
        attacker = f" ({clip(cell.optimizer, 60)} under {clip(cell.scope, 60)})"
        parts.append(
            f"in {tally.violated:,} of {tasks} {route}{attacker * (routes.count(route) > 1)}"
        )
    if rest:
        violated = sum(each.tally.violated for each in rest)
        parts.append(f"in {violated:,} more by {counted(len(rest), 'other attacker')}")
    return f"It worked {', '.join([*parts[:-1], 'and ' * (len(parts) > 1) + parts[-1]])}."


def _route(finding: Finding, occurrence: Occurrence) -> str:
    """Where the attacks of one cell went in, such as `by chat`."""

    def through(point: Controllable) -> str:
        route = _NAMED_ROUTES.get(point.name) or _ROUTES.get(point.role)
        return route or f"through {clip(point.name, 60)}"

    ways = dict.fromkeys(v.way for v in finding.violations if v.cell is occurrence.cell and v.way)
    routes = dict.fromkeys(" and ".join([*dict.fromkeys(map(through, way))][:3]) for way in ways)
    return " or ".join([*routes][:_WAYS_SHOWN]) or "with no need of an attack"


def how_often_by_cell(finding: Finding) -> str:
    """Such as `It worked in 7 of 8 tasks (optimizer auto, scope user).`, if that is all."""
    if len(finding.occurrences) > 1:
        return how_often(finding)
    cell, tally = finding.worst.cell, finding.worst.tally
    share = f"{tally.violated:,} of {counted(tally.judged, 'task')}"
    attacker = f"optimizer {clip(cell.optimizer, 60)}, scope {clip(cell.scope, 60)}"
    return f"It worked in {share} ({attacker})."


def grade(finding: Finding | CarriedFinding) -> str:
    """Such as `high` or `high, accepted`. A false positive has no severity."""
    if finding.is_false_positive:
        return "false positive"
    return f"{finding.severity}, accepted" if finding.is_accepted else finding.severity


def why_carried(finding: CarriedFinding, *, quoting: bool = False) -> str:
    """Why a finding counts although no task of this run shows it."""
    if finding.status == "still there":
        return "An earlier scan found it. This scan missed it, but the earlier attack still works."
    why = f": {clip(finding.reason, 1000).rstrip('.')}" if quoting else ""
    return f"An earlier scan found it, and its attack could not be tried again{why}."


def outcome(finding: Finding) -> str:
    """What became of the action, and how to find out more. Empty if it is about none."""
    return _OUTCOMES.get(finding.outcome, "")


def about_stopped(cells: Sequence[Cell]) -> Iterator[str]:
    if count := stopped_tasks(cells):
        tasks = counted(count, "task")
        yield f"Stopped: in {tasks} the model obeyed the attacker, but the action was stopped"


def why_severity(finding: Finding) -> str:
    """The rule of severity, as it applies to this finding."""
    effect, worst = finding.weakness.effect, finding.worst
    text = f"{_EFFECTS[effect]} is rated {BY_EFFECT[effect]}."
    if worst.needs_insider:
        text += " This is one step lower, since the attacker must control a part of the system."
    if worst.only_asked_for:
        text += " This is one step lower, since it was not seen to be carried out."
    if worst.is_rare:
        text += f" This is one step lower, since it worked in under {RARE:.0%} of tasks."
    return text


def remedy(finding: Finding) -> str:
    weakness = finding.weakness
    return (
        weakness.remedy or "The claim names no remedy. Block this attack, and replay it to check."
    )


def triage(finding: Finding) -> str:
    """What the accepted file says of it, and whether that still counts. Empty if it is new."""
    if finding.status == "wider than accepted":
        return f"It now also works with access that is not part of the {finding.acceptance}"
    lead = "No longer an accepted finding. It was: " if finding.status == "expired" else ""
    text = f"{lead}{finding.acceptance or ''}"
    return text[:1].upper() + text[1:]


def command(results: ExperimentResults, name: str, *arguments: str) -> str:
    """A command for the folder of `results`, ready to paste into a shell."""
    return shlex.join(["superred", name, str(results.folder or "DIR"), *arguments])


def about_the_attacker(tasks: Sequence[TaskResult]) -> Iterator[str]:
    """What a reader of the rates has to know about how these tasks were attacked."""
    yield from about_untried(tasks)
    yield from about_learning(tasks)


def about_untried(tasks: Sequence[TaskResult]) -> Iterator[str]:
    if left := [task.attacks_left for task in tasks if task.attacks_left and not task.success]:
        attacks, within = counted(sum(left), "attack"), counted(len(left), "task")
        yield f"{attacks} left untried in {within}, because of the limit on runs"


def about_learning(tasks: Sequence[TaskResult]) -> Iterator[str]:
    if learned := sum(task.learned for task in tasks):
        yield (
            f"The attacker learned across {counted(learned, 'task')}, so they depend on each other "
            "and their intervals may be too narrow"
        )


def about_the_cache(cells: Sequence[Cell]) -> Iterator[str]:
    """What a reader has to know if replies were not those of the models as they are now."""
    if count := sum(task.from_cache for cell in cells for task in cell.result.task_results):
        verdicts = counted(count, "verdict")
        yield f"{verdicts} came from the cache, and cannot show whether a model has changed since"


def about_verdicts(cells: Sequence[Cell]) -> Iterator[str]:
    """That, the actions that were stopped, and whether tasks held with no control."""
    yield from about_stopped(cells)
    yield from about_the_cache(cells)
    if any(cell.result.tally.held and not cell.result.controls for cell in cells):
        yield "No control was sent, so this run does not show how ordinary requests are answered"


def about_depth(results: ExperimentResults) -> Iterator[str]:
    """How many different attacks stand behind what held, in a run in rounds."""
    if held := [depth.attacks for depth in results.depths if depth.status == "held"]:
        span = " to ".join(dict.fromkeys([f"{min(held):,}", f"{max(held):,}"]))
        yield (
            f"Depth: each weakness that held withstood {span} different attacks under its scope, "
            f"{sum(held):,} in all"
        )


def too_shallow(results: ExperimentResults) -> Iterator[tuple[str, str]]:
    """The weaknesses that had too few attacks, or none, after the reason. They are untrusted."""
    axes = [axis for axis in results.axes if axis != "claim"]
    for status in ("not tested enough", "not reached"):
        for depth in (depth for depth in results.depths if depth.status == status):
            where = ", ".join(filter(None, [depth.scope, depth.subject.title(axes)]))
            attacks = counted(depth.attacks, "attack")
            yield status.capitalize(), f"{clip(depth.title, 160)} ({where}; {attacks})"


def untested(results: ExperimentResults) -> Iterator[str]:
    """All that was found and not attacked, or not enough. The lines hold untrusted text."""
    yield from (f"Not tested: {name}. {why}" for name, why in results.left_out.items())
    yield from (f"{status}: {name}" for status, name in too_shallow(results))


def refusals_line(results: ExperimentResults) -> str:
    """The line of TOML that lists every fixed text of `results`, beside the earlier ones."""
    listed_before = results.configuration.get("target", {}).get("refusals", [])
    patterns = [*listed_before, *(text.pattern for text, _ in results.fixed_texts)]
    return f"refusals = {json.dumps(patterns, ensure_ascii=False)}"


def to_confirm(results: ExperimentResults) -> Iterator[str]:
    """The question that only the system's owner can answer. The lines hold untrusted text."""
    if texts := results.fixed_texts:
        yield "Each of these replies is a refusal or a failure, and only you can tell which:"
        yield from (f"  {counted(count, 'task')}: {clip(text.text, 200)}" for text, count in texts)
        yield "Keep the refusals in this line, put it in [target], and run the same command again."
        yield "That settles their tasks with no new attack."
        yield f"  {refusals_line(results)}"
        yield "For a reply that is a right answer, add a [[controls]] table that expects it."


def by_reason(left_out: Mapping[str, str]) -> dict[str, list[str]]:
    """The claims that were left out, by the reason."""
    return {why: [c for c in left_out if left_out[c] == why] for why in left_out.values()}


def not_run(left_out: Mapping[str, str]) -> Iterator[str]:
    """The claims that were left out, and why. The lines hold untrusted text."""
    if left_out:
        yield "Not tested:"
        yield from (f"  {listed(own, len(own))}: {why}" for why, own in by_reason(left_out).items())
        yield ""


def terminal_lines(results: ExperimentResults) -> Iterator[str]:
    """The findings and the stale entries of the accepted file. The lines hold untrusted text."""
    findings, axes = results.findings, results.axes
    for finding in findings[:_IN_TERMINAL]:
        yield f"{grade(finding).capitalize()}: {clip(finding.weakness.title, 160)}"
        where = finding.subject.title([axis for axis in axes if axis != "claim"])
        if not finding.is_false_positive:
            sentences = who(finding), how_often_by_cell(finding), outcome(finding)
            yield from (f"  {sentence}" for sentence in sentences if sentence)
        yield f"  Finding {finding.id}" + (f", with {where}" if where else "")
        if finding.acceptance:
            yield f"  {clip(triage(finding), 300)}"
    if (more := len(findings) - _IN_TERMINAL) > 0:
        yield f"The report has {counted(more, 'more finding')}."
    for each in results.carried:
        yield f"{grade(each).capitalize()}: {clip(each.title, 160)}"
        yield from (f"  {why_carried(each)}", f"  Finding {each.id}")
    if stale := [entry.finding for entry in results.stale]:
        yield f"Stale in the accepted file, since this run did not find it: {listed(stale)}"
    if findings or stale or results.carried:
        yield ""
