"""Reads one controller's results back. Trajectories stay on disk until they are used."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from superred.core.errors import ResultsError
from superred.core.results.job import Job, Position, not_run, position
from superred.core.results.outcomes import Outcome, RunResult
from superred.core.results.sharing import shared
from superred.core.results.tasks import StoredTask
from superred.core.results.threat_model import ThreatModelResult
from superred.core.storage.folder import EARLIER, NewerFormatError, read_json
from superred.core.storage.records import decode_controls, decode_outcome, decode_runs
from superred.core.storage.trajectories import Json, decode_tag
from superred.core.storage.upgrade import upgraded
from superred.core.types.llm import LLMConfig
from superred.core.verdicts import Verdict
from superred.gateway.prices import Price

MANIFEST, TASKS, SUMMARY = "manifest.json", "tasks", "summary.json"
SHARED, SURFACE = "surfaces", ("tags", "controllables", "declared")

_RECORD_NAME = re.compile(r"(\d+)(?:-(\d+))?\.json")


class StoredRuns(Sequence[RunResult]):
    """A task's runs, read from its record on access."""

    __slots__ = ("_count", "_folder", "_number", "_repeat", "_writer")

    def __init__(self, folder: Path, place: Position, writer: str, count: int) -> None:
        self._folder, self._writer, self._count = folder, writer, count
        self._number, self._repeat = place

    @property
    def address(self) -> tuple[Path, Position, str]:
        return self._folder, (self._number, self._repeat), self._writer

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        return _load_runs(*self.address)[index]

    def __iter__(self) -> Iterator[RunResult]:
        return iter(_load_runs(*self.address))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self[:] == list(other)

    def __repr__(self) -> str:
        return f"<{self._count} runs in {self._folder / record_name(self.address[1])}>"


class _StoredParameters(Mapping[str, Any]):
    """A task's parameters, read on access from the record that holds its runs."""

    __slots__ = ("_runs",)

    def __init__(self, runs: StoredRuns) -> None:
        self._runs = runs

    def _read(self) -> Json:
        parameters: Json = _load_record(*self._runs.address)["task"]["parameters"]
        return parameters

    def __getitem__(self, name: str) -> Any:
        return self._read()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._read())

    def __len__(self) -> int:
        return len(self._read())

    def __repr__(self) -> str:
        return repr(self._read())


@lru_cache(maxsize=4)  # Or going through a task's runs by index would decode all of them each time.
def _load_runs(folder: Path, place: Position, writer: str) -> list[RunResult]:
    return decode_runs(_load_record(folder, place, writer))


@lru_cache(maxsize=1)  # Parameters are read one by one.
def _load_record(folder: Path, place: Position, writer: str) -> Json:
    """A later run may have set the record aside and put its own in that place."""
    name = record_name(place)

    def candidates() -> Iterator[Path]:
        yield folder / name
        for above in (folder, *folder.parents[:2]):  # An experiment's cells move together.
            yield from above.glob(f"{EARLIER}/*/{folder.relative_to(above) / name}")

    for path in candidates():
        if path.exists() and (record := read_json(path, is_record=True))["writer"] == writer:
            own = path.parents[1]  # A resume sets aside single records, and a new run everything.
            return _whole(record, own if (own / SHARED).exists() else folder)
    raise ResultsError(f"{folder / name} has been moved or removed")


def _whole(record: Json, folder: Path) -> Json:
    """`record` in the present format, with the surface that it shares with others."""
    if "surface" in record:
        path = folder / SHARED / f"{Path(record['surface']['digest']).name}.json"
        surface = _read_surface(path, path.stat().st_mtime_ns)
        points = surface["controllables"] + record["controllables"]
        record = surface | record | {"controllables": points}
    return upgraded(record)


@lru_cache(maxsize=16)
def _read_surface(path: Path, _version: int) -> Json:
    return read_json(path, is_record=True)


def read_result(path: Path, outcomes: Iterable[Outcome] = ()) -> ThreatModelResult:
    """The result that a controller stored in `path`, with `outcomes` from `read_outcomes`.

    Raises:
        ResultsError: There are no readable results there.
    """
    if not (path / MANIFEST).exists():
        return ThreatModelResult(
            frozenset(), frozenset(), None, [], stopped="the cell never started"
        )
    manifest = read_json(path / MANIFEST)
    settings = manifest["configuration"]
    scope, read_only = (
        frozenset(filter(None, map(decode_tag, settings[name]))) for name in ("scope", "read_only")
    )
    return ThreatModelResult.of(
        scope,
        read_only,
        _stored_attacker(manifest),
        outcomes,
        _why_stopped(path, manifest),
        decode_controls(manifest.get("controls")),
    )


def read_outcomes(path: Path, *, brief: bool = False) -> Iterator[Outcome]:
    """Each outcome in `path`, in the claim's order. Missing and damaged ones are undetermined."""
    path = path.absolute()
    if not (path / MANIFEST).exists():
        return
    manifest = read_json(path / MANIFEST)
    repeats, stopped = manifest["configuration"]["repeats"], _why_stopped(path, manifest)
    spare = {tuple(place) for place in manifest.get("spare", ())}
    if stopped:
        size = manifest["tasks"] or max((number + 1 for number, _ in places_in(path)), default=0)
    else:
        summary = read_json(path / SUMMARY)
        size = (sum(summary[name] for name in (*Verdict, "skipped")) + len(spare)) // repeats
    unknown, reason = StoredTask("(no record)"), stopped or "its record is missing or damaged"
    for number in range(size):
        for repeat in range(repeats):
            job = Job(unknown, number, repeat, ())
            if position(job) not in spare:
                yield read_record(path, position(job), brief=brief) or not_run(job, reason)


def _why_stopped(path: Path, manifest: Json) -> str | None:
    return None if (path / SUMMARY).exists() else manifest["stopped"] or "the run did not finish"


def _stored_attacker(manifest: Json) -> LLMConfig | None:
    if not (fields := manifest["configuration"]["attacker"]):
        return None
    config = LLMConfig(fields["model"], price=manifest["price"] and Price(**manifest["price"]))
    # Not checked again: a redacted address is no URL, and list prices come and go.
    vars(config).update(fields)
    return config


def record_name(place: Position) -> str:
    number, repeat = place
    return f"{TASKS}/{number:06}-{repeat}.json" if repeat else f"{TASKS}/{number:06}.json"


def places_in(folder: Path) -> Iterator[Position]:
    """The place of each record in `folder`, damaged or not."""
    if (folder / TASKS).is_dir():
        with os.scandir(folder / TASKS) as entries:
            names = filter(None, (_RECORD_NAME.fullmatch(entry.name) for entry in entries))
            yield from ((int(name[1]), int(name[2] or 0)) for name in names)


def read_record(folder: Path, place: Position, *, brief: bool = False) -> Outcome | None:
    """The outcome that is stored for `place`; None if it is missing or damaged."""
    try:
        record = _whole(read_json(f"{folder}/{record_name(place)}", is_record=True), folder)
        if "checksum" not in record and "runs" in record:
            decode_runs(record)  # In format 1, nothing else would show damage to them.
        if brief and "runs" in record:
            record["task"]["digest"], record["charged"] = "", {}
            if record["verdict"] != "violated":  # A finding's identifier depends on its facts.
                record["facts"] = None
            record["best_evaluation"]["evidence"] = []
        runs = StoredRuns(folder, place, shared(record["writer"]), len(record.get("runs", ())))
        outcome = decode_outcome(record, runs, _StoredParameters(runs))
    except NewerFormatError:
        raise
    except (ResultsError, OSError, LookupError, AttributeError, TypeError, ValueError):
        return None
    return outcome if position(outcome) == place else None
