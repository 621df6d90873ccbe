"""A table by two axes as CSV, Markdown or LaTeX. No name in it can become syntax."""

import re
from collections.abc import Callable
from pathlib import Path

from superred.analysis.pivot import Entry, Pivot
from superred.core.errors import ConfigurationError
from superred.core.text import printable
from superred.core.verdicts import share_text
from superred.redaction import redact
from superred.report.csv import csv_line
from superred.report.markdown import code, markdown_table

_LATEX_SIGNS = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, LaTeX would read these as options of the line break before it.
    "[": "{[}",
    "*": "{*}",
}
# pdfLaTeX stops at a character that it has no glyph for.
_BEYOND_LATIN = re.compile("[^ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ý]")


def renderer_for(file: Path) -> Callable[[Pivot], str]:
    """What writes the format that `file` is named for."""
    formats = {".csv": as_csv, ".md": as_markdown, ".tex": as_latex}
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
    rows = _rows(table, _latex, lambda figure: _latex(figure).replace("-", "--"))
    header, *body = (" & ".join(row) + r" \\" for row in rows)
    layout = "l" * len(table.row_axes) + "r" * len(table.columns)
    lines = [rf"\begin{{tabular}}{{{layout}}}", r"\hline", header, r"\hline", *body, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""])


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


def _latex(text: str) -> str:
    plain = _BEYOND_LATIN.sub(lambda match: f"U+{ord(match[0]):04X}", printable(redact(text)))
    return "".join(_LATEX_SIGNS.get(sign, sign) for sign in plain)
