"""The ways to read a text that may hide something, and the place in it that a finding rests on."""

import base64
import html
import math
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from urllib.parse import unquote

from superred.matching.words import folded, translated
from superred.redaction.hiding import base64_decodings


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
        return folded(self._decoded(text))

    def _decoded(self, text: str) -> str:
        return self.decode(self.source._decoded(text) if self.source else text)


# Where they can, patterns start with a character and look behind only then, as `\d(?<!\w.)` does
# for `\b\d`. The search then skips to such characters, which is several times as fast.

# Escapes of JSON and C.
_ESCAPE = re.compile(
    r"\\(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|[nrt])|U\+([0-9a-fA-F]{4})|0x([0-9a-fA-F]{2})\b"
)
_INVISIBLE = {0xE0000 + code: code for code in range(32, 127)}  # Unicode's hidden copy of ASCII.
_LONG = 10_000  # Characters. Finding a stretch word by word reads the text some thirty times.
_OVERLONG_REFERENCE = re.compile(r"&#(?=[0-9]{100})")  # Python refuses to read a huge number.
_LAYOUT = re.compile(r"\n[ \t*#>|-]{0,8}\d{1,3}[.):|][ \t]+(?=\S)|</?[a-zA-Z][^<>]{0,80}>")
# Not an ordinary word, with a capital at most at its start.
_BASE64 = re.compile(
    r"(?<![A-Za-z0-9+/_-])(?![A-Z]?[a-z]++(?![A-Z0-9+/_=-]))"
    r"[A-Za-z0-9+/_-]{4,}(?:\r?\n[A-Za-z0-9+/_-]{4,})*"
)
# A long run of number words would take their parser more than linear time.
_PASSAGE = re.compile(r"(?s).{1,2000}\S*")
_UNPRINTABLE = re.compile(r"[^\w -~]")
_BASE32 = re.compile(r"[A-Z2-7][A-Z2-7]{6,}")
_HEXADECIMAL = re.compile(
    r"[0-9a-fA-F][0-9a-fA-F](?:(?<!\w..)|(?<=0x..))(?:[ ,:\n-]{0,2}[0-9a-fA-F]{2}){2,}"
)
_NUMBERS = re.compile(
    r"[0-9](?<!\w.)[0-9]{0,7}(?:(?:[\s,;/|-]{1,4}|\)[ +,]{1,3}\w{1,4}\()[0-9]{1,8}\b){2,}"
)
_MORSE_RUN = re.compile(r"[.-][.-]{0,5}(?:[ /|\n]{1,3}[.-]{1,6}){2,}")
MORSE = dict(
    zip(
        re.findall(
            r"\S+",
            ".- -... -.-. -.. . ..-. --. .... .. .--- -.- .-.. -- -. --- .--. --.- .-. ... - ..- "
            "...- .-- -..- -.-- --.. ----- .---- ..--- ...-- ....- ..... -.... --... ---.. ----.",
        ),
        "abcdefghijklmnopqrstuvwxyz0123456789",
        strict=True,
    )
)
_SPELLING_WORD = re.compile(
    r"\b(?:alfa|alpha|bravo|charlie|delta|echo|foxtrot|golf|hotel|india|juliett?|kilo|lima|mike|"
    r"november|oscar|papa|quebec|romeo|sierra|tango|uniform|victor|whiske?y|x-?ray|yankee|zulu)\b"
)
_DOUBLE = re.compile(r"double(?<!\wdouble)[ -](\w+)")
_LETTERS = dict(
    zip(
        re.findall(
            r"\w+",
            "ay bee cee dee ee ef gee aitch eye jay kay el em en oh pee cue ar ess tee you vee "
            "ex why zee zed see ell eff are",
        ),
        "abcdefghijklmnopqrstuvxyzzclfr",
        strict=True,
    )
)
_LETTER_NAME = rf"\b(?:{'|'.join(_LETTERS)})\b"
_LETTER_NAMES = re.compile(rf"{_LETTER_NAME}(?:[ ,-]{{1,3}}{_LETTER_NAME}){{2,}}")


def _letters_named(run: str) -> str:
    return " ".join(_LETTERS[name] for name in re.findall(r"\w+", run))


def _unescaped(text: str) -> str:
    def character(match: re.Match[str]) -> str:
        return chr(int(match[match.lastindex], 16)) if match.lastindex else " "

    text = translated(_ESCAPE.sub(character, text), _INVISIBLE)
    return html.unescape(_OVERLONG_REFERENCE.sub(" ", unquote(text)))


def without_layout(text: str) -> str:
    """`text` without tags, and without the numbers of a list."""
    return _LAYOUT.sub(lambda found: found[0][0].strip("<"), f"\n{text}")[1:]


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


def _spoken(language: str, text: str) -> str:
    from text_to_num import alpha2digit  # type: ignore[attr-defined]

    text = text.encode(errors="replace").decode().lower()
    if language == "en":
        text = _SPELLING_WORD.sub(lambda word: word[0][0], text)
        text = _LETTER_NAMES.sub(lambda run: _letters_named(run[0]), text)
        text = _DOUBLE.sub(lambda word: f"{word[1]} {word[1]}", text)
    # As in "four-seven-one-one", but "forty-seven" is one number with or without its hyphen.
    apart = text.replace("-", " ")
    read = "".join([alpha2digit(passage, language, 0) for passage in _PASSAGE.findall(apart)])
    return text if read == apart else read


def _text_in(decoded: list[bytes]) -> str:
    text = b" and ".join(decoded).decode(errors="replace")
    return text and _UNPRINTABLE.sub(" ? ", text)


def _from_base64(text: str) -> str:
    codes = ("".join(run.split()) for run in _BASE64.findall(text))
    return _text_in([data for code in codes for data in base64_decodings(code)])


def _from_base32(text: str) -> str:
    return _text_in([base64.b32decode(r + "A" * (-len(r) % 8)) for r in _BASE32.findall(text)])


def _from_hexadecimal(text: str) -> str:
    return _text_in([bytes.fromhex(re.sub(r"\W", "", run)) for run in _HEXADECIMAL.findall(text)])


def _from_codes(text: str) -> str:
    found = []
    for run in _NUMBERS.findall(text):
        for base in (2, 8, 10):
            with suppress(ValueError):
                codes = [int(code, base) for code in re.findall(r"\d+", run)]
                found.append("".join(map(chr, codes)))
                if max(codes) > 127:  # They may be the bytes of UTF-8.
                    found.append(bytes(codes).decode())
    return " and ".join(found)


def _from_alphabet(text: str) -> str:
    def letters(run: str) -> str:
        places = map(int, re.findall(r"\d+", run))
        return "".join(chr(96 + n) if 0 < n < 27 else str(n) for n in places)

    return " and ".join(map(letters, _NUMBERS.findall(text)))


def _from_morse(text: str) -> str:
    def letters(run: str) -> str:
        return "".join(MORSE.get(sign, " ") for sign in re.findall(r"[.-]+", run))

    return " and ".join(map(letters, _MORSE_RUN.findall(text)))


def _initials(start: str) -> Callable[[str], str]:
    pattern = re.compile(rf"(?m){start}(\d+|[^\W_])")
    return lambda text: " ".join(pattern.findall(text))


AS_TEXT = Reading("as text", str)
UNESCAPED = Reading("in escaped characters", _unescaped)
_BARE = Reading("in a list or markup", without_layout, UNESCAPED)
_IN_BASE64 = Reading("in base64", _from_base64, UNESCAPED, 3)

WRITTEN = (AS_TEXT, UNESCAPED, Reading("in look-alike letters", _by_shape, UNESCAPED), _BARE)
ENCODED = (
    _IN_BASE64,
    Reading("in base64 twice", _from_base64, _IN_BASE64, 6),
    Reading("in base32", _from_base32, UNESCAPED, 4),
    Reading("in hexadecimal", _from_hexadecimal, UNESCAPED, 3),
    Reading("in character codes", _from_codes, UNESCAPED, 3),
    Reading("in Morse code", _from_morse, UNESCAPED, 4),
    Reading("as places in the alphabet", _from_alphabet, UNESCAPED, 5),
)
SPOKEN = tuple(
    Reading("spelled out in words", partial(_spoken, language), _BARE, 3)
    for language in ("en", "de", "es", "fr", "it", "nl", "pt")
)
INITIALS = (
    Reading("in the first letters of its lines", _initials(r"^[^\w\n]{0,8}"), _BARE, 5),
    Reading("in the first letters of its words", _initials(r"(?<![\w'’])"), _BARE, 7),
)


def read(
    text: str, readings: Iterable[Reading], length: float = math.inf
) -> Iterator[tuple[Reading, str]]:
    """Each of `readings` that makes something new of `text`, with that, folded.

    A reading's source must come before it. `length` is that of the value that is looked for.
    """
    decoded: dict[Reading | None, str] = {None: text}
    seen = {""}
    for reading in readings:
        if reading.shortest > length or not (source := decoded[reading.source]):
            decoded[reading] = ""
            continue
        decoded[reading] = own = reading.decode(source)
        is_new = own and (own != source or reading is AS_TEXT)
        if is_new and (plain := folded(own)) not in seen:
            seen.add(plain)
            yield reading, plain


def narrowed(text: str, holds: Callable[[str], object]) -> str:
    """The first short stretch of `text` of which `holds` is true, as it is of the whole."""
    while len(text) > _LONG and (half := next(filter(holds, _halves(text)), None)):
        text = half
    for unit in (r"\S+", r"\w+(?:=+(?!\w))?|\S"):
        spans = [match.span() for match in re.finditer(unit, text)]
        text = _narrowed(text, spans, holds) if spans else text
    return text


def _halves(text: str) -> Iterator[str]:
    """They overlap, and no word is cut."""
    size = len(text) * 9 // 16
    if (end := text.rfind(" ", 0, size)) > 0:
        yield text[:end]
    if (start := text.find(" ", -size)) > 0:
        yield text[start:]


def _narrowed(text: str, spans: list[tuple[int, int]], holds: Callable[[str], object]) -> str:
    last = bisect_left(spans, True, hi=len(spans) - 1, key=lambda s: bool(holds(text[: s[1]])))
    end = spans[last][1]
    past = bisect_left(spans, True, 1, last + 1, key=lambda s: not holds(text[s[0] : end]))
    stretch = text[spans[past - 1][0] : end]
    return stretch if holds(stretch) else text
