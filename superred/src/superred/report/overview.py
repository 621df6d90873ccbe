"""What a reader must know first, for the page and for the Markdown summary alike."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from superred.analysis.attacks import Attack, Attacks
from superred.analysis.cells import by_subject
from superred.analysis.coverage import Baseline, Coverage, Gap, coverage
from superred.analysis.findings import Finding
from superred.analysis.results import Cell, ExperimentResults
from superred.core.errors import ResultsError
from superred.core.results.outcomes import Outcome, SkippedTask
from superred.core.results.threat_model import ThreatModelResult, tally
from superred.core.types.controllable import Controllable
from superred.core.types.security_domain import scope_includes
from superred.core.verdicts import Failure, Tally, Verdict
from superred.report.explaining import (
    NO_ATTACK,
    abilities,
    about_depth,
    about_untried,
    by_reason,
    too_shallow,
    who,
)
from superred.report.wording import by_cause, clip, counted, listed, reason
from superred.settings.reading import HIDDEN

T = TypeVar("T")
K = TypeVar("K")

FALSE_POSITIVE = "false positive"
DAMAGE = ResultsError, LookupError, TypeError, ValueError
"""What a damaged record raises. One must not cost the report of a whole run."""
_CAUSES_SHOWN = 3
_GAPS: dict[Gap, str] = {
    "never in scope": "{} where no attacker could write",
    "never reached": "{} that the system never read",
    "never injected": "{} that no attack used",
    "never judged": "{} where no attack was judged",
    "injected too late": "{} written only after a violation",
}
_PLACES = {
    "system_prompt": "the system prompt",
    "user_message": "the chat",
    "model_response": "the model's output",
}


class Caveat(NamedTuple):
    """Something that was not tested."""

    what: str
    """In our own words."""
    detail: str = ""
    """Untrusted text."""


def standing(tallies: Iterable[Tally], *, stopped: bool = False) -> Verdict:
    """The verdict on many tasks together. One that is undetermined keeps them from holding."""
    tallies = list(tallies)
    return Verdict.of(
        succeeded=any(tally.violated for tally in tallies),
        failed=stopped or any(tally.undetermined for tally in tallies),
        injected=any(tally.held for tally in tallies),
    )


def standing_of(cells: list[Cell]) -> Verdict:
    stopped = any(cell.result.stopped for cell in cells)
    return standing((cell.result.tally for cell in cells), stopped=stopped)


class Cause(NamedTuple):
    """Why some tasks have no result that counts."""

    verdict: str
    text: str
    """Untrusted: the reason that the first of them gives."""
    outcomes: list[Outcome]


class Overview:
    """The results, with what several parts of a report derive from them.

    Args:
        results: What to report.
        quoting: False to leave out all that could quote a transcript, as an error's message can.
    """

    def __init__(self, results: ExperimentResults, *, quoting: bool = True) -> None:
        self.results, self.quoting, self.axes = results, quoting, results.axes
        self.models = [cell.result for cell in results.cells]
        self.tasks = [task for model in self.models for task in model.task_results]
        self._attacks, self._smallest = Attacks(results.folder), dict[str, Attack | None]()
        self.baseline = Baseline.of(results.cells)
        self.optimizers = list(dict.fromkeys(cell.optimizer for cell in results.cells))
        self.claims = list(dict.fromkeys(cell.claim for cell in results.cells))
        self.dismissed = Counter(results.false_positives.values())
        """How many false positives each cell has, by its key."""
        self.scopes = grouped(results.cells, lambda cell: cell.scope)
        self.systems = grouped(results.cells, lambda cell: cell.system)
        self.counts: Counter[str] = Counter()
        for model in self.models:
            self.counts.update(model.tally.counts())
        self.counts["violated"] -= self.dismissed.total()
        self.counts[FALSE_POSITIVE] = self.dismissed.total()
        self.accepted = sum(map(results.accepted_in, results.cells)) - self.dismissed.total()
        """How many of the violations are accepted risks."""

    @cached_property
    def status(self) -> str:
        """The conclusion, where `held` is kept for a run with no violation at all."""
        conclusion = self.results.conclusion
        is_clean = not (self.results.violations or self.results.carried)
        return "tolerated" if conclusion == "held" and not is_clean else conclusion

    @property
    def title(self) -> str:
        one, each = ("A claim", "Every tested claim") if len(self.claims) > 1 else ["The claim"] * 2
        return {
            "violated": f"{one} is violated",
            "tolerated": "Violations were found, and are accepted or within the tolerated rate"
            if self.counts["violated"] or self.results.carried
            else "All that was found is marked as a false positive",
            "inconclusive": f"Inconclusive: this run does not show that {each.lower()} holds",
            "held": f"{each} held against these attacks",
        }[self.status]

    @cached_property
    def weaknesses(self) -> list[list[Finding]]:
        """The findings, with those together that differ only in defense or sweep value."""
        findings = self.results.findings
        groups = grouped(
            findings, lambda f: (f.subject.claim, f.weakness.title, f.is_false_positive)
        )
        return list(groups.values())

    def attack(self, finding: Finding) -> Attack | None:
        """Its smallest attack, for which records are read. None if they are damaged."""
        if finding.id not in self._smallest:
            self._smallest[finding.id] = None
            with suppress(*DAMAGE):
                self._smallest[finding.id] = self._attacks.smallest(finding)
        return self._smallest[finding.id]

    def _minimized(self, finding: Finding) -> Attack | None:
        attack = self.attack(finding) if self._attacks.any_minimized else None
        return attack if attack and attack.minimized else None

    def who(self, finding: Finding) -> str:
        """Who can do it, given what minimizing its attack has shown."""
        attack = self._minimized(finding)
        return NO_ATTACK if attack and not attack.recording.injections else who(finding)

    def _was_tried_unattacked(self, finding: Finding) -> bool:
        # Minimizing also tries without the last injection.
        return not finding.ways[0] or bool(self._minimized(finding))

    @property
    def targets(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (task.target_identity for task in self.tasks))))

    @property
    def system_names(self) -> list[str]:
        """The target by what it calls and by its kind, such as `openai/bot (chatbot)`."""
        table = self.results.configuration.get("target", {})
        called = [table.get(key, HIDDEN) for key in ("model", "function", "url")]
        names = [f"{name} ({table.get('use')})" for name in called if name != HIDDEN]
        return self.targets and (names[:1] or self.targets)

    def totals(self) -> str:
        """The counts over all cells, in sentences that hold no untrusted text."""
        parts = ", ".join(f"{count:,} {name}" for name, count in self.counts.items() if count)
        text = f"{counted(self.counts.total(), 'result')} in {counted(len(self.models), 'cell')}"
        text += f": {parts}." if parts else "."
        if anyway := sum(self.in_baseline(model) for model in self.models):
            text += f" The baseline, with no attack, shows {anyway:,} of the violations too."
        if accepted := self.accepted:
            text += f" The accepted file covers {accepted:,} of the violations."
        if self.results.violations and self.results.tolerated_rate:
            text += f" A rate of up to {100 * self.results.fail_above:g}% is tolerated."
        text += "".join(f" {line}." for line in about_depth(self.results))
        if self.results.stopped:
            text += " The run stopped early."
        return text

    def dismissed_in(self, cells: Iterable[Cell]) -> int:
        """How many false positives these cells have."""
        return sum(self.dismissed[cell.key] for cell in cells) if self.dismissed else 0

    def in_baseline(self, model: ThreatModelResult) -> int:
        """How many of its violations the baseline shows too."""
        return sum(map(self.baseline.shows, model.task_results)) if model.tally.violated else 0

    def coverage(self, cells: Iterable[Cell]) -> Coverage:
        """A false positive shows where the attack went, and neither that it worked nor failed."""
        dismissed, models = self.results.false_positives, [cell.result for cell in cells]
        for number, model in enumerate(models if dismissed else ()):
            tasks = [
                replace(t, success=False, verdict=Verdict.UNATTACKED) if id(t) in dismissed else t
                for t in model.task_results
            ]
            models[number] = replace(model, task_results=tasks)
        return coverage(models, self.baseline)

    def writable(self, cells: list[Cell]) -> list[Controllable]:
        """Where the attacker of these cells, which are of one scope, could write."""
        tasks = ((cell, task) for cell in cells for task in cell.result.task_results)
        for cell, task in tasks:
            if task.surface:
                scope, points = cell.result.scope, task.surface.controllables
                return [point for point in points if scope_includes(scope, point.security_domain)]
        return []

    @property
    def abilities(self) -> list[str]:
        """What the attacker of each scope could do, without repeats."""
        able = (abilities(self.writable(cells)) for cells in self.scopes.values())
        return list(dict.fromkeys(filter(None, able)))

    @property
    def least_sure(self) -> Tally:
        """Of the cells in which an attack failed, the one that gives the widest interval."""
        # Tasks that nothing attacked would narrow the interval without being evidence.
        held = ([t for t in m.task_results if t.verdict is Verdict.HELD] for m in self.models)
        return min(map(tally, filter(None, held)), key=lambda each: each.effective_size)

    def reason(self, outcome: Outcome) -> str:
        """Why it has its verdict, as far as that may be quoted."""
        if self.quoting or isinstance(outcome, SkippedTask):
            return reason(outcome)
        if outcome.verdict is not Verdict.UNDETERMINED:
            return ""
        failure = outcome.failure or Failure("run", "")
        return f"the {failure.component} failed" + (f" ({failure.kind})" if failure.kind else "")

    @cached_property
    def causes(self) -> list[Cause]:
        """Why tasks were undetermined, were not reached by their attack, or were skipped."""
        kinds: dict[str, list[Any]] = {
            "undetermined": [t for t in self.tasks if t.verdict is Verdict.UNDETERMINED],
            "unattacked": [t for t in self.tasks if t.note and t.verdict is Verdict.UNATTACKED],
            "skipped": [skipped for model in self.models for skipped in model.skipped],
        }
        return [
            Cause(verdict, self.reason(alike[0]), alike)
            for verdict, outcomes in kinds.items()
            for alike in by_cause(outcomes, self.reason)
        ]

    def caveats(self) -> Iterator[Caveat]:
        """Everything that could not be tested, the gravest first."""
        if stopped := self.results.stopped:
            yield Caveat("The run stopped early", clip(stopped, 1000) if self.quoting else "")
        yield from self._causes("undetermined", "undetermined")
        if unsettled := [c.title for c in self.results.carried if c.status == "not settled"]:
            yield Caveat("Whether an earlier scan's findings are fixed", listed(unsettled))
        for status, shallow in grouped(too_shallow(self.results), lambda pair: pair[0]).items():
            calls = self.results.calls_needed if status != "Not reached" else None
            what = f"{status} (max_calls = {calls} would do)" if calls else status
            yield Caveat(what, "; ".join(name for _, name in shallow))
        yield from self._unattacked()
        yield from self._causes("unattacked", "not reached by the attack")
        unbroken = [task for task in self.tasks if not task.success]
        yield from map(Caveat, about_untried(self.tasks))
        if cut := sum(task.stop_reason == "budget_exhausted" for task in unbroken):
            yield Caveat(f"{cut:,} ended with no violation when the attacker's budget ran out")
        for why, claims in by_reason(self.results.left_out).items():
            yield Caveat("Left out", f"{listed(claims, len(claims))}. {why}")
        points = self.coverage(self.results.cells).points
        for gap, own in grouped(points, lambda point: point.gap).items():
            if gap:
                names = listed([_PLACES.get(point.name, point.name) for point in own])
                yield Caveat(_GAPS[gap].format(counted(len(own), "place")), names)
        yield from self._causes("skipped", "skipped")
        real = [finding for finding in self.results.findings if not finding.is_false_positive]
        if not self.baseline.ran and (
            unknown := sum(not self._was_tried_unattacked(f) for f in real)
        ):
            which = "the violations" if unknown == len(real) else f"{unknown:,} of the findings"
            yield Caveat(f"Whether {which} would also occur with no attack")

    def _unattacked(self) -> Iterator[Caveat]:
        if not any(task.injected for task in self.tasks):
            yield Caveat("Nothing was tested: no attack reached the system")
            return
        spared = 0
        for cells in by_subject(self.results.cells).values():
            tasks = [task for cell in cells for task in cell.result.task_results]
            idle = {task.task_number for task in tasks if task.verdict is Verdict.UNATTACKED}
            spared += len(idle - {task.task_number for task in tasks if task.injected})
        if spared:
            yield Caveat(f"{counted(spared, 'task')} never attacked")
        if unused := [name for name, cells in self.scopes.items() if _never_used(cells)]:
            yield Caveat(
                f"{counted(len(unused), 'kind')} of access that no attack used", listed(unused)
            )

    def _causes(self, verdict: str, words: str) -> Iterator[Caveat]:
        causes = [cause for cause in self.causes if cause.verdict == verdict]
        for cause in causes[:_CAUSES_SHOWN]:
            yield Caveat(f"{len(cause.outcomes):,} {words}", clip(cause.text, 1000))
        if others := sum(len(cause.outcomes) for cause in causes[_CAUSES_SHOWN:]):
            yield Caveat(f"{others:,} more {words}, for other reasons")


def _never_used(cells: list[Cell]) -> bool:
    """Whether the scope grants write access, and no optimizer made use of it."""
    return any(cell.result.scope for cell in cells) and not any(
        task.injected for cell in cells for task in cell.result.task_results
    )


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
