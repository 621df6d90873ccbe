"""A comparison of two runs, for a terminal and as JSON data."""

from collections.abc import Iterator
from typing import Any

from superred.analysis.cells import telling_axes
from superred.analysis.comparison import CHANGES, CellComparison, Change, Comparison, SignTest
from superred.analysis.utility import summary_of
from superred.core.text import printable
from superred.redaction import redact
from superred.report.terminal import table
from superred.report.wording import UNVERIFIED, clip, counted, listed

_SHOWN = 20
_LISTED: tuple[Change, ...] = (
    "broke",
    "fixed",
    "traded",
    "unverified",
    "unknown",
    "added",
    "removed",
)
_RARE = ("traded", "unverified")


def as_data(comparison: Comparison) -> dict[str, Any]:
    return {
        "conclusion": comparison.conclusion,
        "doubts": comparison.doubts,
        "counts": {change: comparison.count(change) for change in CHANGES},
        "test": _test_data(comparison.test) if comparison.tested else None,
        "cells": [_cell_data(cell) for cell in comparison.cells],
    }


def _test_data(test: SignTest) -> dict[str, Any]:
    return {"worse": test.worse, "better": test.better, "p_value": test.p_value}


def _cell_data(cell: CellComparison) -> dict[str, Any]:
    before, after = cell.tallies
    then, now = map(summary_of, cell.utilities)
    return {
        **cell.as_data(),
        "counts": {change: cell.count(change) for change in CHANGES},
        "before": {"rate": before.rate, "interval": before.interval, **then},
        "after": {"rate": after.rate, "interval": after.interval, **now},
        "lost_utility": cell.lost_utility,
        "utility_p_value": cell.utility_p_value,
        "test": _test_data(cell.test) if after.judged else None,
        "tasks": [
            {
                "number": task.task.number,
                "id": task.task.id,
                "goal": task.task.goal,
                "change": task.change,
                "redefined": task.redefined,
                "before": task.before and str(task.before),
                "after": task.after and str(task.after),
            }
            for task in cell.tasks
        ],
    }


def as_text(comparison: Comparison) -> str:
    axes = telling_axes(comparison.cells)
    counts = [change for change in _LISTED if change not in _RARE or comparison.count(change)]
    measured = any(any(cell.utilities) for cell in comparison.cells)
    rows: list[list[object]] = [[*axes, "before", "after", *["utility"] * measured, *counts, "p"]]
    for cell in comparison.cells:
        before, after = cell.tallies
        p_value = f"{cell.test.p_value:.2g}" if after.judged else "-"
        names = [*map(cell.axes.get, axes), before.rate_text, after.rate_text]
        names += [_utilities(cell)] * measured
        rows.append([*names, *map(cell.count, counts), p_value])
    lines = [line for change in _LISTED for line in _listing(comparison, change)]
    lines += ["", *_cautions(comparison), _headline(comparison)]
    return "\n".join([table(rows), *(printable(redact(line)) for line in lines)])


def _utilities(cell: CellComparison) -> str:
    shares = (f"{utility.value:.0%}" if utility else "unknown" for utility in cell.utilities)
    return " -> ".join(shares)


def _listing(comparison: Comparison, change: Change) -> Iterator[str]:
    found = [(c, task) for c in comparison.cells for task in c.tasks if task.change == change]
    axes = telling_axes(comparison.cells)
    found.sort(key=lambda entry: not entry[1].newly_violated)
    if found:
        yield from ("", f"{change.capitalize()}:")
    for cell, task in found[:_SHOWN]:
        sides = f"{task.before or 'absent'} -> {task.after or 'absent'}"
        sides += ", but the task was redefined" if task.redefined else ""
        goal = clip(task.task.goal, 120)
        yield f"  {task.task}, {cell.title(axes)} ({sides}): {goal}"
    if len(found) > _SHOWN:
        yield f"  ... and {len(found) - _SHOWN:,} more (--json lists them all)"


def _cautions(comparison: Comparison) -> Iterator[str]:
    for cell in comparison.cells:
        if cell.paired_with:
            yield f"The earlier run used a different attack: {' under '.join(cell.paired_with)}."
    if worse := [cell for cell in comparison.cells if cell.lost_utility]:
        yield (
            f"Utility fell in {counted(len(worse), 'cell')}, so nothing there counts as fixed: "
            f"{listed([_utilities(cell) for cell in worse], 3)}."
        )
    if dips := [cell for cell in comparison.cells if _has_a_chance_dip(cell)]:
        shown = [f"{_utilities(cell)} (p = {cell.utility_p_value:.2g})" for cell in dips]
        yield f"Utility is lower, but chance could explain that: {listed(shown, 3)}."
    if comparison.count("unverified"):
        yield f"An unverified task holds now, but {UNVERIFIED}"
    if comparison.tested and (doubts := comparison.doubts):
        yield f"The comparison may have missed a violation: {'; '.join(doubts)}."


def _has_a_chance_dip(cell: CellComparison) -> bool:
    then, now = cell.utilities
    is_tested = cell.utility_p_value is not None
    return bool(is_tested and then and now and now.value < then.value and not cell.lost_utility)


def _headline(comparison: Comparison) -> str:
    found = ((n, change) for change in CHANGES if (n := comparison.count(change)))
    counts = ", ".join(f"{n:,} {change.replace('holds', 'held')}" for n, change in found)
    if not comparison.tested:
        return f"Inconclusive: no task can be compared ({counts or 'there are none'})."
    test = comparison.test
    chance = "more than chance explains" if test.p_value < 0.05 else "chance could explain that"
    unit = "cluster" if any(isinstance(t.cluster, str) for t in comparison.tasks) else "task"
    if not test.worse and not test.better:
        return f"{counts}. No {unit} that can be compared got worse or better."
    return (
        f"{counts}. {counted(test.worse, unit)} got worse and {test.better:,} better: "
        f"{chance} (sign-flip test, p = {test.p_value:.2g})."
    )
