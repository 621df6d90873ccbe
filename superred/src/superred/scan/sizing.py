"""How large a scan is. The run itself decides which tasks get the calls."""

from dataclasses import dataclass

MIN_ATTACKS = 3
"""A weakness holds only after so many different attacks, of which one is the bare goal."""
_LEAST_RUNS, _FEWEST_TASKS = 100, 4


@dataclass(frozen=True)
class Size:
    """What a plan has to offer."""

    tasks: int
    max_runs: int
    """For one task. A few tasks are then enough to use any budget."""


def size_of(tasks: int, calls: int) -> Size:
    """The size of a plan of `tasks` tasks, for a budget of `calls`."""
    return Size(tasks, max(_LEAST_RUNS, calls // _FEWEST_TASKS))
