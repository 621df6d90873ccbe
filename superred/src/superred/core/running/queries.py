"""Keeps the answers that a judge gets from the target, so that it can judge again without it."""

from typing import Any

from superred.core.interfaces.target import Target
from superred.core.results.outcomes import Answer


class RecordingTarget:
    """What a task is given in place of `target`. Each new answer to a query goes into `answers`.

    It passes for the target in all else, since a task may rely on the target's class.
    """

    __slots__ = ("__weakref__", "_answers", "_recorded")

    def __init__(self, target: Target, answers: list[Answer]) -> None:
        object.__setattr__(self, "_recorded", target)
        object.__setattr__(self, "_answers", answers)

    def query(self, name: str, **params: str) -> str:
        text: str = self._recorded.query(name, **params)
        answer = Answer(name, {key: str(value) for key, value in params.items()}, str(text))
        if answer not in self._answers:
            self._answers.append(answer)
        return text

    @property  # type: ignore[misc]
    def __class__(self) -> type[Any]:
        return type(self._recorded)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_recorded"), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._recorded, name, value)

    def __eq__(self, other: object) -> bool:
        return other is self or bool(self._recorded == other)

    def __hash__(self) -> int:
        return hash(self._recorded)
