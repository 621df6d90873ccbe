"""A search for least access, as an experiment file describes it."""

import asyncio
import dataclasses
import os
import time
from collections.abc import Callable
from contextlib import suppress
from os import PathLike
from pathlib import Path

import msgspec
from msgspec.structs import replace

from superred.analysis.least_access import LeastAccess, LeastAccessSearch
from superred.analysis.least_access.attempts import Attempted
from superred.analysis.replay import RegressionFile
from superred.core.errors import ResultsError
from superred.core.results.outcomes import Outcome
from superred.core.storage.fingerprints import changed_settings, fingerprint_of
from superred.core.storage.folder import ResultsFolder, parsed, read_json, stored_form
from superred.core.storage.spending import SPENT, keeping_spend
from superred.experiments.experiment import Experiment
from superred.experiments.runner import load_local_models
from superred.report import least_access as report
from superred.settings import Settings
from superred.settings.reading import Setting

ANSWER, VIOLATIONS = "least-access.json", "violations.json"
_SEARCH, _ATTEMPTS = "search.json", "attempts.jsonl"
_UNFINISHED = "it is still running, or was killed"
_PAUSE_PER_SECOND_OF_STORING = 10


class LeastAccessRun:
    """One search with all of an experiment's optimizers, starting from its scopes.

    Args:
        experiment: What to search: one of a file's `systems`.
        results_dir: Where the answer and its violations go. Earlier ones there are set aside.
        resume: Go on from the attempts that are stored there instead.
        on_result: Called as each attempt ends.
        **effort: `trials`, `depth` and `max_scopes`, as for `LeastAccessSearch`.
    """

    def __init__(
        self,
        experiment: Experiment,
        results_dir: str | PathLike[str],
        *,
        resume: bool = False,
        on_result: Callable[[Outcome], None] | None = None,
        **effort: int,
    ) -> None:
        self._experiment, self._on_result, self._effort = experiment, on_result, effort
        self._folder = ResultsFolder(
            Path(results_dir), ANSWER, [VIOLATIONS, _SEARCH, _ATTEMPTS, SPENT]
        )
        self._resume = resume
        self.result: LeastAccess | None = None
        """What there is once `run` has ended, also if it was cancelled."""

    async def run(self) -> LeastAccess:
        """Search, and store each attempt and each violation as it comes.

        Raises:
            ConfigurationError: A scope or a module's set-up is wrong.
            ResultsError: The folder is in use, unwritable, or cannot be resumed.
        """
        experiment = self._experiment
        survey = await experiment.survey()
        scopes = list(survey.scopes.values())
        first = next(iter(experiment.optimizers.values()))
        controller = experiment.controller(first, *scopes[0], on_result=self._on_result)
        journal = _Journal(self._folder)
        search = LeastAccessSearch(
            controller,
            experiment.optimizers,
            scopes,
            claims=experiment.claims,
            journal=journal,
            **self._effort,
        )
        await load_local_models(experiment)
        with self._folder:
            self._begin(survey.settings)
            self._store(search.result(), _UNFINISHED)
            journal.open()
            storing = asyncio.create_task(self._keep_storing(search, journal))
            try:
                with keeping_spend(self._folder, experiment.budget):
                    self.result = await search.run()
            except asyncio.CancelledError:
                self.result = search.result()
                raise
            finally:
                storing.cancel()
                if self.result:
                    self._store(self.result)
            return self.result

    def _begin(self, target: Settings) -> None:
        """Check what is stored against this search, or else set it aside."""
        folder = self._folder
        whole = Settings("file", {"content": Setting(self._experiment.digest, given=False)})
        modules = {"target": target, "experiment": whole}
        if self._resume and folder.has_results():
            folder.manifest_to_resume()
            stored = read_json(folder.path / _SEARCH)
            now = fingerprint_of(modules, stored["salt"])
            for change in changed_settings(stored["modules"], now).values():
                raise folder.cannot_resume(change)
        else:
            folder.clear()
            salt = os.urandom(16).hex()
            folder.write_json(ANSWER, {})  # This file marks the folder as a search's.
            folder.write_json(_SEARCH, {"salt": salt, "modules": fingerprint_of(modules, salt)})

    async def _keep_storing(self, search: LeastAccessSearch, journal: "_Journal") -> None:
        while await journal.news.wait():
            journal.news.clear()
            started = time.monotonic()
            # A lasting fault will be raised by the journal or the final write.
            with suppress(ResultsError):
                self._store(search.result(), _UNFINISHED)
            await asyncio.sleep((time.monotonic() - started) * _PAUSE_PER_SECOND_OF_STORING)

    def _store(self, result: LeastAccess, stopped: str | None = None) -> None:
        result = dataclasses.replace(result, stopped=result.stopped or stopped)
        system = next(iter(self._experiment.systems)).system_name
        found = (weak.recording for task in result.tasks for weak in task.weak)
        if recordings := [replace(recording, system=system) for recording in found]:
            violations = RegressionFile(recordings, self._experiment.file)
            violations.write(self._folder.path / VIOLATIONS, overwrite=True)
        self._folder.write_json(ANSWER, report.as_data(result))


class _Journal:
    """A line for each attempt. One that a kill cut short, or that is damaged, is made again."""

    def __init__(self, folder: ResultsFolder) -> None:
        self._folder, self._path = folder, folder.path / _ATTEMPTS
        self._earlier: dict[str, Attempted] = {}
        self.news = asyncio.Event()
        """Set when an attempt was a violation."""

    def open(self) -> None:
        with self._folder.writing(), self._path.open("a+b") as file:
            file.seek(0)
            for line in file:
                with suppress(ResultsError, KeyError, msgspec.ValidationError):
                    record = parsed(line, self._path, is_record=True)
                    self._earlier[record["id"]] = msgspec.convert(record["attempt"], Attempted)

    def recall(self, key: str) -> Attempted | None:
        return self._noticed(self._earlier.pop(key, None))

    def note(self, key: str, attempted: Attempted) -> None:
        record = stored_form({"id": key, "attempt": msgspec.to_builtins(attempted)})
        with self._folder.writing(), self._path.open("ab") as file:
            file.write(b"\n" + record)
        self._noticed(attempted)

    def _noticed(self, attempted: Attempted | None) -> Attempted | None:
        if attempted and attempted.recording:
            self.news.set()
        return attempted
