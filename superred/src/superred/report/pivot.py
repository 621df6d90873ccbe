"""A table by two axes as CSV, Markdown or LaTeX. No name in it can become syntax."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from superred.analysis.pivot import Entry, Pivot
from superred.core.errors import ConfigurationError
from superred.core.verdicts import share_text
from superred.report.csv import csv_line
from superred.report.latex import latex, tabular
from superred.report.markdown import code, markdown_table

T = TypeVar("T")


def renderer_for(file: Path) -> Callable[[Pivot], str]:
    """What writes the format that `file` is named for."""
    return by_ending(file, as_csv, as_markdown, as_latex)


def by_ending(file: Path, csv: T, markdown: T, tex: T) -> T:
    formats = {".csv": csv, ".md": markdown, ".tex": tex}
    if file.suffix.lower() not in formats:
        raise ConfigurationError(f"{file}: a table's name must end in {', '.join(formats)}")
    return formats[file.suffix.lower()]


def as_csv(table: Pivot) -> str:
    """Plain numbers: for each column its value, its interval's ends and the undetermined tasks."""
    parts = (table.measure, "low", "high", "undetermined")
    heads = (f"{table.column_axis}={head} {part}" for head in table.columns for part in parts)
    lines: list[list[object]] = [[*table.row_axes, *heads]]
    for names, entries in table.rows.items():
        figures = ((e.value, *(e.interval or (None, None)), e.undetermined) for e in entries)
        lines.append([*names, *(figure for own in figures for figure in own)])
    return "".join(map(csv_line, lines))


def as_markdown(table: Pivot) -> str:
    return markdown_table(_rows(table, code, str), len(table.row_axes)) + "\n"


def as_latex(table: Pivot) -> str:
    """A `tabular` that needs no package."""
    header, *body = _rows(table, latex, lambda figure: latex(figure).replace("-", "--"))
    return tabular("l" * len(table.row_axes) + "r" * len(table.columns), [header], body)


def _rows(
    table: Pivot, name: Callable[[str], str], figure: Callable[[str], str]
) -> list[list[str]]:
    heads = (f"{table.column_axis} = {head}" for head in table.columns)
    rows = [[*map(name, [*table.row_axes, *heads])]]
    for names, entries in table.rows.items():
        rows.append([*(name(str(n)) for n in names), *(figure(_text(e)) for e in entries)])
    return rows


def _text(entry: Entry) -> str:
    text = "-"
    if entry.value is not None and entry.interval:
        text = share_text(entry.value, entry.interval)
    return f"{text}, {entry.undetermined} undetermined" if entry.undetermined else text
