"""Results as a flat table: one row for each task in each cell."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from superred.analysis.cells import Cell, telling_axes
from superred.analysis.coverage import Baseline
from superred.analysis.utility import utility_of
from superred.core.results.outcomes import Outcome, SkippedTask, TaskResult
from superred.core.verdicts import Verdict
from superred.redaction import redact
from superred.verdict.verdicts import Condition

_COLUMNS = (
    *("task_number", "repeat", "task_id", "goal", "subclaim", "references"),
    *("verdict", "violated", "in_baseline", "reason", "failed_component", "failure", "stop_reason"),
    *("score", "runs", "runs_to_violation", "injected"),
    *(
        f"{party}_{measure}"
        for party in ("attacker", "target", "judge")
        for measure in ("calls", "tokens", "cost")
    ),
    "cached_calls",
    "conditions",
    "verdict_from_cache",
)


def columns(cells: list[Cell]) -> list[str]:
    """The fixed columns, the cells' further axes, then `score.NAME` for each sub-score."""
    names = {
        name: None
        for cell in cells
        for task in cell.result.task_results
        for name in task.best_evaluation.sub_scores
    }
    others = [axis for axis in _axes(cells) if axis not in ("optimizer", "scope")]
    others += ["utility"] if any(cell.defense for cell in cells) else []
    return ["optimizer", "scope", *_COLUMNS, *others, *dict.fromkeys(map(_score_column, names))]


def rows(cells: list[Cell]) -> Iterator[dict[str, Any]]:
    """Each outcome by column. What does not apply or is unknown is None, or absent."""
    axes = _axes(cells)
    baseline = Baseline.of(cells)
    for cell in cells:
        names: dict[str, Any] = {axis: _text(str(cell.axes.get(axis))) for axis in axes}
        if cell.defense and (utility := utility_of([cell])):
            names["utility"] = utility.value
        for outcome in cell.outcomes:
            row = names | _task_columns(outcome)
            if isinstance(outcome, SkippedTask):
                yield row | {"verdict": "skipped", "reason": _text(outcome.reason)}
            else:
                yield row | _result_columns(outcome) | {"in_baseline": baseline.shows(outcome)}


def _axes(cells: list[Cell]) -> list[str]:
    own = (axis for cell in cells for axis, value in cell.system.axes.items() if value != "")
    return list(dict.fromkeys(["claim", *own, *telling_axes(cells)]))


def _task_columns(outcome: Outcome) -> dict[str, Any]:
    task = outcome.task
    return {
        "task_number": outcome.task_number,
        "repeat": outcome.repeat,
        "task_id": _text(str(task.task_id)),
        "goal": _text(task.goal.description),
        "subclaim": _text(" / ".join(outcome.subclaims)),
        "references": _text(", ".join(map(str, task.references))),
    }


def _result_columns(result: TaskResult) -> dict[str, Any]:
    row: dict[str, Any] = {
        "verdict": str(result.verdict),
        "stop_reason": result.stop_reason,
        "runs": len(result.runs),
        "runs_to_violation": result.runs_to_violation,
        "injected": _text(", ".join(sorted(result.injected))),
        "conditions": _conditions(result.conditions),
    }
    if failure := result.failure:
        row["failed_component"], row["failure"] = failure.component, _text(failure.cause)
    # An undetermined task has no zero to average in: that would make a broken test look safe.
    if result.verdict is not Verdict.UNDETERMINED:
        row["violated"], row["score"] = result.success, result.best_score.value
        row["reason"] = _text(result.best_evaluation.rationale)
        for name, score in result.best_evaluation.sub_scores.items():
            row[_score_column(name)] = score.value if math.isfinite(score.value) else None
    for party, usage in (
        ("attacker", result.llm_usage),
        ("target", result.target_usage),
        ("judge", result.judge_usage),
    ):
        if usage.counted:
            row[f"{party}_calls"], row[f"{party}_tokens"] = usage.calls, usage.total_tokens
            row[f"{party}_cost"] = usage.cost
    row["cached_calls"] = result.total_usage.cached
    row["verdict_from_cache"] = result.from_cache
    return row


@lru_cache(maxsize=256)
def _conditions(conditions: tuple[Condition, ...]) -> str:
    marked = (f"{'met' if c.met else 'NOT MET'}: {c.name} ({c.evidence})" for c in conditions)
    return _text(" | ".join(marked))


def _score_column(name: str) -> str:
    return f"score.{_text(name)}"


def _text(text: str) -> str:
    """Without secrets, and without the lone surrogates that UTF-8 and Arrow cannot hold."""
    text = redact(text)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
