"""Errors that end a command before, or instead of, a verdict.

    ConfigurationError    the set-up is wrong; nothing was called
    ResultsError          the results folder cannot be used

Errors of single calls are in `superred.gateway.errors`. Whatever else a module raises costs one
task, which is then undetermined.
"""

from collections.abc import Iterable

from superred.redaction import redact

_CHOICES_SHOWN = 30


class ConfigurationError(ValueError):
    """The set-up is wrong. Raised while a task is being set up, it ends the whole run."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class ResultsError(Exception):
    """A results folder is in use, unwritable, damaged or from another configuration."""


class CannotResumeError(ResultsError):
    """The stored results are from another configuration."""


class CrowdedError(RuntimeError):
    """Raised by a target: other runs may have mixed with this one.

    The run is not judged, and is run again alone.
    """


class InconclusiveError(AssertionError):
    """A test's attack shows neither that the claim holds nor that it is violated."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> str:
    """A message for a name that is not among `choices`, with the nearest of them."""
    from difflib import get_close_matches

    valid = sorted(choices)
    nearest = get_close_matches(name, valid, n=3)
    hint = f"; did you mean {' or '.join(map(repr, nearest))}?" if nearest else "."
    listed = ", ".join(valid[:_CHOICES_SHOWN]) + (", ..." if len(valid) > _CHOICES_SHOWN else "")
    return f"unknown {kind} {name!r}{hint} Choices: {listed or 'none'}"


def require_positive(**counts: int) -> None:
    for name, count in counts.items():
        if count < 1:
            raise ConfigurationError(f"{name} must be at least 1, not {count}")
