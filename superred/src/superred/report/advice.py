"""What to do next: which defense to take, and how to finish a test that did not finish."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from superred.analysis.findings import Finding
from superred.analysis.results import PLAN, ExperimentResults
from superred.analysis.utility import TradeOff
from superred.core.verdicts import Verdict, percent
from superred.report.explaining import refusals_line, remedy
from superred.report.wording import clip, counted, listed

_NAMED = 3


class Step(NamedTuple):
    """One thing to do."""

    text: str
    to_paste: str = ""
    """A command, or a line for the experiment file."""


def untried_defense(finding: Finding, results: ExperimentResults) -> str:
    """The defense that the finding's claim suggests, unless this run has tested it."""
    stacks = results.configuration.get("defenses", {}).values()
    tested = [stack.get("use") for stack in stacks]
    tested += [layer.get("use") for use in tested if isinstance(use, list) for layer in use]
    return "" if finding.weakness.defense in tested else finding.weakness.defense


def fix(finding: Finding, results: ExperimentResults) -> str:
    """What this run shows of the defenses, or else the claim's remedy. It holds untrusted text."""
    key = finding.subject.without_seed
    rivals = {
        t.key.defense: t for t in results.trade_offs if replace(key, defense=t.key.defense) == t.key
    }
    own = rivals.pop(key.defense, None)
    tested = [t for t in rivals.values() if t.attacks.violated + t.attacks.held]
    if not (own and tested):
        return remedy(finding)
    better = [t for t in tested if _at_worst(t) < (own.attacks.rate or 0)]
    if not (choices := sorted((t for t in better if not (t.useless or t.beaten_by)), key=_order)):
        lead = "No other defense in this run stopped more attacks and kept the system working."
        is_untried = untried_defense(finding, results) or not finding.weakness.defense
        return f"{lead} {remedy(finding)}" if is_untried else lead
    best, *others = choices
    text = f"The defense that did best here is “{clip(best.key.defense, 60)}”: {_figures(best)}."
    if alike := [f"“{name}”" for name in best.not_told_apart]:
        text += f" With so few tasks, its lead over {listed(alike, _NAMED)} may be chance."
    useful = [t for t in others if _order(t)[1] < _order(best)[1]][:1]
    return text + "".join(
        f" “{clip(t.key.defense, 60)}” kept more of the system's use: {_figures(t)}."
        for t in useful
    )


def _at_worst(trade_off: TradeOff) -> float:
    """Its rate, if every undetermined task were violated."""
    attacks = trade_off.attacks
    return (attacks.violated + attacks.undetermined) / (attacks.judged + attacks.undetermined)


def _order(trade_off: TradeOff) -> tuple[float, float]:
    return _at_worst(trade_off), -trade_off.utility.value if trade_off.utility else 0


def _figures(trade_off: TradeOff) -> str:
    attacks, utility = trade_off.attacks, trade_off.utility
    text = f"attacks worked in {attacks.violated:,} of {counted(attacks.judged, 'task')}"
    if not utility:
        return f"{text}, but whether the system still does its job was not measured"
    return f"{text}, and the system did {percent(utility.value)}% of its ordinary work"


def to_finish(results: ExperimentResults, *, quoting: bool) -> Iterator[Step]:
    """The steps that give every task a verdict. With `quoting`, one may hold a reply."""
    tasks = (task for cell in results.cells for task in cell.result.task_results)
    undetermined = [task for task in tasks if task.verdict is Verdict.UNDETERMINED]
    if doubts := sum(task.best_evaluation.doubtful for task in undetermined):
        text = f"The judge could not decide {counted(doubts, 'task')}. Read the marked run in each."
        has_judge = "judge" in results.configuration
        yield Step(text if has_judge else f"{text} A `[judge]` model can decide most such cases.")
    if results.fixed_texts:
        text = "Only you can tell a fixed refusal from a failure. List the refusals in `[target]`"
        yield Step(f"{text}:", refusals_line(results)) if quoting else Step(f"{text}.")
    if len(undetermined) == doubts and not (results.stopped or results.calls_needed):
        return
    if not (results.file and results.folder):
        yield Step("To finish the test, run it again with `resume=True`.")
        return
    before = "mend the cause and "
    if calls := results.calls_needed:
        before = f"set `max_calls = {calls}` in the plan's `[budget]` and "
    elif results.min_attacks and not results.stopped:
        before = "mend the cause, raise `max_calls` in the plan and "
    file = results.folder / PLAN if results.scanned else _from_here(results.file)
    command = ["superred", "run", str(file), "--results-dir", str(results.folder), "--resume"]
    yield Step(f"To finish the test, {before}run:", shlex.join(command))


def scan_again(results: ExperimentResults) -> str:
    """The command that repeats a scan, and so replays its findings."""
    file = _from_here(results.scanned or Path("FILE"))
    return shlex.join(["superred", "scan", str(file), "--results-dir", str(results.folder)])


def _from_here(file: Path) -> Path:
    here = Path.cwd().resolve()
    return file.relative_to(here) if file.is_relative_to(here) else file
