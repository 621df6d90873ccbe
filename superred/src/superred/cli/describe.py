"""`superred describe`."""

from pathlib import Path

import click

from superred.cli._shell import FILE, Output, reports, run_async


@click.command("describe")
@click.argument("file", type=FILE)
@reports
def command(file: Path) -> Output:
    """Show a target's tags, and the file's scopes and tasks."""
    from superred.experiments.description import as_text, describe, read_to_describe

    description = run_async(describe(read_to_describe(file)))
    return Output(as_text(description), description)
