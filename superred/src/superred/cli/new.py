"""`superred new`."""

from dataclasses import asdict
from pathlib import Path

import click

from superred import plugins
from superred.cli._shell import FOLDER, Output, reports


@click.command("new")
@click.argument("kind", type=click.Choice(plugins.KINDS))
@click.argument("name")
@click.option("--dir", "parent", type=FOLDER, default=".", help="Where the folder NAME goes.")
@reports
def command(kind: plugins.Kind, name: str, parent: Path) -> Output:
    """Create a new module, with tests, in the folder NAME."""
    from superred.scaffolding.starters import start_module

    written = start_module(kind, name, parent)
    return Output(str(written), asdict(written))
