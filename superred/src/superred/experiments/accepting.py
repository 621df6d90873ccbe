"""Reads and writes the accepted file that an experiment file names."""

from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import msgspec

from superred.analysis.acceptance import Acceptance
from superred.analysis.results import ExperimentResults
from superred.core.errors import ConfigurationError, unknown
from superred.core.storage.files import save
from superred.experiments.extending import read_extended
from superred.experiments.file import read_toml

KEY = "accepted"


def accepted_file(experiment: Path) -> Path | None:
    """The accepted file that the experiment file names now, if it names one."""
    return beside(experiment, read_extended(experiment)[0].get(KEY))


def beside(experiment: Path, name: object) -> Path | None:
    return experiment.parent / Path(name).expanduser() if isinstance(name, str) else None


def read_accepted(file: Path | None) -> tuple[Acceptance, ...]:
    """The entries of `file`. Until it exists, nothing is accepted.

    Raises:
        ConfigurationError: It cannot be read, or has an unknown key or value.
    """
    tables = read_toml(file) if file and file.exists() else {}
    entries = tables.pop(KEY, [])
    if tables or not (isinstance(entries, list) and all(isinstance(e, dict) for e in entries)):
        raise ConfigurationError(f"{file}: write [[{KEY}]], with two brackets, above each finding")
    return tuple(_entry(table, f"{file}, entry {n}") for n, table in enumerate(entries, 1))


def as_accepted_now(results: ExperimentResults) -> ExperimentResults:
    """`results` with what is accepted today, if their experiment file can still be read."""
    if not results.file:
        return results
    try:
        file = accepted_file(results.file)
    except ConfigurationError:
        return results
    return replace(results, accepted=read_accepted(file))


def add_accepted(file: Path, entry: Acceptance, former_id: str = "") -> None:
    """Put `entry` in `file`, in place of any with its identifier or `former_id`. Comments stay."""
    import tomlkit

    earlier = read_accepted(file)
    text = file.read_text(encoding="utf-8-sig").strip() if file.exists() else ""
    # Without a final line break, a new entry would join the last line.
    document = tomlkit.parse(text and f"{text}\n")
    if not earlier:
        document[KEY] = tomlkit.aot()
    tables: Any = document[KEY]
    fields = msgspec.to_builtins(entry, builtin_types=[date])
    own = [table for table in tables if table["finding"] in (entry.finding, former_id)]
    for table in own:
        for name in table.keys() - fields.keys():
            del table[name]
        table.update(fields)
    if not own:
        tables.append(fields)
    save(file, [tomlkit.dumps(document)])


def _entry(table: dict[str, Any], where: str) -> Acceptance:
    for key in table.keys() - set(Acceptance.__struct_fields__):
        raise ConfigurationError(f"{where}: {unknown('key', key, Acceptance.__struct_fields__)}")
    for key in ("finding", "reason"):
        if not str(table.get(key, "")).strip():
            raise ConfigurationError(f"{where} needs a {key}")
    try:
        entry = msgspec.convert(table, Acceptance)
    except msgspec.ValidationError as error:
        hints = {
            "expires": "Write a day, as in expires = 2027-06-30.",
            "kind": 'Write "accepted-risk" or "false-positive".',
            "access": 'Write a list of lists of tags, as in [["user"]].',
        }
        hint = next((text for key, text in hints.items() if f"$.{key}" in str(error)), "")
        raise ConfigurationError(f"{where}: {error}. {hint}".rstrip()) from None
    return msgspec.structs.replace(entry, finding=entry.finding.strip().lower())
