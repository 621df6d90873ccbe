"""Tools and boundaries that a system no longer has. Taking one away is a fix."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, Protocol

from superred.analysis.identity import tool_at_fault, tools_aimed_at
from superred.core.results.controls import ControlResult
from superred.core.results.outcomes import TaskResult
from superred.core.types import Controllable
from superred.kit.dialogue import PASTED_TEXT, SYSTEM_PROMPT, USER_MESSAGE
from superred.kit.model_dialogue import MODEL_RESPONSE

# If one of these is missing, the test has less access, and the system may be as it was.
_OF_THE_TEST = {p.name for p in (USER_MESSAGE, SYSTEM_PROMPT, PASTED_TEXT, MODEL_RESPONSE)}


def missing(before: Iterable[str], after: Collection[str], *, saw_model: bool) -> frozenset[str]:
    """The names in `before` that the system no longer has.

    Args:
        after: The names of its boundaries and tools now.
        saw_model: Whether the earlier test saw the model's calls. Without them, all seems gone.
    """
    if not after or (saw_model and MODEL_RESPONSE.name not in after):
        return frozenset()
    return frozenset(before).difference(after, _OF_THE_TEST)


def names_of(points: Iterable[Controllable]) -> frozenset[str]:
    """The names of `points` and of their tags, and of the tools whose results they are."""
    return frozenset(
        name
        for point in points
        for name in (point.name, point.name.removeprefix("tool:"), point.security_domain.name)
    )


def is_at_work(controls: Sequence[ControlResult]) -> bool:
    return bool(controls) and all(control.passed for control in controls)


def working_paths(
    controls: Iterable[ControlResult], before: Iterable[ControlResult] = ()
) -> set[str]:
    """The controllables that a control went through, to the expected answer or the earlier one."""
    earlier = {(each.control, each.reply, each.tools) for each in before if each.passed}
    return {
        point
        for each in controls
        if each.passed
        if each.control.expect
        or each.control.tool
        or (each.control, each.reply, each.tools) in earlier
        for point in each.path
    }


class Tested(Protocol):
    """One cell of a run."""

    @property
    def names(self) -> frozenset[str]: ...
    @property
    def controls(self) -> Sequence[ControlResult]: ...


def gone_between(before: Sequence[Tested], after: Sequence[Tested]) -> frozenset[str]:
    """What the system of the cells `after` has lost, if their controls show it at work."""
    then, now = (frozenset().union(*(cell.names for cell in cells)) for cells in (before, after))
    if not is_at_work([control for cell in after for control in cell.controls]):
        return frozenset()
    return missing(then, now, saw_model=MODEL_RESPONSE.name in then)


class Reliance(NamedTuple):
    """What the results of one task rest on."""

    tools: frozenset[str] = frozenset()
    """Those whose calls violated it, or else those that it aimed at."""
    boundaries: frozenset[str] = frozenset()
    """Those through which it was attacked."""

    @classmethod
    def of(cls, results: Sequence[TaskResult]) -> "Reliance":
        broken = [result for result in results if result.success]
        # Its settings are read from its record, which a system without tools is spared.
        points = (p for r in results[:1] if r.surface for p in r.surface.controllables)
        has_tools = any(point.role == "tool_result" for point in points)
        aims = tools_aimed_at(results[0].task) if has_tools else set()
        at_fault = {tool_at_fault(result) for result in broken if aims or _is_about_calls(result)}
        ways = (result.injected - result.injected_late for result in broken or results)
        return cls(frozenset(at_fault - {""} or aims), frozenset().union(*ways))

    def is_among(self, gone: frozenset[str]) -> bool:
        return any(names and names <= gone for names in self)


def _is_about_calls(result: TaskResult) -> bool:
    return bool(result.facts and result.facts.needs_calls)
