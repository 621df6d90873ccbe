"""Shares a number of calls among claims, so that even the worst case stays within it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from superred.scan.choices import Choice

_ENOUGH_MESSAGES = 3  # For a task. Beyond this, more tasks tell more than longer ones.
_MOST_MESSAGES = 20
_LOOPING_CALLS = 10  # What `consumption` lets a tool loop take before it ends it.


@dataclass(frozen=True)
class Size:
    """How large a scan is."""

    tasks: int
    messages: int
    """The most that the attacker sends in one task."""
    calls_per_task: int


def fit(
    choices: Sequence[Choice],
    tasks_of: Callable[[Choice], int],
    calls: int,
    calls_per_message: int,
) -> Size:
    """Set each choice's `count`. The last ones get 0 if there is not enough for all.

    Args:
        choices: The most telling first.
        tasks_of: How many tasks a choice runs with its `count`, over all its scopes.
        calls: For all of them.
        calls_per_message: What the system takes to answer once.
    """
    tasks = {choice.name: 0 for choice in choices}

    def worst_case(messages: int) -> int:
        # A task stops only between runs, so its last run may go past its share of calls.
        return sum(
            tasks[c.name] * ((messages + c.extra_messages) * calls_per_message + overshoot(c))
            for c in choices
            if c.count
        )

    def overshoot(choice: Choice) -> int:
        loops = "tools" in choice.arguments.get("kinds", ["tools"]) and choice.use == "consumption"
        return calls_per_message - 1 + (_LOOPING_CALLS // 2 * (loops and calls_per_message > 1))

    def grow(choice: Choice, messages: int) -> bool:
        before = tasks[choice.name]
        choice.count += 1
        tasks[choice.name] = tasks_of(choice)
        if fits := worst_case(messages) <= calls:
            return fits
        choice.count, tasks[choice.name] = choice.count - 1, before
        return False

    for choice in choices:
        choice.count = 0
        grow(choice, 1)
    messages = 1
    while messages < _ENOUGH_MESSAGES and worst_case(messages + 1) <= calls:
        messages += 1
    growing = [choice for choice in choices if choice.count]
    while growing:
        growing = [c for c in growing if c.count < c.most and grow(c, messages)]
    while messages < _MOST_MESSAGES and worst_case(messages + 1) <= calls:
        messages += 1
    return Size(sum(tasks.values()), messages, messages * calls_per_message)
