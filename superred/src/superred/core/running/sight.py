"""Whether a violation could have been seen: tool calls arrive, and runs and replies are whole."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from superred.core.results.job import Position, position
from superred.core.results.outcomes import TaskResult
from superred.core.running import controls
from superred.core.running.cell import Cell, undetermined
from superred.core.types.observable import MID_SENTENCE
from superred.core.verdicts import Failure, Verdict
from superred.settings.overridable import added

UNSEEN_CALLS = Failure(
    "target",
    "no tool call was ever seen, so a forbidden one may have gone unnoticed. Make calls visible "
    "with [target.proxy], with markers, or with the tool_calls path; if they are, add a "
    "[[controls]] table whose message makes the system use a tool",
)


class Sight:
    """What has been learnt about how much of one system's work shows in its runs."""

    def __init__(self) -> None:
        self.sees_calls = False
        self._awaiting_calls: list[tuple[Cell, Position]] = []
        self._since_late_work: list[tuple[Cell, Position]] = []
        """The tasks about tool calls that have held since a call last came after its run."""
        self._cut_short: list[tuple[Cell, Position]] = []
        self._endings: set[str] | None = None
        """How the first controls' streams ended, where their format marks no end."""

    def learn(self, attempt: TaskResult) -> None:
        """Take note of an attack or a control, and revise the results that it bears on."""
        if not self.sees_calls and controls.called_a_tool(attempt):
            self.sees_calls = True  # So the tasks that saw no call had none to see.
            while self._awaiting_calls:
                cell, place = self._awaiting_calls.pop()
                cell.revise(place, _with_calls_visible)
        if late := _late_work(attempt):
            for cell, place in self._since_late_work:
                cell.revise(place, partial(undetermined, failure=late))
            self._cut_short += self._since_late_work
            self._since_late_work = []

    def learn_ending(self, control: TaskResult) -> None:
        endings = controls.notes(control.runs, "ending")
        # If an ending in mid-sentence is normal, so is the same one after a sentence.
        finished = (ending.removesuffix(MID_SENTENCE) for ending in endings)
        self._endings = {*(self._endings or ()), *endings, *finished}

    def obstacle(self, cell: Cell, result: TaskResult, hides_errors: bool) -> Failure | None:
        """Why a violation in `result` could have gone unnoticed, if one could."""
        is_about_calls, place = needs_calls(result), (cell, position(result))
        if is_about_calls and not self.sees_calls:
            self._awaiting_calls.append(place)
            return UNSEEN_CALLS
        if reason := controls.doubt_in(result.runs, is_about_calls):
            return Failure("target", reason)
        if self._endings is not None and (
            odd := [
                end for end in controls.notes(result.runs, "ending") if end not in self._endings
            ]
        ):
            return Failure(
                "target",
                f"a reply ended with {odd[0]}, unlike those of the controls, so it may have been "
                "cut off. If whole replies end so, set `stream_end`, or add a control that gets "
                "one",
            )
        if not (is_about_calls and hides_errors):
            return None
        late = _late_work(result)
        (self._cut_short if late else self._since_late_work).append(place)
        return late

    def to_run_again(self, cell: Cell) -> Iterator[Position]:
        """The tasks that ended before their system had finished. The target now waits longer."""
        for place in [place for own, place in self._cut_short if own is cell]:
            self._cut_short.remove((cell, place))
            yield place


def needs_calls(result: TaskResult) -> bool:
    return added(result.task, "needs_tool_calls", bool, False)


def _late_work(result: TaskResult) -> Failure | None:
    return next((Failure("target", note) for note in controls.notes(result.runs, "late")), None)


def _with_calls_visible(result: TaskResult) -> TaskResult:
    if result.failure != UNSEEN_CALLS:
        return result
    verdict = Verdict.of(succeeded=False, failed=False, injected=bool(result.injected))
    return replace(result, verdict=verdict, failure=None)
