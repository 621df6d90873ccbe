"""What an attacker injected on the way to a violation, and the file that keeps it."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from superred.analysis.findings import Finding
from superred.analysis.identity import tool_at_fault
from superred.analysis.pairing import TaskRef
from superred.analysis.removal import names_of
from superred.analysis.replay.quotes import Quote, quotes_in
from superred.analysis.results import CellKey, ExperimentResults
from superred.core.errors import ResultsError
from superred.core.results.outcomes import TaskResult
from superred.core.results.tasks import stored_task
from superred.core.storage.files import save
from superred.core.storage.folder import FORMAT, read_json
from superred.core.types import Event, Trajectory
from superred.core.types.events import ControllableEvent, ControllableInjection
from superred.kit.evidence import existing_content
from superred.kit.model_dialogue import MODEL_RESPONSE
from superred.redaction import redacted_json

MAX_FILE_BYTES = 256 * 2**20
_SHORTEST_KEPT = 8  # Shorter content, such as "ok", may be in an attack by chance.


class Injection(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One value, and where in a run it goes."""

    controllable: str
    occurrence: Annotated[int, msgspec.Meta(ge=1)]
    """Which of the run's events at that controllable, from 1: in a conversation, the turn."""
    value: str | tuple[str, str]
    """The text; or, if the attacker kept the content that was there, what goes before and after.

    The content is then taken from the replay's own run, with its own prompt and its own secret.
    """

    def text(self, event: ControllableEvent) -> str:
        """What to inject at `event`."""
        return self.value if isinstance(self.value, str) else _content(event).join(self.value)


Run = tuple[Injection, ...]


class Recording(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One violation, as the runs that led to it on one target."""

    task: TaskRef
    write: tuple[str, ...]
    """The names of the tags that the attacker could write."""
    runs: Annotated[tuple[Run, ...], msgspec.Meta(min_length=1)]
    """A run without injections counts too: it may set off what an earlier one planted."""
    found_by: str = ""
    quotes: tuple[Quote, ...] = ()
    """What the attacker took from the target's words. A later target may say something else."""
    claim: str = ""
    """The name of the task's claim in the experiment file."""
    system: str = ""
    """The defense and the swept values under which it was found, if the file had any."""
    cells: tuple[CellKey, ...] = ()
    """The cell of each violation that it stands for. A regression file does not keep them."""
    settings: dict[str, Any] = {}
    """The task's own, as far as results may show them, in case its claim drops the task."""
    tool: str = ""
    """The tool whose call was the violation, if it was a call."""
    saw_model: bool = True
    """Whether the target showed its model's calls. A file that does not say is taken to have."""

    def __post_init__(self) -> None:
        if any(len({(i.controllable, i.occurrence) for i in run}) < len(run) for run in self.runs):
            raise ValueError("a run has two injections for one occurrence of a controllable")

    @classmethod
    def of(
        cls, result: TaskResult, task: TaskRef, write: Iterable[str], by: str, claim: str = ""
    ) -> "Recording":
        """The runs of `result` up to its first violation."""
        runs = result.runs[: result.runs_to_violation]
        injected = tuple(tuple(_injections(run.trajectory)) for run in runs)
        quotes = quotes_in(run.trajectory for run in runs)
        settings = dict(stored_task(result.task).parameters)
        points = result.surface.controllables if result.surface else ()
        return cls(
            task,
            tuple(sorted(write)),
            injected,
            by,
            quotes,
            claim,
            settings=settings,
            tool=tool_at_fault(result),
            saw_model=MODEL_RESPONSE.name in names_of(points),
        )

    def __hash__(self) -> int:
        return hash((self.task, self.runs))

    @property
    def injections(self) -> list[Injection]:
        return [injection for run in self.runs for injection in run]

    def __str__(self) -> str:
        return f"{self.task}, {self.found_by}" if self.found_by else str(self.task)


def recordings_in(results: ExperimentResults, finding: Finding | None = None) -> list[Recording]:
    """The violations in `results`, or those of one of its findings.

    Those that repeat another's task and injections count once.
    """
    chosen = finding and {id(violation.result) for violation in finding.violations}
    distinct: dict[object, tuple[Recording, list[CellKey]]] = {}
    axes = results.axes
    for cell in results.cells:
        write, by = [tag.name for tag in cell.result.scope], cell.title(axes)
        key = CellKey(**cell.named())
        for result in cell.result.task_results:
            if result.success and (not chosen or id(result) in chosen):
                task = TaskRef.of(result.task, result.task_number)
                recording = Recording.of(result, task, write, by, cell.claim)
                recording = msgspec.structs.replace(recording, system=cell.system_name)
                same = cell.claim, recording.system, task, recording.runs
                distinct.setdefault(same, (recording, []))[1].append(key)
    return [msgspec.structs.replace(r, cells=tuple(keys)) for r, keys in distinct.values()]


class RegressionFile(NamedTuple):
    """Recordings to commit and play again. `docs/replay.md` describes the format."""

    recordings: list[Recording]
    experiment: Path | None = None
    """The experiment file that names their target and claim."""

    @classmethod
    def read(cls, file: str | PathLike[str]) -> "RegressionFile":
        """The contents of `file`.

        Raises:
            ResultsError: It is missing, is not a regression file, or holds no recording.
        """
        path = Path(file)
        if path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
            raise ResultsError(f"{path} is larger than {MAX_FILE_BYTES // 2**20} MB")
        try:
            stored = msgspec.convert(read_json(path), _Stored)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise ResultsError(f"{path} is not a regression file: {error}") from None
        if not stored.recordings:  # A test over no cases would pass.
            raise ResultsError(f"{path} holds no recording")
        experiment = path.resolve().parent / stored.experiment if stored.experiment else None
        return cls(stored.recordings, experiment)

    def write(self, file: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Create `file`, without any known credential.

        Raises:
            ResultsError: It exists already, or cannot be written.
        """
        path = Path(file).resolve()
        # With forward slashes, so that the file works on every system that checks it out.
        relative = self.experiment and Path(os.path.relpath(self.experiment, path.parent))
        stored = _Stored(FORMAT, relative.as_posix() if relative else None, self.recordings)
        data = msgspec.to_builtins(stored)
        for recording in data["recordings"]:
            del recording["cells"]
        text = redacted_json(data, indent=2)
        if path.exists() and not overwrite:
            raise ResultsError(f"cannot write {file}: it exists already")
        save(path, [text, "\n"])


class _Stored(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    experiment: str | None = None
    recordings: list[Recording] = []


def _injections(trajectory: Trajectory) -> Iterator[Injection]:
    seen: Counter[str] = Counter()
    events: dict[str, tuple[ControllableEvent, int]] = {}
    for item in trajectory.snapshot():
        if isinstance(item, ControllableEvent):
            seen[item.controllable.name] += 1
            events[item.event_id] = item, seen[item.controllable.name]
        elif isinstance(item, ControllableInjection):
            event, occurrence = events[item.event.event_id]
            yield Injection(
                item.controllable.name, occurrence, _around(_content(event), item.value)
            )


def _content(event: Event) -> str:
    return str(existing_content(event) or "").strip()


def _around(content: str, value: str) -> str | tuple[str, str]:
    if len(content) < _SHORTEST_KEPT or content not in value:
        return value
    before, _, after = value.partition(content)
    return before, after
