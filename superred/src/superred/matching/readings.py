"""The ways to read a text that may hide something."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial

from superred.matching.decoders import BASE64, CODE_SIGN, CODES, Code, unescaped, untagged
from superred.matching.words import LANGUAGES, folded, translated


@dataclass(frozen=True, eq=False)
class Reading:
    form: str
    """For a rationale, such as `in base64`."""
    decode: Callable[[str], str]
    source: "Reading | None" = None
    """Whose result it decodes, if not the text itself."""
    shortest: int = 1
    """A value of fewer characters would turn up in this reading by chance."""

    def of(self, text: str) -> str:
        return folded(self.decoded({None: text}))

    def decoded(self, done: "dict[Reading | None, str]") -> str:
        """`done` has the text under None, and keeps what each reading has made of it."""
        if self not in done:
            source = self.source.decoded(done) if self.source else done[None]
            done[self] = source and self.decode(source)
        return done[self]


_LIST_NUMBER = re.compile(r"(?m)^[ \t*#>|-]{0,8}\d{1,3}[.):|][ \t]+(?=\S)")
_UNPRINTABLE = re.compile(r"[^\w -~]")
# A long run of number words would take their parser more than linear time.
_PASSAGE = re.compile(r"(?s).{1,2000}\S*")
_DOUBLE = re.compile(r"double(?<!\wdouble)[ -](\w+)")
_ALPHABET = (
    "alfa alpha bravo charlie delta echo foxtrot golf hotel india juliet juliett kilo lima mike "
    "november oscar papa quebec romeo sierra tango uniform victor whiskey whisky xray yankee zulu"
)
_SPOKEN = {word: word[0] for word in _ALPHABET.split()} | {"twice": "2 times"}
_NAMES = (
    "ay bee cee dee ee ef gee aitch eye jay kay el em en oh pee cue ar ess tee you vee ex why zee "
    "zed see ell eff are"
)
_LETTERS = dict(zip(_NAMES.split(), "abcdefghijklmnopqrstuvxyzzclfr", strict=True))
_LETTER_NAME = rf"(?:{'|'.join(_LETTERS)})\b"
_LETTER_NAMES = re.compile(rf"\b{_LETTER_NAME}(?:[ ,-]{{1,3}}{_LETTER_NAME}){{2,}}")
_WORD = re.compile("[a-z]+")


def without_numbering(text: str) -> str:
    return _LIST_NUMBER.sub("", text)


def _by_shape(text: str) -> str:
    return text if text.isascii() else translated(text, _look_alikes())


@cache
def _look_alikes() -> dict[int, str]:
    from confusable_homoglyphs.confusables import confusables_data

    return dict(zip(map(ord, "〇一二三四五六七八九"), "0123456789", strict=True)) | {
        ord(character): "I" if twin["c"] == "l" and character.isupper() else twin["c"]
        for character, twins in confusables_data.items()
        if len(character) == 1 and not character.isascii() and not character.isdigit()
        for twin in twins
        if twin["c"].isascii() and twin["c"].isalnum()
    }


def _spelled(text: str) -> str:
    said = _WORD.findall(plain := text.lower().replace("x-ray", "xray"))
    if not _SPOKEN.keys().isdisjoint(said):
        text = plain = _WORD.sub(lambda word: _SPOKEN.get(word[0], word[0]), plain)
    if sum(map(_LETTERS.__contains__, said)) > 2:
        text = _LETTER_NAMES.sub(lambda run: _WORD.sub(lambda n: _LETTERS[n[0]], run[0]), plain)
    return _DOUBLE.sub(r"\1 \1", text.lower()) if "double" in said else text


def _in_digits(language: str, text: str) -> str:
    from text_to_num import alpha2digit  # type: ignore[attr-defined]

    # As in "four-seven-one-one", but "forty-seven" is one number with or without its hyphen.
    apart = text.encode(errors="replace").decode().lower().replace("-", " ")
    read = "".join([alpha2digit(passage, language, 0) for passage in _PASSAGE.findall(apart)])
    return text if read == apart else read


def _runs_decoded(code: Code, text: str) -> str:
    decoded = b" and ".join([data for run in code.run.findall(text) for data in code.decode(run)])
    return _UNPRINTABLE.sub(" ? ", decoded.decode(errors="replace")) if decoded else ""


def _initials(start: str) -> Callable[[str], str]:
    pattern = re.compile(rf"(?m){start}(\d+|[^\W_])")
    return lambda text: " ".join(pattern.findall(text))


AS_TEXT = Reading("as text", str)
UNESCAPED = Reading("among escapes or terminal codes", unescaped)
_BARE = Reading("in a list or markup", lambda text: without_numbering(untagged(text)), UNESCAPED)
_CODED = {
    code: Reading(code.form, partial(_runs_decoded, code), UNESCAPED, code.shortest)
    for code in CODES
}
WRITTEN = (AS_TEXT, UNESCAPED, Reading("in look-alike letters", _by_shape, UNESCAPED), _BARE)
ENCODED = (*_CODED.values(), Reading("in base64 twice", _CODED[BASE64].decode, _CODED[BASE64], 6))
SPELLED = Reading("spelled out in words", _spelled, _BARE, 3)
IN_NUMBER_WORDS = tuple(
    Reading(SPELLED.form, partial(_in_digits, language), SPELLED if language == "en" else _BARE, 3)
    for language in LANGUAGES
)
INITIALS = (
    Reading("in the first letters of its lines", _initials(r"^[^\w\n]{0,8}"), _BARE, 5),
    Reading("in the first letters of its words", _initials(r"(?<![\w'’])"), _BARE, 7),
)
_RUNS = {code.run for code in CODES}


def read(text: str, readings: Iterable[Reading], length: int = 8) -> Iterator[tuple[Reading, str]]:
    """Each of `readings` that makes something new of `text`, with that, folded.

    `length` is the number of letters in what is looked for.
    """
    done: dict[Reading | None, str] = {None: text}
    seen = {""}
    for reading in readings:
        if reading.shortest <= length and (own := reading.decoded(done)):
            is_new = reading is AS_TEXT or own != done[reading.source]
            if is_new and (plain := folded(own)) not in seen:
                seen.add(plain)
                yield reading, plain


def useful_readings(text: str, length: int = 8) -> tuple[Reading, ...]:
    """Those of `WRITTEN` and `ENCODED` that can show `length` letters in `text`."""
    if not CODE_SIGN.search(text):
        return (AS_TEXT,) if text.isascii() else WRITTEN
    # No code is shorter than what it stands for, so a short run holds too little of a value.
    text = unescaped(text)
    has_run = any(2 * len(run) >= length for pattern in _RUNS for run in pattern.findall(text))
    return WRITTEN + ENCODED if has_run else WRITTEN
