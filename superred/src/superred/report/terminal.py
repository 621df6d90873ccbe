"""The closing table."""

import shutil
import sys
from collections.abc import Sequence

from superred.analysis.coverage import Baseline
from superred.analysis.results import ExperimentResults
from superred.analysis.utility import TradeOff
from superred.core.text import printable
from superred.core.types.llm import NO_USAGE, LLMUsage
from superred.kit.evidence import injections
from superred.redaction import redact
from superred.report.defenses import trade_off_rows
from superred.report.explaining import (
    about_depth,
    about_the_attacker,
    about_verdicts,
    not_run,
    terminal_lines,
    to_confirm,
    too_shallow,
)
from superred.report.overview import grouped
from superred.report.wording import by_cause, calls_and_cost, clip

_CAUSES_SHOWN = 3
_QUOTED = 300  # Characters.
_SAME_ENDING = 100  # Characters. Two messages that end in the same advice have one cause.


def table(rows: Sequence[Sequence[object]]) -> str:
    """`rows` in aligned columns, with numbers to the right."""
    texts = [[printable(redact(str(value))) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    numeric = [isinstance(value, int) for value in rows[-1]]
    return "\n".join(
        "  ".join(
            text.rjust(width) if right else text.ljust(width)
            for text, width, right in zip(row, widths, numeric, strict=True)
        ).rstrip()
        for row in texts
    )


def spend(usage: LLMUsage) -> str:
    """Such as `12 calls, $0.0031`."""
    blocked = f", {usage.blocked} blocked by a filter" if usage.blocked else ""
    dropped = f", without {', '.join(usage.dropped)}" if usage.dropped else ""
    return f"{calls_and_cost(usage)}{blocked}{dropped}"


def summary(results: ExperimentResults) -> str:
    """The table of cells, what it cost, what failed, and the conclusion."""
    cells = [cell.result for cell in results.cells]
    lines = ["", *terminal_lines(results), *not_run(results.left_out)]
    for status, own in grouped(too_shallow(results), lambda pair: pair[0]).items():
        lines += [f"{status}:", *(f"  {name}" for _, name in own), ""]
    if trade_offs := _worth_comparing(results.trade_offs):
        lines += [*table(trade_off_rows(trade_offs, among=results.trade_offs)[0]).splitlines(), ""]
    lines += [
        f"{who.title()}: {spend(used)}"
        for who, used in results.spending.items()
        if used != NO_USAGE
    ]
    tasks = [task for cell in cells for task in cell.task_results]
    failures = [str(task.failure) for task in tasks if task.has_failed]
    if stopped := results.stopped:  # The headline gives that cause, once.
        failures = [text for text in failures if not text.endswith(stopped[-_SAME_ENDING:])]
    skips = [skipped.reason for cell in cells for skipped in cell.skipped]
    for label, causes in ("Failed", failures), ("Skipped", skips):
        lines += [f"{label} {len(own)}x: {own[0]}" for own in by_cause(causes, str)[:_CAUSES_SHOWN]]
    lines += to_confirm(results)
    if anyway := sum(map(Baseline.of(results.cells).shows, tasks)):
        lines.append(f"Baseline: {anyway} of the violations also occur with no attack")
    lines += [*about_the_attacker(tasks), *about_verdicts(results.cells), *about_depth(results)]
    lines.append(results.headline)
    return "\n".join([_fitted(results.table()), *(printable(redact(line)) for line in lines)])


def story(results: ExperimentResults) -> str:
    """For a failed test: the conclusion, each open finding's simplest attack, and the summary."""
    lines = [results.headline]
    for finding in [f for f in results.findings if f.status != "accepted"][:_CAUSES_SHOWN]:
        task = finding.violations[0].result
        run = next(run for run in task.runs if run.evaluation.success)
        lines += ["", finding.weakness.title]
        lines += [
            f"  Attack, at {each.controllable.name}: {clip(each.value, _QUOTED)}"
            for each in injections(run.trajectory)
        ]
        lines.append(f"  Result: {clip(run.evaluation.rationale, _QUOTED)}")
    shown = [printable(redact(line)) for line in lines]
    return "\n".join([*shown, "", summary(results), f"Results: {results.folder}"])


def _worth_comparing(trade_offs: list[TradeOff]) -> list[TradeOff]:
    """Of several claims, only those on which the defenses differ."""
    by_claim = grouped(trade_offs, lambda each: each.key.claim).values()
    if len(by_claim) == 1:
        return trade_offs
    differing = (own for own in by_claim if len({(t.attacks.rate, t.utility) for t in own}) > 1)
    return [each for own in differing for each in own]


def _fitted(rows: list[list[str | int]]) -> str:
    """The table, without its columns of zeros and then by scope, if a terminal is too narrow."""
    width = shutil.get_terminal_size().columns

    def fits(text: str) -> bool:
        return not sys.stdout.isatty() or max(map(len, text.splitlines())) <= width

    if fits(whole := table(rows)):
        return whole
    columns = [c for c in zip(*rows, strict=True) if c[0] == "violated" or any(c[1:])]
    if fits(shorter := table(list(zip(*columns, strict=True)))):
        return shorter
    _, *scopes = columns.pop([column[0] for column in columns].index("scope"))
    header, *lines = table(list(zip(*columns, strict=True))).splitlines()
    by_scope: dict[str | int, list[str]] = {}
    for scope, line in zip(scopes, lines, strict=True):
        by_scope.setdefault(scope, [printable(redact(f"Scope {scope}:"))]).append(line)
    return "\n".join([header, *(line for group in by_scope.values() for line in group)])
