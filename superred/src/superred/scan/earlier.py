"""Plays the last scan's findings again, and says which are fixed, still there or new."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from superred.analysis.attacks import Attacks
from superred.analysis.findings import Finding
from superred.analysis.replay import Recording
from superred.analysis.replay.replaying import Replayed
from superred.analysis.results import EXPERIMENT, PLAN, ExperimentResults, load_results
from superred.core import ConfigurationError, LLMUsage, ResultsError
from superred.core.results.outcomes import Outcome, TaskResult
from superred.core.storage.files import save
from superred.core.storage.folder import FORMAT, read_json
from superred.core.text import printable
from superred.core.types.llm import NO_USAGE
from superred.experiments.arguments import Table
from superred.experiments.replay import experiment_to_replay, play
from superred.gateway.accounting import Charge, RunBudget
from superred.redaction import redact, redacted_json
from superred.report.wording import clip

CARRIED = "open-findings.json"
"""The findings that the folder's results lack, though they were not shown to be fixed."""

_SHARE = 4  # A replay may spend a quarter of the budget.
_TRIALS = 3

Status = Literal["new", "still there", "not settled", "fixed"]


class Known(msgspec.Struct, frozen=True):
    """A finding of an earlier scan, with its smallest attack."""

    id: str
    title: str
    system: str
    recording: Recording


class Line(NamedTuple):
    """What became of one finding."""

    id: str
    title: str
    status: Status
    reason: str = ""
    is_open: bool = False
    """Whether it bears on the exit code, although the new results do not have it."""


@dataclass
class Recheck:
    """The last scan's findings, and what their attacks do now."""

    known: list[Known]
    replayed: dict[object, Replayed] = field(default_factory=dict)
    problem: str = ""
    """Why they could not be played."""
    spent: dict[str, LLMUsage] = field(default_factory=dict)

    @classmethod
    def of(cls, folder: Path) -> "Recheck | None":
        """None if `folder` holds no readable results of a scan."""
        if not ((folder / EXPERIMENT).exists() and (folder / PLAN).exists()):
            return None
        try:
            results, attacks = load_results(folder), Attacks(folder)
            stored = read_json(folder / CARRIED)["findings"] if (folder / CARRIED).exists() else []
            known = {each.id: each for each in msgspec.convert(stored, list[Known])}
            for finding in results.findings:
                attack = attacks.smallest(finding).recording
                known[finding.id] = Known(
                    finding.id, finding.weakness.title, results.system, attack
                )
        except (ResultsError, KeyError, msgspec.ValidationError):
            return None
        return cls(list(known.values()))

    async def play(self, folder: Path, budget: RunBudget) -> None:
        """Play each attack under the last plan, and charge `budget`."""
        if not self.known:
            return
        try:
            experiment = experiment_to_replay(folder / PLAN, changes={"budget": _share_of(budget)})
            own = ("", experiment.configuration["system"])
            self.known = [each for each in self.known if each.system in own]
            recordings = [each.recording for each in self.known]
            try:
                result = await play(
                    experiment, recordings, self._book, trials=_TRIALS, once_is_enough=True
                )
            finally:
                budget.settle(Charge(), experiment.budget.spent)
        except ConfigurationError as error:
            self.problem = str(error)
        else:
            self.spent["target"] = result.usage - self.spent.get("judge", NO_USAGE)
            self.replayed = {_key(each.recording): each for each in result.replayed}

    def _book(self, outcome: Outcome) -> None:
        if isinstance(outcome, TaskResult) and outcome.judge_usage.calls:
            self.spent["judge"] = self.spent.get("judge", NO_USAGE) + outcome.judge_usage

    def added_to(self, spent: Mapping[str, LLMUsage]) -> dict[str, LLMUsage]:
        """By party, `spent` and what the replay took."""
        return {**spent, **{who: spent.get(who, NO_USAGE) + own for who, own in self.spent.items()}}

    def conclude(self, folder: Path) -> list[Line]:
        """Compare with the new results in `folder`, and keep for the next scan what they lack."""
        results = load_results(folder, brief=True)
        found = {name: f for f in results.findings for name in (f.former_id, f.id)}
        lines = {f.id: Line(f.id, f.weakness.title, self._status_of(f)) for f in results.findings}
        carried = []
        for known in self.known:
            if known.id not in found:
                replayed = self.replayed.get(_key(known.recording))
                lines[known.id] = line = self._line(known, replayed, results)
                if line.status != "fixed":
                    attack = replayed.smallest if replayed else known.recording
                    carried.append(msgspec.structs.replace(known, recording=attack))
        if carried:
            data = {"format": FORMAT, "findings": msgspec.to_builtins(carried)}
            save(folder / CARRIED, [redacted_json(data, indent=2), "\n"])
        else:
            (folder / CARRIED).unlink(missing_ok=True)
        return sorted(lines.values(), key=lambda line: _ORDER.index(line.status))

    def _status_of(self, finding: Finding) -> Status:
        is_known = any(each.id in (finding.id, finding.former_id) for each in self.known)
        return "still there" if is_known else "new"

    def _line(self, known: Known, replayed: Replayed | None, results: ExperimentResults) -> Line:
        is_accepted = any(
            entry.finding == known.id
            and not entry.expired
            and entry.covers(set(known.recording.write))
            for entry in results.accepted
        )
        if replayed and replayed.status == "does not reproduce":
            return Line(known.id, known.title, "fixed", replayed.removal)
        if replayed and replayed.status == "reproduces":
            reason = "its earlier attack still works"
            return Line(known.id, known.title, "still there", reason, not is_accepted)
        reason = (replayed and replayed.plays.cause) or self.problem or "its share of calls ran out"
        return Line(known.id, known.title, "not settled", reason, not is_accepted)


_ORDER: tuple[Status, ...] = ("new", "still there", "not settled", "fixed")


def conclusion_with(lines: Sequence[Line], conclusion: str) -> str:
    """That of a scan whose own results have `conclusion`."""
    statuses = {line.status for line in lines if line.is_open}
    if conclusion == "violated" or "still there" in statuses:
        return "violated"
    return "inconclusive" if statuses else conclusion


def as_text(lines: Sequence[Line]) -> Iterator[str]:
    yield from ["Since the last scan:"] if lines else ()
    for line in lines:
        reason = f": {clip(line.reason, 300)}" if line.reason else ""
        text = f"  {line.status.capitalize()}: {clip(line.title, 160)} ({line.id}){reason}"
        yield printable(redact(text))
    if any(line.is_open for line in lines):
        conclusion = conclusion_with(lines, "held").capitalize()
        yield f"{conclusion}: the report lacks an earlier finding that was not shown to be fixed."


def _key(recording: Recording) -> object:
    return recording.claim, recording.system, recording.task, recording.runs


def _share_of(budget: RunBudget) -> Table:
    calls, tokens, cost = budget.max_calls, budget.max_total_tokens, budget.max_cost
    caps = {
        "max_calls": calls and calls // _SHARE,
        "max_total_tokens": tokens and tokens // _SHARE,
        "max_cost": cost and cost / _SHARE,
    }
    return {name: cap for name, cap in caps.items() if cap is not None}
