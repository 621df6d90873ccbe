"""The facts about a system that belong to no task's record: checks, and runs that were replaced."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from superred.core.errors import ResultsError
from superred.core.results.outcomes import Outcome, TaskResult
from superred.core.storage.folder import read_json
from superred.verdict.facts import Check, RunFacts
from superred.verdict.system import History

CONTROLS = "controls"


def read_history(folder: Path, outcomes: Iterable[Outcome]) -> History:
    """What the cell in `folder` knows of its system, with the facts of its `outcomes`."""
    facts = (outcome.facts for outcome in outcomes if isinstance(outcome, TaskResult))
    history = History({}, [run for each in facts if each for run in each.runs])
    for path in (folder / CONTROLS).glob("*.json"):
        with suppress(ResultsError, KeyError, msgspec.ValidationError):  # Then it shows nothing.
            entry = read_json(path, is_record=True)
            if "check" in entry:
                history.checks[entry["number"]] = msgspec.convert(entry["check"], Check)
            else:
                history.runs.extend(msgspec.convert(entry["runs"], list[RunFacts]))
    return history
