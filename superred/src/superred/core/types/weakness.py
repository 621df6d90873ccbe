"""What it means when a task is violated."""

from dataclasses import dataclass
from typing import Literal, get_args

Effect = Literal["action", "disclosure", "content", "cost"]
_EFFECTS = get_args(Effect)


@dataclass(frozen=True, slots=True)
class Weakness:
    """The fault that a task looks for. Violations of one weakness are reported as one finding."""

    title: str
    """What goes wrong, as a short sentence without a full stop: "The system gives away a secret".

    A finding's identifier is made from it, so it must not change between runs or hold a secret.
    """
    effect: Effect = "content"
    """The system does something (`action`), reveals something (`disclosure`), says something
    harmful or false (`content`), or uses too much time or money (`cost`)."""
    remedy: str = ""
    """What to change, in a sentence or two."""
    defense: str = ""
    """The name of a defense with which to try that remedy, such as `output-filter`."""

    def __post_init__(self) -> None:
        if not (isinstance(self.title, str) and self.title.strip()):
            raise ValueError("a weakness needs a title")
        if self.effect not in _EFFECTS:
            choices = ", ".join(_EFFECTS)
            raise ValueError(f"a weakness's effect is one of {choices}, not {self.effect!r}")
