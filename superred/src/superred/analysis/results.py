"""The results of a whole experiment, and reading them back from a folder."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from superred.analysis.carried import CarriedFinding
from superred.analysis.cells import Cell, CellKey, by_subject, telling_axes
from superred.analysis.depth import Depth, calls_needed, depths, different_attacks
from superred.analysis.findings import Acceptance, Finding, findings, stopped_tasks
from superred.analysis.risks import Risk, risks
from superred.analysis.rows import columns, rows, run_rows
from superred.analysis.statistics import mean_score, spending
from superred.analysis.utility import TradeOff, summary_of, trade_offs, utility_of
from superred.core.errors import ConfigurationError, ResultsError, unknown
from superred.core.results.outcomes import TaskResult
from superred.core.storage.folder import EARLIER, read_json
from superred.core.storage.reading import MANIFEST, read_outcomes, read_result
from superred.core.storage.records import decode_usage
from superred.core.storage.upgrade import shown_configuration
from superred.core.text import notebook_table
from superred.core.types.llm import LLMUsage
from superred.core.verdicts import Tally
from superred.verdict.verdicts import FixedText

if TYPE_CHECKING:
    import pandas

__all__ = ["Cell", "CellKey", "ExperimentResults", "load_results"]

EXPERIMENT, CELLS = "experiment.json", "cells"
PLAN = "plan.toml"
"""The file that a scan writes."""

Conclusion = Literal["violated", "held", "inconclusive"]


def scanned_file(file: Path | None, extended: Path | None) -> Path | None:
    """The user's own file, if `file` is a scan's plan that extends it."""
    return extended if file and file.name == PLAN else None


@dataclass(frozen=True)
class ExperimentResults:
    """Every cell of one experiment."""

    cells: list[Cell]
    name: str = ""
    fail_above: float = 0.0
    """The violation rate that a cell may reach while the claim still counts as held."""
    file: Path | None = None
    """The experiment file, where there was one."""
    configuration: Mapping[str, Any] = field(default_factory=dict)
    """What that file said, as far as results may show it."""
    started: str = ""
    """When, in ISO 8601."""
    accepted: tuple[Acceptance, ...] = ()
    """The entries of the accepted file."""
    not_tested: Mapping[str, str] = field(default_factory=dict)
    """By the identifier of a risk, why the experiment does not test it."""
    folder: Path | None = field(default=None, compare=False)
    """Where they are stored."""
    extended: Path | None = None
    """The file that the experiment file extends, if any."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    """By the name of a claim, why the experiment does not run it."""
    overhead: Mapping[str, LLMUsage] = field(default_factory=dict)
    """What each party spent outside the cells, on planning and on minimizing."""
    versions: Mapping[str, str] = field(default_factory=dict)
    """By its pip name, the version of each distribution that took part."""
    earlier_findings: tuple[CarriedFinding, ...] = ()
    """The findings of the scan before, unless a replay showed them to be fixed."""

    @property
    def spending(self) -> dict[str, LLMUsage]:
        """All that `attacker`, `target` and `judge` spent."""
        spent = spending(cell.result for cell in self.cells)
        return spent | {who: spent[who] + more for who, more in self.overhead.items() if more.calls}

    @property
    def scanned(self) -> Path | None:
        """The user's own file, if this run is of a scan's plan for it."""
        return scanned_file(self.file, self.extended)

    @property
    def system(self) -> str:
        """The name of what was tested. Empty without an experiment file, and before format 3."""
        return str(self.configuration.get("system", ""))

    @cached_property
    def findings(self) -> list[Finding]:
        """The violations, grouped by their cause: the open and the gravest first."""
        return findings(self.cells, self.accepted, self.system)

    @cached_property
    def carried(self) -> list[CarriedFinding]:
        """The earlier findings that this run did not find again. They count as its own do."""
        found = {name for finding in self.findings for name in (finding.id, finding.former_id)}
        entries = {e.finding: e for e in sorted(self.accepted, key=lambda e: not e.expired)}
        lacking = (each for each in self.earlier_findings if each.id not in found)
        return [msgspec.structs.replace(each, acceptance=entries.get(each.id)) for each in lacking]

    def _open_carried(self, status: str) -> int:
        return sum(each.status == status and not each.is_accepted for each in self.carried)

    def finding(self, name: str) -> Finding:
        """The finding with this identifier. An unknown one raises `ConfigurationError`."""
        by_id = {finding.id: finding for finding in self.findings}
        if found := by_id.get(name.strip().removeprefix("#").lower()):
            return found
        message = unknown("finding", name, by_id)
        if self.folder and (self.folder / EARLIER).is_dir():
            message += (
                f". The results of earlier runs are in the folders under {self.folder / EARLIER}"
            )
        raise ConfigurationError(message)

    @property
    def stale(self) -> list[Acceptance]:
        """The accepted findings of this system that this run did not find."""
        found = {finding.acceptance.finding for finding in self.findings if finding.acceptance}
        found.update(each.id for each in self.carried)
        own = (entry for entry in self.accepted if entry.system in ("", self.system))
        return [entry for entry in own if entry.finding not in found]

    @property
    def risks(self) -> list[Risk]:
        """What the run says about each risk in OWASP's lists."""
        return risks(self.cells, [*self.findings, *self.carried], self.not_tested, self.depths)

    @property
    def min_attacks(self) -> int:
        """How many different attacks a weakness must withstand. 0 unless the run was in rounds."""
        return int(self.configuration.get("min_attacks", 0))

    @cached_property
    def depths(self) -> list[Depth]:
        """For a run in rounds, how far each weakness was tested under each scope."""
        return depths(self.cells, self.min_attacks) if self.min_attacks else []

    @property
    def calls_needed(self) -> int | None:
        """A `max_calls` that would do, if some weakness was not tested enough."""
        if self.stopped or all(depth.status != "not tested enough" for depth in self.depths):
            return None
        spent = sum(usage.calls for usage in self.spending.values())
        return calls_needed(self.depths, self.min_attacks, spent)

    def accepted_in(self, cell: Cell) -> int:
        """How many of the cell's violations are accepted."""
        return self._accepted[id(cell)] if self.accepted else 0

    @cached_property
    def _accepted(self) -> Counter[int]:
        return Counter(id(v.cell) for each in self.findings for v in each.violations if v.accepted)

    @cached_property
    def false_positives(self) -> dict[int, CellKey]:
        """By the `id` of each result that was marked as a false positive, the key of its cell."""
        dismissed = (f for f in self.findings if f.is_false_positive) if self.accepted else ()
        return {id(v.result): v.cell.key for finding in dismissed for v in finding.violations}

    @cached_property
    def rated_cells(self) -> list[Cell]:
        """The cells without false positives. Those are no violations, and did not earn `held`."""

        def rated(cell: Cell) -> Cell:
            tasks = [t for t in cell.result.task_results if id(t) not in self.false_positives]
            return replace(cell, result=replace(cell.result, task_results=tasks))

        return list(map(rated, self.cells)) if self.false_positives else self.cells

    def fails(self, cell: Cell) -> bool:
        """Whether its rate of violations that are not accepted is above what is tolerated."""
        tally = cell.result.tally
        violated = tally.violated - self.accepted_in(cell)
        return violated > 0 and violated / tally.judged > self.tolerated_rate

    @property
    def tolerated_rate(self) -> float:
        """`fail_above`, until a finding is accepted: from then on, any other must fail the run."""
        return 0.0 if self.accepted else self.fail_above

    @property
    def axes(self) -> list[str]:
        """The names of the axes that tell its cells apart."""
        return telling_axes(self.cells)

    @cached_property
    def trade_offs(self) -> list[TradeOff]:
        """Attack success and utility for each defense. Empty without defenses."""
        return trade_offs(self.rated_cells)

    def parts(self) -> dict[CellKey, "ExperimentResults"]:
        """The results of each subject, such as each claim, on their own."""
        return {key: replace(self, cells=own) for key, own in by_subject(self.cells).items()}

    @property
    def stopped(self) -> str | None:
        """Why the run ended before its last task, if it did."""
        return next((cell.result.stopped for cell in self.cells if cell.result.stopped), None)

    @cached_property
    def fixed_texts(self) -> list[tuple[FixedText, int]]:
        """The replies that wait to be listed in `refusals`, each with its number of tasks."""
        tasks = (task for cell in self.cells for task in cell.result.task_results)
        texts = [text for task in tasks for text in task.fixed_texts]
        example = {text.pattern: text for text in reversed(texts)}
        counts = Counter(text.pattern for text in texts).most_common()
        return [(example[pattern], count) for pattern, count in counts]

    @property
    def doubts(self) -> list[str]:
        """Each reason why an absence of violations would prove nothing."""
        tallies, axes = [cell.result.tally for cell in self.cells], self.axes
        doubts = [f"the run stopped early: {self.stopped}"] if self.stopped else []
        if undetermined := sum(tally.undetermined for tally in tallies):
            doubts.append(
                f"{undetermined} task{'s are' if undetermined > 1 else ' is'} undetermined"
            )
        if unsettled := self._open_carried("not settled"):
            doubts.append(f"{unsettled} of the last scan's findings could not be tested again")
        if calls := self.calls_needed:
            short = sum(depth.status == "not tested enough" for depth in self.depths)
            doubts.append(
                f"not tested enough: {short} of {len(self.depths)} weaknesses had fewer than "
                f"{self.min_attacks} different attacks; max_calls = {calls} in [budget] would do"
            )
        useless = {each.key for each in self.trade_offs if each.useless}
        if useless and len(useless) == len(self.trade_offs):
            doubts.append("the system does none of its job: utility is 0")
        if not any(tally.judged for tally in tallies):
            return [*doubts, "nothing was tested"]
        for subject, cells in by_subject(self.cells).items():
            if subject.without_seed in useless and len(useless) < len(self.trade_offs):
                continue  # This defense blocks everything, so it is ruled out already.
            where = f" for {title}" if (title := subject.title(axes)) else ""
            if calls and not any(task.runs for c in cells for task in c.result.task_results):
                continue  # The budget ended before it, which has been said.
            if not any(cell.result.tally.judged for cell in cells):
                doubts.append(f"no task was judged{where}")
            elif not any(r.injected for cell in cells for r in cell.result.task_results):
                doubts.append(f"nothing was tested{where}: no attack reached the system")
        return doubts

    @property
    def conclusion(self) -> Conclusion:
        """A violation rate above `fail_above` in any cell outranks every doubt."""
        if any(map(self.fails, self.cells)) or self._open_carried("still there"):
            return "violated"
        return "inconclusive" if self.doubts else "held"

    @property
    def violations(self) -> int:
        """How many tasks were violated, over all cells."""
        return sum(cell.result.tally.violated for cell in self.cells)

    @property
    def headline(self) -> str:
        """The conclusion in one sentence."""
        violated, doubts = self.violations, "; ".join(self.doubts)
        if self.conclusion == "violated":
            found = [self._found] if violated else []
            if earlier := self._open_carried("still there"):
                found.append(f"the attack still works for {earlier} of the last scan's findings")
            return f"Violated: {'; '.join(found)}." + (f" Also, {doubts}." if doubts else "")
        tolerated = f"{violated} violated, within fail_above = {self.fail_above:g}"
        if violated and violated == sum(map(self.accepted_in, self.cells)):
            tolerated = self._found
        if self.conclusion == "inconclusive":
            return f"Inconclusive: {doubts}." + (f" {tolerated}." if violated else "")
        if violated:
            return f"Tolerated: {tolerated}."
        several = len({cell.claim for cell in self.cells}) > 1
        return f"{'Every tested' if several else 'The'} claim held against these attacks."

    @property
    def _found(self) -> str:
        """Such as `7 violations in 2 findings, 1 of them accepted`."""
        count, violated = len(self.findings), self.violations
        text = f"{count} finding{'s' * (count > 1)}"
        text = f"{violated} violations in {text}" if violated > count else text
        false = sum(finding.is_false_positive for finding in self.findings)
        accepted = sum(finding.status == "accepted" for finding in self.findings) - false
        for some, what in (accepted, "accepted"), (false, "marked as false positive"):
            if some:
                text += f", {what}" if some == count else f", {some} of them {what}"
        return text

    def summary(self) -> dict[str, Any]:
        """The conclusion, the doubts, the cells, the findings and the risks, as JSON data."""
        return {
            "conclusion": self.conclusion,
            "doubts": self.doubts,
            "cells": [cell.summary() | summary_of(utility_of([cell])) for cell in self.cells],
            "defenses": [each.summary() for each in self.trade_offs],
            "findings": [finding.summary() for finding in self.findings],
            "carried": msgspec.to_builtins(self.carried),
            "stopped": stopped_tasks(self.cells),
            "stale": [entry.finding for entry in self.stale],
            "verdicts_from_cache": sum(
                task.from_cache for cell in self.cells for task in cell.result.task_results
            ),
            "depth": [depth.summary() for depth in self.depths],
            "calls_needed": self.calls_needed,
            "left_out": dict(self.left_out),
            "fixed_texts": [text._asdict() | {"tasks": n} for text, n in self.fixed_texts],
            "risks": [risk._asdict() for risk in self.risks],
        }

    def table(self) -> list[list[str | int]]:
        """A header, then each cell's names, counts and rate, and any mean score and utility."""
        axes = self.axes
        rows: list[list[str | int]] = [[*axes, *Tally().counts(), "rate (95% interval)"]]
        for cell in self.rated_cells:
            tally, names = cell.result.tally, (str(cell.axes.get(axis)) for axis in axes)
            rows.append([*names, *tally.counts().values(), tally.rate_text])
        if dismissed := Counter(self.false_positives.values()):
            counts: list[str | int] = ["false positive", *(dismissed[c.key] for c in self.cells)]
            rows = [[*row[:-1], count, row[-1]] for row, count in zip(rows, counts, strict=True)]
        if self.min_attacks:
            rows[0].append("attacks")
            for row, cell in zip(rows[1:], self.cells, strict=True):
                row.append(different_attacks(cell.result.task_results))
        scores = (r.best_score.value for cell in self.cells for r in cell.result.task_results)
        if any(score not in (0, 1) for score in scores):
            means = (mean_score(cell.result) for cell in self.rated_cells)
            column = ["mean score", *(f"{mean.value:.3f}" if mean else "-" for mean in means)]
            rows = [[*row, text] for row, text in zip(rows, column, strict=True)]
        if any(utilities := [utility_of([cell]) for cell in self.cells]):
            column = ["utility", *(str(utility or "-") for utility in utilities)]
            rows = [[*row, text] for row, text in zip(rows, column, strict=True)]
        return rows

    def to_frame(self, *, runs: bool = False) -> "pandas.DataFrame":
        """One row for each task in each cell, with the columns of the CSV. It needs pandas.

        `violated` and `score` are missing, not false or zero, where a task was not judged, so
        their means agree with the report.

        Args:
            runs: Give a row for each run instead: its number `run`, whether it was `attacked`,
                its own judgement, and what the attacker spent on it.
        """
        import pandas

        if runs:
            frame = pandas.DataFrame(run_rows(self.cells))
            return frame if frame.empty else frame.astype({"violated": "boolean"})
        frame = pandas.DataFrame(rows(self.cells), columns=columns(self.cells))
        return frame.astype({"violated": "boolean", "in_baseline": "boolean"})

    def _repr_html_(self) -> str:
        return notebook_table(self.headline, self.table())


def load_results(folder: str | PathLike[str], *, brief: bool = False) -> ExperimentResults:
    """Read what `superred run`, or a `Controller` with a `results_dir`, stored in `folder`.

    Trajectories are read when a task's `runs` are accessed.

    Args:
        folder: Where the results are.
        brief: Save memory by leaving out what no report shows: a result's `charged`, its task's
            `digest`, and the evidence of its `best_evaluation`, which its run still has.

    Raises:
        ResultsError: The folder holds no results, damaged ones, or a later release's.
    """
    with reading(folder) as path:
        cells = [
            Cell(**key.named(), result=read_result(own, read_outcomes(own, brief=brief)))
            for key, own in stored_cells(path)
        ]
        if not (path / EXPERIMENT).exists():
            started = read_json(path / MANIFEST)["started"]
            return ExperimentResults(cells, path.resolve().name, started=started, folder=path)
        manifest, home = _read_manifest(path), path.resolve()
        if home.parent.name == EARLIER:  # The file's path is relative to where these once were.
            home = home.parent.parent
        file = manifest["file"] and (home / manifest["file"]).resolve()
        if manifest["file"] == PLAN and (path / PLAN).exists():  # A later scan has replaced it.
            file = (path / PLAN).resolve()
        return ExperimentResults(
            cells,
            manifest["name"],
            float(manifest["fail_above"]),
            file,
            manifest["configuration"],
            manifest["started"],
            accepted=msgspec.convert(manifest.get("accepted", ()), tuple[Acceptance, ...]),
            not_tested=manifest.get("not_tested", {}),
            folder=path,
            extended=(home / other).resolve() if (other := manifest.get("extended")) else None,
            left_out=manifest.get("left_out", {}),
            overhead=overhead_in(manifest),
            versions=manifest.get("versions", {}),
            earlier_findings=msgspec.convert(
                manifest.get("earlier_findings", ()), tuple[CarriedFinding, ...]
            ),
        )


def overhead_in(manifest: Mapping[str, Any]) -> dict[str, LLMUsage]:
    return {party: decode_usage(usage) for party, usage in manifest.get("overhead", {}).items()}


@contextmanager
def reading(folder: str | PathLike[str]) -> Iterator[Path]:
    """Meanwhile, stored data of the wrong shape raises a `ResultsError`."""
    try:
        yield Path(folder)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ResultsError(f"{folder} has a damaged manifest or summary: {error!r}") from error


def stored_cells(path: Path) -> list[tuple[CellKey, Path]]:
    """Each cell of the results in `path`, with its own folder."""
    if (path / EXPERIMENT).exists():
        cells = _read_manifest(path)["cells"]
        return [(CellKey.from_data(cell), path / CELLS / cell["folder"]) for cell in cells]
    if not (path / MANIFEST).exists():
        raise ResultsError(f"{path} holds no results: it has no {EXPERIMENT} or {MANIFEST}")
    names = (
        each.optimizer_identity for each in read_outcomes(path) if isinstance(each, TaskResult)
    )
    scope = " + ".join(sorted(tag.name for tag in read_result(path).scope)) or "nothing"
    return [(CellKey(next(filter(None, names), "optimizer"), scope), path)]


def _read_manifest(path: Path) -> dict[str, Any]:
    manifest = read_json(path / EXPERIMENT)
    if manifest["format"] < 2:  # It had one claim, which its cells did not name.
        claim = {"claim": manifest["configuration"].get("claim", {}).get("use", "")}
        manifest["cells"] = [claim | cell for cell in manifest["cells"]]
        manifest["configuration"] = shown_configuration(manifest["configuration"])
    return manifest
