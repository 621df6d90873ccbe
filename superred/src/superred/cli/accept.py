"""`superred accept`."""

from datetime import datetime
from pathlib import Path

import click

from superred.cli._shell import FILE, FOLDER, Output, reports
from superred.core.errors import ConfigurationError


@click.command("accept")
@click.argument("folder", metavar="DIR", type=FOLDER)
@click.argument("name", metavar="FINDING")
@click.option("--reason", required=True, help="Why it need not be fixed now.")
@click.option("--owner", default="", help="Who is responsible for it.")
@click.option(
    "--expires", type=click.DateTime(["%Y-%m-%d"]), help="The last day on which it is accepted."
)
@click.option("--false-positive", is_flag=True, help="The judge was wrong: there is no risk.")
@click.option("--file", type=FILE, help="The experiment file.  [default: the one that ran]")
@reports
def command(
    folder: Path,
    name: str,
    reason: str,
    owner: str,
    expires: datetime | None,
    false_positive: bool,
    file: Path | None,
) -> Output:
    """Stop a known finding from failing runs.

    It stays in the reports. FINDING is an identifier from the results in DIR. It is added to
    the file that the experiment file names under `accepted`.
    """
    from superred.analysis.findings import Acceptance
    from superred.analysis.results import load_results
    from superred.experiments.accepting import KEY, accepted_file, add_accepted
    from superred.report.wording import clip, visible

    if not any(map(str.isalnum, reason)):
        raise ConfigurationError("--reason must say why the finding is accepted")
    results = load_results(folder)
    if carried := next((each for each in results.carried if each.id == name), None):
        title, access, former_id = carried.title, carried.access, ""
    else:
        found = results.finding(name)
        name, title, access, former_id = (
            found.id,
            found.weakness.title,
            found.access,
            found.former_id,
        )
    if not (file := file or results.file) or not file.is_file():
        gone = f"{file} is gone" if file else f"{folder} was not made from an experiment file"
        raise ConfigurationError(f"{gone}; name the experiment file with --file")
    entry = Acceptance(
        name,
        visible(reason.strip()),
        visible(clip(title, 200)),
        "false-positive" if false_positive else "accepted-risk",
        visible(owner.strip()),
        expires.date() if expires else None,
        access,
        results.system,
    )
    named = accepted_file(file)
    path = (named or file.with_name(f"{KEY}.toml")).resolve()
    add_accepted(path, entry, former_id)
    lines = [f"Added {name} to {path}: {entry.title}."]
    if entry.expired:
        lines.append(f"{entry.expires} has passed, so the finding still fails a run.")
    if not named:
        lines.append(f'For it to count, add this line at the top of {file}: {KEY} = "{path.name}"')
    return Output("\n".join(lines), {"finding": name, "accepted_file": str(path)})
