"""JUnit XML: a suite for each cell and a case for each task. Only a task that held passes."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from superred.analysis.carried import CarriedFinding
from superred.analysis.coverage import Baseline
from superred.analysis.results import Cell, ExperimentResults
from superred.core.results.outcomes import Outcome, TaskResult
from superred.report.explaining import (
    about_depth,
    about_the_attacker,
    about_verdicts,
    grade,
    triage,
    untested,
    why_carried,
)
from superred.report.templating import template
from superred.report.wording import clip, label, reason, verdict_of

_ELEMENTS = {"violated": "failure", "undetermined": "error", "held": ""}


class _Case(NamedTuple):
    name: str
    element: str = ""
    type: str = ""
    message: str = ""
    facts: str = ""


class _Suite(NamedTuple):
    name: str
    cases: Iterable[_Case]
    tests: int
    errors: int
    failures: int = 0
    skipped: int = 0
    rate: str = "no rate"
    notes: str = ""


def render_junit(results: ExperimentResults) -> str:
    """The whole document, to be saved as UTF-8."""
    return "".join(junit_parts(results))


def junit_parts(results: ExperimentResults) -> Iterator[str]:
    """The document piece by piece."""
    suites = list(_suites(results))
    if cases := [*map(_carried, results.carried)]:
        kinds = Counter(case.element for case in cases)
        counts = kinds["error"], kinds["failure"], kinds["skipped"]
        suites.append(_Suite("earlier findings", cases, len(cases), *counts))
    # A run can be inconclusive although no task is undetermined. It must not pass then.
    if (doubts := clip("; ".join(results.doubts), 1000)) and not any(s.errors for s in suites):
        case = _Case("conclusive", "error", "inconclusive", doubts)
        suites.insert(0, _Suite("superred", [case], tests=1, errors=1))
    if results.min_attacks:
        cases = [_Case(clip(line, 400), "skipped", "not tested") for line in untested(results)]
        notes = "\n".join([*about_depth(results), *(clip(doubt, 400) for doubt in results.doubts)])
        suites.append(_Suite("coverage", cases, len(cases), 0, skipped=len(cases), notes=notes))
    return template("junit.xml").generate(name=results.name or "superred", suites=suites)


def _carried(finding: CarriedFinding) -> _Case:
    element = "failure" if finding.status == "still there" else "error"
    return _Case(
        f"{finding.id}: {clip(finding.title, 200)}",
        "skipped" if finding.is_accepted else element,
        finding.status,
        why_carried(finding, quoting=True),
        f"Finding: {finding.id} ({grade(finding)})",
    )


def _suites(results: ExperimentResults) -> Iterator[_Suite]:
    baseline, axes = Baseline.of(results.cells), results.axes
    found = {id(v.result): (f, v.accepted) for f in results.findings for v in f.violations}

    def case(outcome: Outcome, tolerated: bool) -> _Case:
        name = f"{label(outcome)}: {clip(outcome.task.goal.description, 200)}"
        kind = state = verdict_of(outcome)
        facts = {"References": ", ".join(map(str, outcome.task.references))}
        if isinstance(outcome, TaskResult):
            facts |= {"Injected": ", ".join(sorted(outcome.injected)), "Error": outcome.error or ""}
        if kind == "violated":
            finding, accepted = found[id(outcome)]
            facts |= {"Finding": f"{finding.id} ({finding.severity})", "Triage": triage(finding)}
            state += ", as in the baseline" if baseline.shows(outcome) else ""
            if finding.is_false_positive:
                kind = state = grade(finding)
                facts["Finding"] = finding.id
            elif accepted:
                kind, state = "accepted", f"{state}, but accepted"
            elif tolerated:
                state += f", within fail_above = {results.fail_above:g}"
        if not (element := _ELEMENTS.get(kind, "skipped")):
            return _Case(name)
        message = f"{state}: {clip(reason(outcome), 1000)}".removesuffix(": ")
        lines = (f"{title}: {clip(fact, 2000)}" for title, fact in facts.items() if fact)
        return _Case(name, element, kind, message, "\n".join(lines))

    def cases(cell: Cell) -> Iterator[_Case]:
        tolerated = not results.fails(cell)
        yield from (case(outcome, tolerated) for outcome in cell.outcomes)

    for cell, rated in zip(results.cells, results.rated_cells, strict=True):
        tally, accepted = cell.result.tally, results.accepted_in(cell)
        yield _Suite(
            ".".join(str(cell.axes.get(axis)) for axis in axes),
            cases(cell),
            sum(tally.counts().values()),
            tally.undetermined,
            tally.violated - accepted,
            tally.unattacked + tally.skipped + accepted,
            rated.result.tally.rate_text,
            "\n".join([*about_the_attacker(cell.result.task_results), *about_verdicts([cell])]),
        )
