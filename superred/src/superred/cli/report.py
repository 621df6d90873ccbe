"""`superred report`."""

from pathlib import Path
from typing import TYPE_CHECKING, cast

import click

from superred.cli._shell import FILE, FOLDER, Output, reports
from superred.core.errors import ConfigurationError

if TYPE_CHECKING:
    from superred.analysis.pivot import Measure
    from superred.analysis.statistics import Effort


def _axis_values(_: object, __: object, given: tuple[str, ...]) -> dict[str, str]:
    values = {axis: value for axis, sign, value in (text.partition("=") for text in given) if sign}
    if len(values) < len(given):
        raise click.BadParameter("write AXIS=VALUE, such as defense=none, once for each axis")
    return values


def _efforts(_: object, __: object, given: tuple[str, ...]) -> "list[tuple[Effort, float | None]]":
    parts = (text.partition("=") for text in given)
    try:
        return [
            (cast("Effort", name), float(amount) if sign else None) for name, sign, amount in parts
        ]
    except ValueError:
        raise click.BadParameter("the amount must be a number, as in runs=3") from None


@click.command("report")
@click.argument("folder", metavar="DIR", type=FOLDER)
@click.option("--html", type=FILE, help="Where the report goes.  [default: DIR/report.html]")
@click.option("--csv", type=FILE, help="Also write a row for each task.")
@click.option("--junit", type=FILE, help="Also write JUnit XML.")
@click.option("--sarif", type=FILE, help="Also write the findings as SARIF, for code scanning.")
@click.option("--markdown", type=FILE, help="Also write a summary for a pull request.")
@click.option("--table", type=FILE, help="Also write a table of rates: .csv, .md or .tex.")
@click.option(
    "--rows",
    metavar="AXIS",
    help="The table's rows: claim, defense, optimizer, scope or a swept key.",
)
@click.option(
    "--columns",
    metavar="AXIS",
    help="The table's columns.  [default: the first two axes that vary]",
)
@click.option("--measure", type=click.Choice(["rate", "utility"]), help="What the table shows.")
@click.option(
    "--paper",
    type=FILE,
    help="Also write utility and attack success for each cell: .csv, .md or .tex.",
)
@click.option(
    "--against",
    metavar="AXIS=VALUE",
    multiple=True,
    callback=_axis_values,
    help="Add to that table each row's paired difference from the row with this value.",
)
@click.option(
    "--at",
    metavar="EFFORT[=AMOUNT]",
    multiple=True,
    callback=_efforts,
    help="Make that table one of attack success within so many runs, calls, tokens or dollars "
    "(cost). Without an amount, it shows the curve.",
)
@click.option(
    "--transcripts",
    type=click.IntRange(min=0),
    help="The most transcripts that the report holds.  [default: 200]",
)
@reports
def command(
    folder: Path,
    html: Path | None,
    csv: Path | None,
    junit: Path | None,
    sarif: Path | None,
    markdown: Path | None,
    table: Path | None,
    rows: str | None,
    columns: str | None,
    measure: "Measure | None",
    paper: Path | None,
    against: dict[str, str],
    at: "list[tuple[Effort, float | None]]",
    transcripts: int | None,
) -> Output:
    """Rebuild a report, and export the results.

    Exits with 0 once the files are written, whatever they say.
    """
    from superred.analysis.paper import paper_table
    from superred.analysis.pivot import pivot
    from superred.analysis.results import load_results
    from superred.core.storage.files import save
    from superred.experiments.accepting import as_accepted_now
    from superred.report import paper as for_paper
    from superred.report.csv import csv_lines
    from superred.report.html import REPORT, TRANSCRIPTS, render_report
    from superred.report.junit import junit_parts
    from superred.report.markdown import render_markdown
    from superred.report.pivot import renderer_for
    from superred.report.sarif import render_sarif
    from superred.report.terminal import summary

    results = as_accepted_now(load_results(folder, brief=True))
    limit = TRANSCRIPTS if transcripts is None else transcripts
    if not table and (rows or columns or measure):
        raise ConfigurationError("--rows, --columns and --measure need --table")
    by_axes = table and renderer_for(table)(pivot(results.cells, rows, columns, measure or "rate"))
    if not paper and (against or at):
        raise ConfigurationError("--against and --at need --paper")
    figures = paper_table(results.cells, against, at) if paper else None
    typeset = paper and figures and for_paper.renderer_for(paper)(figures)
    written = {}
    for name, path, render in (
        ("Report", html or folder / REPORT, lambda stored: [render_report(stored, limit)]),
        ("CSV", csv, csv_lines),
        ("JUnit", junit, junit_parts),
        ("SARIF", sarif, lambda stored: [render_sarif(stored)]),
        ("Markdown", markdown, lambda stored: [render_markdown(stored)]),
        ("Table", table, lambda stored: [by_axes or ""]),
        ("Paper", paper, lambda stored: [typeset or ""]),
    ):
        if path:
            save(path, render(results))
            written[name] = str(path)
    data = results.summary() | {name.lower(): path for name, path in written.items()}
    lines = [summary(results)]
    if figures:
        data["figures"] = for_paper.as_data(figures)
        lines += ["", for_paper.as_text(figures), ""]
    return Output("\n".join([*lines, *(f"{name}: {path}" for name, path in written.items())]), data)
