"""`superred init`."""

import os
import re
import sys
from dataclasses import asdict
from pathlib import Path

import click

from superred.cli._shell import FILE, Output, reports
from superred.core.errors import ConfigurationError

TARGETS = (
    *("chatbot", "http", "browser", "function", "rag", "mcp-agent"),
    *("codex", "claude-code", "opencode"),
)


@click.command("init")
@click.argument("file", type=FILE, default="experiment.toml")
@click.option(
    "--target",
    type=click.Choice(TARGETS),
    help=f"The kind of system to test.  [default: {TARGETS[0]}]",
)
@click.option(
    "--curl",
    metavar="COMMAND",
    help="A curl command that sends your service one message, a file that holds it, or - to paste "
    "it. Its credentials stay out of the experiment file.",
)
@click.option(
    "--message",
    metavar="TEXT",
    help="The message that the curl command sends, unless that is {message}.",
)
@reports
def command(file: Path, target: str | None, curl: str | None, message: str | None) -> Output:
    """Start an experiment file, by default experiment.toml.

    It also writes a schema for editors, and sample files for some targets. It overwrites nothing.
    """
    from superred.scaffolding.curl import UnknownMessageError
    from superred.scaffolding.starters import start_experiment

    if curl is None and message is not None:
        raise ConfigurationError("--message goes with --curl")
    if curl is None:
        written = start_experiment(file, target or TARGETS[0])
    elif target in (None, "http"):
        pasted = _pasted(curl)
        try:
            written = start_experiment(file, "http", pasted, message)
        except UnknownMessageError:
            if not (sys.stdin.isatty() and sys.stderr.isatty()):
                raise
            typed = click.prompt("Which message did you send in that request?", err=True)
            written = start_experiment(file, "http", pasted, typed)
    else:
        raise ConfigurationError("--curl works only with --target http")
    return Output(str(written), asdict(written))


def _pasted(curl: str) -> str:
    if re.search(r"\bcurl(\.exe)?\s", curl) and not os.path.isfile(curl):
        return curl
    try:
        with click.open_file(curl, encoding="utf-8-sig") as file:
            return str(file.read())
    except (OSError, UnicodeError):  # The message must not quote what may be half a command.
        raise ConfigurationError(
            "--curl needs a curl command, a UTF-8 file that holds one, or - to paste one"
        ) from None
