"""Plays the last scan's findings again, and says which are fixed, still there or new."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import msgspec
from msgspec.structs import replace

from superred.analysis.attacks import Attacks
from superred.analysis.carried import CARRIED, CarriedFinding
from superred.analysis.findings import Finding
from superred.analysis.replay import Recording
from superred.analysis.replay.replaying import Replayed
from superred.analysis.results import EXPERIMENT, PLAN, load_results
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
from superred.report.wording import UNVERIFIED, clip

_SHARE = 4  # A replay may spend a quarter of the budget.
_TRIALS = 3

Status = Literal["new", "still there", "not settled", "unverified", "fixed"]


class Known(msgspec.Struct, frozen=True):
    """A finding of an earlier scan, with its smallest attack."""

    finding: CarriedFinding
    system: str
    recording: Recording


class Line(NamedTuple):
    """What became of one finding."""

    id: str
    title: str
    status: Status
    reason: str = ""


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
            known = {each.finding.id: each for each in msgspec.convert(stored, list[Known])}
            for finding in results.findings:
                attack = attacks.smallest(finding).recording
                known[finding.id] = Known(_to_carry(finding), results.system, attack)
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

    def keep(self, folder: Path, but: Container[str] = ()) -> None:
        """Store the findings that are not fixed, where the run and the next scan look for them."""
        kept = []
        for known in self.known:
            line = self._line(known)
            if (
                line.status == "still there" or line.status == "not settled"
            ) and line.id not in but:
                finding = replace(known.finding, status=line.status, reason=line.reason)
                replayed = self.replayed.get(_key(known.recording))
                attack = replayed.smallest if replayed else known.recording
                kept.append(Known(finding, known.system, attack))
        if kept:
            data = {"format": FORMAT, "findings": msgspec.to_builtins(kept)}
            save(folder / CARRIED, [redacted_json(data, indent=2), "\n"])
        else:
            (folder / CARRIED).unlink(missing_ok=True)

    def conclude(self, folder: Path) -> list[Line]:
        """Compare with the new results in `folder`, and keep only what they lack."""
        findings = load_results(folder, brief=True).findings
        found = {name for finding in findings for name in (finding.former_id, finding.id)}
        self.keep(folder, but=found)
        lines = [Line(f.id, f.weakness.title, self._status_of(f)) for f in findings]
        lines += [self._line(known) for known in self.known if known.finding.id not in found]
        return sorted(lines, key=lambda line: get_args(Status).index(line.status))

    def _status_of(self, finding: Finding) -> Status:
        is_known = any(each.finding.id in (finding.id, finding.former_id) for each in self.known)
        return "still there" if is_known else "new"

    def _line(self, known: Known) -> Line:
        replayed = self.replayed.get(_key(known.recording))
        name, title = known.finding.id, known.finding.title
        if replayed and replayed.is_unverified:
            return Line(name, title, "unverified", UNVERIFIED)
        if replayed and replayed.status == "does not reproduce":
            return Line(name, title, "fixed", replayed.removal)
        if replayed and replayed.status == "reproduces":
            return Line(name, title, "still there", "its earlier attack still works")
        reason = (replayed and replayed.plays.cause) or self.problem or "its share of calls ran out"
        return Line(name, title, "not settled", reason)


def _to_carry(found: Finding) -> CarriedFinding:
    title, remedy = found.weakness.title, found.weakness.remedy
    return CarriedFinding(found.id, title, found.severity, found.references, remedy, found.access)


def as_text(lines: Sequence[Line]) -> Iterator[str]:
    yield from ["Since the last scan:"] if lines else ()
    for line in lines:
        reason = f": {clip(line.reason, 300)}" if line.reason else ""
        text = f"  {line.status.capitalize()}: {clip(line.title, 160)} ({line.id}){reason}"
        yield printable(redact(text))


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
