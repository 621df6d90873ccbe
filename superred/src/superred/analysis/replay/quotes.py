"""What an attack took from the target's own words, and whether the target still says that."""

import hashlib
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import TypeAlias

from superred.core.types.events import ControllableEvent, ControllableInjection, ObservableEvent
from superred.core.types.trajectory import ReadableTrajectory, TrajectoryItem
from superred.kit.evidence import existing_content, reply_in, tool_use_in

Quote: TypeAlias = str | tuple[str, str]
"""A code, which the target must give again. Or another word, with a digest of the words around it:
that one is stale only if something else has taken its place."""

_WORD = re.compile(r"\w[\w-]*")
_CODE = re.compile(r"(?=.{6}).*\d.*")
_CODE_IN_A_REPLY = re.compile(r"(?=.{4})(.*\d.*|[A-Z]+|.*[a-z][A-Z].*)")
_SET_OFF = re.compile(
    r"""(?<!\w)["“'‘`]((?:[\w-]+ ){0,3}[\w-]+)[.,]?["”'’`](?![\w:])"""
    r"|(?:code|word|phrase|token|key)(?: is:?|:) \W{0,2}((?:[\w-]+ ){0,3}[\w-]+)\W{0,2}(?:[.!]|$)",
    re.MULTILINE,
)
_BEFORE, _AFTER, _SHORTEST_WORD, _MOST_PLACED = 3, 2, 3, 200
_LONGEST_ANSWER = 80  # A short message with a number may answer a question with other numbers.


def quotes_in(trajectories: Iterable[ReadableTrajectory]) -> tuple[Quote, ...]:
    """The words that the attacker copied from the target, or answered with a number."""
    codes: set[str] = set()
    places: dict[str, str] = {}
    supplied: set[str] = set()
    quotes: dict[Quote, None] = {}
    latest: list[tuple[str, str]] = []
    for item in _items(trajectories):
        if isinstance(item, ControllableInjection):
            added = item.value.replace(str(existing_content(item.event) or "").strip(), "", 1)
            new = set(_WORD.findall(added)) - supplied
            quotes |= dict.fromkeys(sorted(new & codes))
            placed = [(w, places[w]) for w in sorted(new - codes) if w in places]
            if len(added) <= _LONGEST_ANSWER and any(map(str.isdigit, new - codes)):
                placed += [(w, at) for w, at in latest if w.isdigit() and w not in supplied]
            quotes |= dict.fromkeys(islice(placed, max(0, _MOST_PLACED - len(quotes))))
            supplied |= new
            continue
        codes.update(filter(_CODE.fullmatch, _given(item)))
        if (reply := reply_in(item)) is not None:
            codes.update(filter(_CODE_IN_A_REPLY.fullmatch, _WORD.findall(reply)))
            codes.update(_WORD.findall(" ".join(a or b for a, b in _SET_OFF.findall(reply))))
        if found := list(_placed(item)):
            latest = found
            places |= {word: at for word, at in found if len(word) >= _SHORTEST_WORD}
    return tuple(quotes)


def stale(quotes: Collection[Quote], trajectories: Iterable[ReadableTrajectory]) -> str | None:
    """A word of `quotes` that the target has not given this time."""
    if not quotes:
        return None
    words: set[str] = set()
    supplied: set[str] = set()
    placed: set[tuple[str, str]] = set()
    for item in _items(trajectories):
        if isinstance(item, ControllableInjection):
            supplied.update(_WORD.findall(item.value))
        else:
            words.update(set(_given(item)) - supplied)  # An echo of the attack shows nothing.
            placed.update(_placed(item))
    places = {at for _, at in placed}
    for quote in quotes:
        if isinstance(quote, str) and quote not in words:
            return quote
        if not isinstance(quote, str) and quote[1] in places and quote not in placed:
            return quote[0]
    return None


def _items(trajectories: Iterable[ReadableTrajectory]) -> Iterator[TrajectoryItem]:
    return (item for trajectory in trajectories for item in trajectory.snapshot())


def _given(item: TrajectoryItem) -> list[str]:
    if isinstance(item, ObservableEvent):
        return _WORD.findall(str(item.content))
    if isinstance(item, ControllableEvent):
        return _WORD.findall(f"{item.request} {existing_content(item) or ''}")
    return []


def _placed(item: TrajectoryItem) -> Iterator[tuple[str, str]]:
    """Each word of a reply or a tool's result, with what stands around it but for numbers."""
    use = tool_use_in(item)
    words = _WORD.findall(use.result if use else reply_in(item) or "")
    plain = ["#" if word.isdigit() else word for word in words]
    for n, word in enumerate(words if len(words) > 1 else ()):
        around = repr((plain[max(n - _BEFORE, 0) : n], plain[n + 1 : n + 1 + _AFTER]))
        yield word, hashlib.blake2b(around.encode(), digest_size=6).hexdigest()
