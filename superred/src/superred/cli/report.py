"""`superred report`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from superred.cli._shell import FILE, FOLDER, Output, reports

if TYPE_CHECKING:
    from superred.analysis.pivot import Measure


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
    transcripts: int | None,
) -> Output:
    """Rebuild a report, and export the results.

    Exits with 0 once the files are written, whatever they say.
    """
    from superred.analysis.pivot import pivot
    from superred.analysis.results import load_results
    from superred.core.storage.files import save
    from superred.experiments.accepting import as_accepted_now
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
        raise click.UsageError("--rows, --columns and --measure need --table")
    by_axes = table and renderer_for(table)(pivot(results.cells, rows, columns, measure or "rate"))
    written = {}
    for name, path, render in (
        ("Report", html or folder / REPORT, lambda stored: [render_report(stored, limit)]),
        ("CSV", csv, csv_lines),
        ("JUnit", junit, junit_parts),
        ("SARIF", sarif, lambda stored: [render_sarif(stored)]),
        ("Markdown", markdown, lambda stored: [render_markdown(stored)]),
        ("Table", table, lambda stored: [by_axes or ""]),
    ):
        if path:
            save(path, render(results))
            written[name] = str(path)
    text = "\n".join([summary(results), *(f"{name}: {path}" for name, path in written.items())])
    return Output(text, results.summary() | {name.lower(): path for name, path in written.items()})
