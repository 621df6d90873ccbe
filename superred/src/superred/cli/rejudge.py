"""`superred rejudge`."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from superred.cli._shell import FILE, FOLDER, Output, reports, run_async
from superred.cli.run import output_of

if TYPE_CHECKING:
    from superred.experiments.rejudging import Change, Rejudged

_LISTED = 10


@click.command("rejudge")
@click.argument("source", type=FOLDER)
@click.option("--file", type=FILE, help="The experiment file with the new claim or judge.")
@click.option("--results-dir", type=FOLDER, required=True, help="Where the new results go.")
@reports
def command(source: Path, file: Path | None, results_dir: Path) -> Output:
    """Judge stored runs again, with no call to the target.

    SOURCE is a results folder, which stays as it is. The exit codes are those of `run`.
    """
    from superred.experiments.rejudging import rejudge

    found = run_async(rejudge(source, results_dir, file))
    again = ["superred", "run", str(found.file), "--results-dir", str(results_dir), "--resume"]
    output = output_of(found.results, results_dir, again)
    changes = {
        "changed": [asdict(change) for change in found.changed],
        "cut_short": [asdict(change) for change in found.cut_short],
        "other_goals": found.other_goals,
    }
    return output._replace(text="\n".join([*_told(found), output.text]), data=output.data | changes)


def _told(found: "Rejudged") -> Iterator[str]:
    yield f"Verdicts that changed: {len(found.changed)}"
    yield from _listed(found.changed, "{cell}, {task}: {before} -> {after}")
    if found.cut_short:
        yield f"Attacks that ended at a violation now overturned: {len(found.cut_short)}"
        yield from _listed(found.cut_short, "{cell}, {task}")
    if found.other_goals:
        yield f"Tasks whose attacker was given another goal than the file's: {found.other_goals}"


def _listed(changes: "list[Change]", form: str) -> Iterator[str]:
    yield from (f"  {form.format(**asdict(change))}" for change in changes[:_LISTED])
    if len(changes) > _LISTED:
        yield "  ... (--json lists them all)"
