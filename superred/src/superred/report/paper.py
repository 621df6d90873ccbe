"""The table of a paper as LaTeX, Markdown, CSV or plain text."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from superred.analysis.paper import Contrast, Figure, PaperTable
from superred.core.verdicts import share_text
from superred.report.csv import csv_line
from superred.report.latex import latex, tabular
from superred.report.markdown import code, markdown_table
from superred.report.pivot import by_ending
from superred.report.terminal import table as aligned

Entry = list[str]
"""The parts of one entry. LaTeX sets them below each other, so that the table fits a page."""

_SMALLEST_P = 0.001
_FIELDS = (
    *("measure", "against", "value", "low", "high", "n", "clusters"),
    *("undetermined", "cut_short", "p_value", "corrected_p_value"),
)


def renderer_for(file: Path) -> Callable[[PaperTable], str]:
    """What writes the format that `file` is named for."""
    return by_ending(file, as_csv, as_markdown, as_latex)


def as_data(table: PaperTable) -> list[dict[str, Any]]:
    """A record for each figure, and then for each difference."""
    records = []
    for names, figures in table.rows.items():
        for column, figure in zip(table.columns, figures, strict=True):
            own = figure.value, *(figure.interval or (None, None)), *figure[2:]
            records.append([*names, column, None, *own, None, None])
    for names, contrasts in table.contrasts.items():
        for column, contrast in zip(table.columns, contrasts, strict=True):
            if contrast:
                found, corrected = contrast
                own = found.value, *found.interval, found.pairs, found.clusters, None, None
                records.append([*names, column, _against(table), *own, found.p_value, corrected])
    return [dict(zip([*table.axes, *_FIELDS], record, strict=True)) for record in records]


def as_csv(table: PaperTable) -> str:
    lines = (list(record.values()) for record in as_data(table))
    return "".join(map(csv_line, [[*table.axes, *_FIELDS], *lines]))


def as_text(table: PaperTable) -> str:
    header, figures, contrasts = _blocks(table, str, ", ".join)
    parts = [aligned(header + figures)]
    if contrasts:
        parts.append(f"{_heading(table, str)}\n{aligned(header + contrasts)}")
    return "\n\n".join([*parts, _note(table)])


def as_markdown(table: PaperTable) -> str:
    header, figures, contrasts = _blocks(table, code, ", ".join)
    parts = [markdown_table(header + figures, len(table.axes))]
    if contrasts:
        parts += [_heading(table, code), markdown_table(header + contrasts, len(table.axes))]
    return "\n\n".join([*parts, _note(table)]) + "\n"


def as_latex(table: PaperTable) -> str:
    """A `tabular`, after a comment that says what a caption should."""
    header, figures, contrasts = _blocks(table, latex, _stacked)
    header[0][len(table.axes) :] = (_stacked(_in_two(column)) for column in table.columns)
    blocks = [header, figures]
    if contrasts:
        span = rf"\multicolumn{{{len(header[0])}}}{{l}}{{{_heading(table, latex)}}}"
        blocks += [[[span]], contrasts]
    layout = "l" * len(table.axes) + "r" * len(table.columns)
    return f"% {_note(table)}\n{tabular(layout, *blocks)}"


def _blocks(
    table: PaperTable, name: Callable[[str], str], entry: Callable[[Entry], str]
) -> tuple[list[list[str]], list[list[str]], list[list[str]]]:
    """The header, the rows of figures and the rows of differences."""

    def row(names: tuple[Any, ...], entries: Iterator[Entry]) -> list[str]:
        return [*(name(str(each)) for each in names), *map(entry, entries)]

    return (
        [[*map(name, table.axes), *table.columns]],
        [row(names, map(_figure, own)) for names, own in table.rows.items()],
        [row(names, map(_contrast, own)) for names, own in table.contrasts.items()],
    )


def _figure(figure: Figure) -> Entry:
    parts = ["n/a"]
    if figure.value is not None and figure.interval:
        parts = [share_text(figure.value, figure.interval), _size(figure.size, figure.clusters)]
    doubts = {"undetermined": figure.undetermined, "cut short": figure.cut_short}
    return parts + [f"{count} {name}" for name, count in doubts.items() if count]


def _contrast(contrast: Contrast | None) -> Entry:
    if not contrast:
        return ["n/a"]
    found, p = contrast
    value, low, high = (f"{round(100 * share):+}" for share in (found.value, *found.interval))
    chance = f"p = {p:.2g}" if p >= _SMALLEST_P else f"p < {_SMALLEST_P}"
    return [f"{value} ({low} to {high})", f"{chance}, {_size(found.pairs, found.clusters)}"]


def _size(size: int, clusters: int) -> str:
    return f"n = {size}" if size == clusters else f"n = {size}/{clusters}"


def _against(table: PaperTable) -> str:
    return ", ".join(f"{axis} = {value}" for axis, value in table.against.items())


def _heading(table: PaperTable, name: Callable[[str], str]) -> str:
    return f"Paired difference from {name(_against(table))}, in points:"


def _note(table: PaperTable) -> str:
    note = "In brackets are 95% intervals. n counts results, and after a slash their clusters."
    if tests := table.tests:
        note += f" p is from a sign-flip test, with Holm's correction for {tests} of them."
    return note


def _in_two(column: str) -> Entry:
    """Such as `utility` and `under attack`."""
    return column.split(" ", 1)


def _stacked(entry: Entry) -> str:
    lines = (latex(part).replace(r"\textless{}=", r"$\le$") for part in entry)
    ranged = re.sub(r"(?<=\d)-", "--", r"\\".join(lines))
    signed = re.sub(r"(?<![\w-])-", "$-$", ranged)
    return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{signed}\end{{tabular}}"
