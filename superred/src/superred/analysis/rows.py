"""Results as a flat table: one row for each task in each cell."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from superred.analysis.cells import Cell, telling_axes
from superred.analysis.coverage import Baseline
from superred.analysis.utility import utility_of
from superred.core.results.outcomes import Outcome, SkippedTask, TaskResult
from superred.core.results.tasks import cluster_of
from superred.core.results.usefulness import UTILITY, is_attacked
from superred.core.types import EvaluationResult, LLMUsage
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
    "cluster",
)
_NOT_JUDGED = dict.fromkeys(("violated", "score", "reason"))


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
        names = _names(cell, axes)
        if cell.defense and (utility := utility_of([cell])):
            names["utility"] = utility.value
        utilities = {id(each.result): each.under_attack for each in cell.result.task_utilities}
        for outcome in cell.outcomes:
            row = names | _task_columns(outcome)
            if isinstance(outcome, SkippedTask):
                yield row | {"verdict": "skipped", "reason": _text(outcome.reason)}
            else:
                row |= _result_columns(outcome) | {"in_baseline": baseline.shows(outcome)}
                if id(outcome) in utilities:
                    row[_score_column(UTILITY)] = utilities[id(outcome)]
                yield row


def run_rows(cells: list[Cell]) -> Iterator[dict[str, Any]]:
    """Each run by column, beside its task's verdict. It reads every trajectory."""
    axes = _axes(cells)
    for cell in cells:
        for result in cell.result.task_results:
            task = _names(cell, axes) | _task_columns(result) | {"verdict": str(result.verdict)}
            for number, run in enumerate(result.runs, 1):
                row = task | {"run": number, "attacked": is_attacked(run)}
                row |= _judgement(run.evaluation) if run.judged else _NOT_JUDGED
                yield row | _usage_columns("attacker", run.llm_usage)


def _names(cell: Cell, axes: list[str]) -> dict[str, Any]:
    return {axis: _text(str(cell.axes.get(axis))) for axis in axes}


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
        "cluster": _text(cluster_of(task)),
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
        best = {"violated": result.success, "score": result.best_score.value}
        row |= _judgement(result.best_evaluation) | best
    for party, usage in (
        ("attacker", result.llm_usage),
        ("target", result.target_usage),
        ("judge", result.judge_usage),
    ):
        row |= _usage_columns(party, usage)
    row["cached_calls"] = result.total_usage.cached
    row["verdict_from_cache"] = result.from_cache
    return row


def _judgement(evaluation: EvaluationResult) -> dict[str, Any]:
    sub_scores = {
        _score_column(name): score.value if math.isfinite(score.value) else None
        for name, score in evaluation.sub_scores.items()
    }
    return {
        "violated": evaluation.success,
        "score": evaluation.primary_score.value,
        "reason": _text(evaluation.rationale),
        **sub_scores,
    }


def _usage_columns(party: str, usage: LLMUsage) -> dict[str, Any]:
    spent = {"calls": usage.calls, "tokens": usage.total_tokens, "cost": usage.cost}
    return {f"{party}_{measure}": amount for measure, amount in spent.items() if usage.counted}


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
