"""What tells one finding from another: its system, its weakness, and the tool that it came by."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from superred.analysis.cells import Cell, CellKey
from superred.core.errors import ResultsError
from superred.core.interfaces.task import Task
from superred.core.results.job import position
from superred.core.results.outcomes import TaskResult
from superred.core.results.tasks import stored_task, title_of
from superred.core.types import Event
from superred.core.types.weakness import Weakness
from superred.kit.evidence import reply_in, tool_use_in
from superred.redaction import redact
from superred.settings.reading import HIDDEN

_NO_DEFENSE = "none"


class Cause(NamedTuple):
    """What the violations of one finding have in common."""

    title: str
    tool: str = ""
    """The tool whose call was the violation, for a task that is judged on tool calls."""

    @classmethod
    def of(cls, result: TaskResult) -> "Cause":
        """That of a violation. It reads the record if the task is judged on tool calls."""
        is_about_calls = result.facts and result.facts.needs_calls
        return cls(title_of(result.task), tool_at_fault(result) if is_about_calls else "")

    def identifier(self, subject: CellKey, system: str = "") -> str:
        """Without `system` and `tool`, it is the identifier that formats 1 and 2 gave."""
        defense = "" if subject.defense == _NO_DEFENSE else subject.defense
        # A scan may add the tool to a claim's label, depending on which other tools there are.
        claim = subject.claim.removesuffix(f"-{self.tool}")
        # Redacted, as in a record, so that a run and its stored results agree.
        parts = [claim, defense, dict(subject.sweep), redact(self.title)]
        parts += [system, redact(self.tool)] if system or self.tool else []
        digest = hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()
        name = "-".join(re.findall(r"[a-z0-9]+", claim.lower()))[:24].rstrip("-")
        return f"{name or 'finding'}-{digest[:10]}"

    def describing(self, weakness: Weakness, cell: Cell, result: TaskResult) -> Weakness:
        """`weakness` with the tool in its title, and with the effect that `result` shows."""
        if self.tool and self.tool not in weakness.title.split():
            return replace(weakness, title=f"{weakness.title} ({self.tool})")
        if weakness.effect == "action" and not _has_tools(cell, result):
            evidence = _evidence(result)
            if evidence and all(reply_in(event) is not None for event in evidence):
                return replace(weakness, effect="content")
        return weakness


def by_cause(cells: Sequence[Cell]) -> dict[Cause, dict[int, list[TaskResult]]]:
    """For each cause, by the number of each cell in which it broke a task, the tasks that test it.

    Those are its violations, and the tasks of its weakness that aimed at no other tool.
    """
    alike: dict[Cause, dict[int, list[TaskResult]]] = defaultdict(dict)
    for number, cell in enumerate(cells):
        others: dict[str, list[TaskResult]] = defaultdict(list)
        broken: dict[Cause, list[TaskResult]] = defaultdict(list)
        for result in cell.result.task_results if cell.result.tally.violated else ():
            if result.success:
                broken[Cause.of(result)].append(result)
            else:
                others[title_of(result.task)].append(result)
        by_tool = {cause.title for cause in broken if cause.tool}
        aims = {id(r): tools_aimed_at(r.task) for title in by_tool for r in others[title]}
        for cause, results in broken.items():
            unbroken = (r for r in others[cause.title] if _allows(aims.get(id(r)), cause.tool))
            alike[cause][number] = sorted([*results, *unbroken], key=position)
    return alike


def tools_aimed_at(task: Task[Any]) -> set[str]:
    """The value of each of its settings that is called `tool`, at any depth."""
    with suppress(ResultsError):  # They are read from its record.
        return set(_tools_in(stored_task(task).parameters))
    return set()


def _allows(aims: set[str] | None, tool: str) -> bool:
    return not (aims and tool) or any(fnmatchcase(tool, aim) for aim in aims)


def _tools_in(settings: Mapping[str, Any]) -> Iterator[str]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _tools_in(value)
        elif name == "tool" and isinstance(value, str) and value != HIDDEN:
            yield value


def tool_at_fault(result: TaskResult) -> str:
    """The tool whose call the judge gave as the evidence of a violation, if any."""
    return next((use.name for use in map(tool_use_in, _evidence(result)) if use), "")


def _evidence(result: TaskResult) -> list[Event]:
    with suppress(ResultsError, IndexError):
        run = result.runs[(result.runs_to_violation or 1) - 1]
        events = {e.event_id: e for e in run.trajectory.snapshot() if isinstance(e, Event)}
        return [events[e.event_id] for e in run.evaluation.evidence if e.event_id in events]
    return []


def _has_tools(cell: Cell, result: TaskResult) -> bool:
    points = result.surface.controllables if result.surface else ()
    return (
        any(point.role == "tool_result" for point in points)
        or any(control.tools for control in cell.result.controls)
        or bool(result.facts and any(run.called_a_tool for run in result.facts.runs))
    )
