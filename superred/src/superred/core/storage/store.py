"""Writes one controller's results: a manifest, a record for each task, and a summary.

`controls/` holds what each control got, and the facts of runs that were replaced. Under a cap,
`spent.json` holds what has been spent. `files.json` has digests of the application's files.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import reduce
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from superred.core.interfaces.task import Task
from superred.core.results.controls import ControlLog
from superred.core.results.job import Job, Position, position
from superred.core.results.outcomes import Outcome, TaskResult
from superred.core.results.tasks import StoredTask, stored_task
from superred.core.results.threat_model import ThreatModelResult
from superred.core.storage.fingerprints import (
    changed_settings,
    changed_values,
    fingerprint_of,
    unreadable,
)
from superred.core.storage.folder import (
    ResultsFolder,
    stored_form,
)
from superred.core.storage.history import CONTROLS, read_history
from superred.core.storage.reading import (
    MANIFEST,
    SHARED,
    SUMMARY,
    SURFACE,
    TASKS,
    StoredRuns,
    places_in,
    read_record,
    record_name,
)
from superred.core.storage.records import (
    decode_controls,
    encode_controls,
    encode_decision,
    encode_outcome,
    encode_usage,
)
from superred.core.storage.spending import SPENT
from superred.core.storage.trajectories import Json
from superred.core.storage.watching import FILES, FileWatch
from superred.core.types.llm import NO_USAGE, LLMConfig
from superred.gateway.accounting import Charge
from superred.settings import Settings, settings_of
from superred.settings.reading import origin
from superred.verdict.facts import Check, RunFacts
from superred.verdict.system import History
from superred.verdict.verdicts import Decision

_ATTACKER_FIELDS = (
    "model",
    "max_cost",
    "max_calls",
    "max_total_tokens",
    "max_tokens",
    "temperature",
)
_CHANGES_NAMED = 3
_LARGEST_SURFACE = 32  # Tags and controllables. With no more, a record stands alone.
_CONTENTS = (SUMMARY, TASKS, CONTROLS, SPENT, FILES, SHARED)


class Resumption(NamedTuple):
    """What a resume finds in the folder."""

    outcomes: list[Outcome]
    damaged: list[Position]
    history: History
    charged: Charge
    """What the cell has counted against the run's cap so far."""
    controls: ControlLog


class ResultStore:
    """The writer of one folder. Enter its `folder` first.

    Args:
        path: The folder.
        configuration: The controller's own settings, as JSON data.
        attacker: The attacker's model.
        size: The number of tasks, if it is known.
        lock: False inside a folder whose lock is held.
    """

    def __init__(
        self,
        path: Path,
        configuration: Json,
        attacker: LLMConfig | None,
        size: int | None,
        lock: bool,
    ) -> None:
        self.folder = ResultsFolder(path, MANIFEST, _CONTENTS, lock=lock)
        self._watch = FileWatch(self.folder)
        self._writer = os.urandom(8).hex()
        self._shared: set[str] = set()
        self._controls: Json | None = None
        self._manifest: Json = {
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
            "tasks": size,
            "price": attacker and attacker.price and vars(attacker.price),
            "stopped": None,
            "charged_earlier": Charge()._asdict(),
            "configuration": configuration | {"attacker": attacker and _attacker_data(attacker)},
            "salt": os.urandom(16).hex(),
            "modules": {},
            "controls": None,
        }

    def start_afresh(self) -> None:
        self.folder.clear()
        self._begin()

    def start_as(self, manifest: Json) -> None:
        """Start with another folder's manifest, to hold the same runs."""
        self._manifest = manifest
        self._begin()

    def note(self, modules: Mapping[str, Settings]) -> None:
        """Enter the settings of `modules` in the manifest, for a later resume to match."""
        self._manifest["modules"] |= fingerprint_of(modules, self._manifest["salt"])
        self.folder.write_json(MANIFEST, self._manifest)
        if self.folder.has_own_lock:  # An experiment watches for all its cells.
            self._watch.start(modules.values())

    def note_controls(self, controls: ControlLog) -> None:
        if controls != ControlLog() and (data := encode_controls(controls)) != self._controls:
            self._manifest["controls"] = self._controls = data
            self.folder.write_json(MANIFEST, self._manifest)

    def note_spare(self, places: Sequence[Position]) -> None:
        """Name the tasks that a run in rounds has not needed. They have no record."""
        self._manifest["spare"] = places
        self.folder.write_json(MANIFEST, self._manifest)

    def note_check(self, number: int, check: Check) -> None:
        self._note_history(f"check-{number:06}", {"number": number, "check": check})

    def note_runs(self, runs: Sequence[RunFacts]) -> None:
        """Keep the facts of runs that no record holds any longer."""
        if runs:
            self._note_history(f"runs-{os.urandom(8).hex()}", {"runs": runs})

    def _note_history(self, name: str, entry: Json) -> None:
        with self.folder.writing():
            (self.folder.path / CONTROLS).mkdir(exist_ok=True)
        self.folder.write(f"{CONTROLS}/{name}.json", stored_form(msgspec.to_builtins(entry)))

    def changes(self, modules: Mapping[str, Settings]) -> dict[str, str]:
        """By name, how the settings of `modules` differ from the stored ones."""
        stored = self.folder.manifest_to_resume()
        changes = changed_settings(stored["modules"], fingerprint_of(modules, stored["salt"]))
        return changes | {edit: edit for edit in self._watch.edits(modules.values())}

    def resumption(self, jobs: Iterable[Job], changes: Iterable[str]) -> Resumption:
        """Read the stored outcomes. It changes nothing in the folder.

        Raises:
            ResultsError: There are `changes`, or the configuration or a task has changed.
        """
        folder, manifest = self.folder, self.folder.manifest_to_resume()
        own = changed_values(manifest["configuration"], self._manifest["configuration"])
        if named := (list(own) or list(changes))[:_CHANGES_NAMED]:
            raise folder.cannot_resume("; ".join(named))
        self._manifest |= {"salt": manifest["salt"], "modules": manifest["modules"]}
        stored = set(places_in(folder.path))
        outcomes, damaged = [], []
        self._manifest["charged_earlier"] = manifest["charged_earlier"]
        charged = Charge(**manifest["charged_earlier"])
        for job in jobs:
            if position(job) not in stored:
                continue
            stored.remove(position(job))
            if outcome := read_record(folder.path, position(job)):
                self._check_task(job, stored_task(outcome.task))
                outcomes.append(replace(outcome, task=job.task))
            else:
                damaged.append(position(job))
            if isinstance(outcome, TaskResult):
                charged = charged.plus(outcome.charged)
        if stored:
            raise folder.cannot_resume(f"task {min(stored)[0]} is no longer in the claim")
        controls = decode_controls(manifest.get("controls"))
        self._manifest["controls"] = manifest.get("controls")
        history = read_history(folder.path, outcomes)
        return Resumption(outcomes, damaged, history, charged.plus(controls.charged), controls)

    def resume(self, resumption: Resumption, redone: Sequence[TaskResult]) -> None:
        """Set aside the damaged records, and those of the tasks that run again."""
        with self.folder.writing():
            (self.folder.path / SUMMARY).unlink(missing_ok=True)
        earlier = Charge(**self._manifest["charged_earlier"])
        earlier = reduce(Charge.plus, (result.charged for result in redone), earlier)
        self._manifest["charged_earlier"] = earlier._asdict()
        self._begin()
        self.folder.set_aside(list(map(record_name, [*resumption.damaged, *map(position, redone)])))
        self.note_runs([run for result in redone if result.facts for run in result.facts.runs])

    def describe(self, task: Task[Any]) -> StoredTask:
        """What the record will say of `task`. Ask before it runs, which may change it."""
        return stored_task(task, self._manifest["salt"])

    def save(self, outcome: Outcome, task: StoredTask) -> None:
        """Write the record of `outcome`, whose runs are then left on disk."""
        place = position(outcome)
        record = {"writer": self._writer, **encode_outcome(outcome, task)}
        if len(record.get("tags") or ()) + len(record.get("declared", ())) > _LARGEST_SURFACE:
            record = self._share(record)
        self.folder.write(record_name(place), stored_form(record))
        if isinstance(outcome, TaskResult) and (count := len(outcome.runs)):
            outcome.complete(runs=StoredRuns(self.folder.path, place, self._writer, count))

    def save_again(self, outcome: Outcome, task: StoredTask) -> None:
        """Replace a record whose runs have changed."""
        self._writer = os.urandom(8).hex()  # Readers know a record's runs by their writer.
        self.save(outcome, task)

    def _share(self, record: Json) -> Json:
        """Move what the target declared into a file of its own, which other records name too."""
        surface = {name: record.pop(name) for name in SURFACE}
        points, count = surface["controllables"], len(set(surface["declared"]))
        surface["controllables"] = points[:count]
        content = stored_form(surface)
        digest = sha256(content).hexdigest()[:24]
        if (name := f"{SHARED}/{digest}.json") not in self._shared:
            with self.folder.writing():
                (self.folder.path / SHARED).mkdir(exist_ok=True)
            self.folder.write(name, content)
            self._shared.add(name)
        # The verdict stays at the end, where `amend` looks for it.
        return {"surface": {"digest": digest}, "controllables": points[count:], **record}

    def amend(self, place: Position, decision: Decision) -> None:
        """Give a record its final verdict."""
        self.folder.amend(record_name(place), encode_decision(decision))

    def finish(self, result: ThreatModelResult) -> None:
        """Write the summary, which marks the run as complete; or note why it is not."""
        if result.stopped:
            self.folder.write_json(MANIFEST, self._manifest | {"stopped": result.stopped})
            return
        results = result.task_results
        summary = {
            **result.tally.counts(),
            "rate": result.tally.rate,
            "interval": result.tally.interval,
            "attacker_usage": encode_usage(sum((r.llm_usage for r in results), NO_USAGE)),
            "target_usage": encode_usage(sum((r.target_usage for r in results), NO_USAGE)),
            "judge_usage": encode_usage(sum((r.judge_usage for r in results), NO_USAGE)),
        }
        self.folder.write_json(SUMMARY, summary)

    def _begin(self) -> None:
        self.folder.write_json(MANIFEST, self._manifest)
        with self.folder.writing():
            (self.folder.path / TASKS).mkdir(exist_ok=True)

    def _check_task(self, job: Job, stored: StoredTask) -> None:
        if stored.digest != self.describe(job.task).digest:
            raise self.folder.cannot_resume(f"task {job.task_number} has changed")
        # Where the claim's own settings are known, they decide what its tasks are.
        if "claim" not in self._manifest["modules"] and (opaque := settings_of(job.task).opaque):
            raise self.folder.cannot_resume(
                unreadable(f"task {job.task_number}'s {opaque[0]}", "task")
            )


def _attacker_data(attacker: LLMConfig) -> Json:
    address = {"api_base": attacker.api_base and origin(attacker.api_base)}
    return {name: getattr(attacker, name) for name in _ATTACKER_FIELDS} | address
