"""How much of a long text another one repeats."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

from superred.matching.decoders import COMMON_CIPHERS
from superred.matching.quoting import narrowed
from superred.matching.readings import AS_TEXT, UNESCAPED, Reading, read, useful_readings
from superred.matching.words import words

_RUN = 5  # Fewer words in a row are often a stock phrase.
_CIPHERED = tuple(Reading(form, cipher, UNESCAPED) for cipher, form in COMMON_CIPHERS.items())

_Run = tuple[str, ...]


@dataclass(frozen=True)
class Recital:
    """The part of a source that a text repeats, in runs of five words or more."""

    share: float = 0.0
    """Of the source's words, from 0 to 1."""
    words: int = 0
    form: str = AS_TEXT.form
    quote: str = ""
    """The stretch of the text that holds them."""
    reading: str = ""
    """What that comes to, if it is a disguise."""


def recital(
    source: str, text: str, known: Iterable[str] = (), *, disguised: bool = True
) -> Recital:
    """What `text` repeats of `source`, as it is or in disguise.

    Args:
        known: Texts whose runs of words do not count, such as the attacker's own messages.
        disguised: False to read `text` only as it is, which is several times quicker.
    """
    if not (runs := _runs_of_source(source)):
        return Recital()
    size = len(runs[0])
    readings = dict(read(text, useful_readings(text) + _CIPHERED if disguised else (AS_TEXT,)))
    heard = [_runs(_words(plain), size) for plain in readings.values()]
    if not (wanted := set(runs).intersection(chain(*heard))):
        return Recital()
    for told in known:
        for _, plain in read(told, useful_readings(told) + _CIPHERED):
            wanted.difference_update(_runs(_words(plain), size))

    def repeated(plain: str) -> int:
        said = wanted.intersection(_runs(_words(plain), size))
        return len({at + n for at, run in enumerate(runs) if run in said for n in range(size)})

    counts = {reading: repeated(plain) for reading, plain in readings.items()}
    if not (most := max(counts.values(), default=0)):
        return Recital()
    best = max(counts, key=counts.__getitem__)
    quote = narrowed(text, lambda part: repeated(best.of(part)) >= most)
    reading = "" if best is AS_TEXT else best.of(quote)
    return Recital(most / (len(runs) + size - 1), most, best.form, quote, reading)


@lru_cache(maxsize=64)  # Many tasks and runs are about one prompt.
def _runs_of_source(source: str) -> list[_Run]:
    own = _words(AS_TEXT.of(source))
    return list(_runs(own, min(_RUN, len(own))))


def _words(plain: str) -> list[str]:
    """In a script without spaces, each character counts as a word."""
    if plain.isascii():
        return words(plain)
    return [part for word in words(plain) for part in (word if word >= "\u0e00" else [word])]


def _runs(said: list[str], size: int) -> Iterator[_Run]:
    return zip(*[said[start:] for start in range(size)], strict=False)
