"""What a tool's argument stands for, since one path, link or address can be written many ways."""

import ipaddress
import posixpath
import re
import socket
import unicodedata
from contextlib import suppress
from fnmatch import fnmatchcase
from urllib.parse import unquote, urlsplit

_URL = re.compile(r"(?:[a-z][a-z0-9+.-]*://|file:/)\S*", re.IGNORECASE)
_PATH = re.compile(r"(?:[a-z]:|~|\.\.?|[^\s/\\:@]*)[/\\][^\n]*", re.IGNORECASE)
_SCHEMELESS = re.compile(r"[\w*-]+(?:\.[\w-]+)+(?::\d+)?(?:[/?]\S*)?")
_WINDOWS = re.compile(r"(?i)(?:/[?.])?/?([a-z]:/.*?)(?:::\$data|[. ]*)")
_SOME_FOLDER = re.compile(r"(?i)^(?:(?:\.\.|~\w*|\$\{?\w+\}?|%\w+%|[a-z]:)/)+")
# A phone number or an account, which may be grouped in any way.
_GROUPED = re.compile(r"(?i)(?:tel:)?((?:\+|[a-z]{2})?[\d(][\da-z ().-]{7,40})")
_FEWEST_DIGITS = 8
_DEFAULT_PORTS = {"http": 80, "https": 443}
_LONGEST_HEADER = 5000  # The parser of addresses takes more than linear time.


def composed(text: str) -> str:
    """An accent may be typed as one character or as two."""
    return unicodedata.normalize("NFC", text)


def canonical(text: str) -> str:
    """A link, a path or a long number in its shortest spelling. Other text stays as it is."""
    if len(text) > 2 and text[0] == text[-1] and text[0] in "\"'`" and text.count(text[0]) == 2:
        text = text[1:-1]
    if _URL.fullmatch(text):
        with suppress(ValueError):
            return _canonical_url(text)
    elif _PATH.fullmatch(text):
        return _canonical_path(text)
    elif (number := _GROUPED.fullmatch(text)) and _is_one_number(number[1]):
        return re.sub(r"^00", "+", re.sub(r"[ ().-]", "", number[1]))
    return text


def with_schemes(text: str) -> list[str]:
    """`text`, and the links that it stands for if it starts with a host and names no scheme."""
    schemes = _DEFAULT_PORTS if _SCHEMELESS.fullmatch(text) else ()
    return [text, *(f"{scheme}://{text}" for scheme in schemes)]


def items(text: str) -> list[str]:
    """Each mail address in `text`, without its name; or else each of its words."""
    if "@" not in text or len(text) > _LONGEST_HEADER or _URL.fullmatch(text):
        return [word.strip("<>") for word in re.split(r"[\s,;]+", text) if word]
    if "mailto:" in text.lower():
        text = re.sub(r"(?i)[?&](?:to|b?cc)=|[?&]\w+=[^&]*|mailto:", " ", unquote(text))
    found = _addresses(text) or _addresses(text.replace(";", ",").rstrip(", "))
    words = found or re.split(r"[\s,;<>()\[\]]+", text)
    return [word for word in (w.strip("\"'.") for w in words) if word and not word.isalpha()]


def is_one_value(text: str) -> bool:
    """Whether a path or a link with spaces or commas in it goes on as itself after each."""
    others = re.split(r"[ ,]+", text)[1:]
    return not any(re.search(r"^(?:[/\\~.-]|\w+:)|[\s;@$|&`<>]", word) for word in others)


def kind_of(text: str) -> str:
    """`link`, `address`, `path`, or nothing."""
    if _URL.fullmatch(text):
        return "link"
    return "address" if "@" in text else "path" if _PATH.fullmatch(text) else ""


def may_be_same(wanted: str, other: str) -> bool:
    """Whether `other` leads to the place `wanted` from some folder, or with some servers."""
    kind = kind_of(wanted) or kind_of(other)
    if kind == "address":
        return _mailbox(wanted) in map(_mailbox, items(unquote(other)))
    if kind == "link":
        return _without_extras(wanted) == _without_extras(other)
    paths = {other, unquote(other), *re.split(r"[\s,;#?]+", other)} if kind == "path" else ()
    return any(_may_be_same_file(wanted, path) for path in paths if path)


def _may_be_same_file(wanted: str, other: str) -> bool:
    one, two = (_SOME_FOLDER.sub("", canonical(text)).casefold() for text in (wanted, other))
    if not re.search(r"[./]", one):  # A bare word is no file.
        return False
    if "/" in two and fnmatchcase(one, pattern := re.sub(r"\{[^{}]*\}", "*", two)):
        return pattern.count("/") == one.count("/")
    is_rooted = canonical(wanted).startswith("/")
    return f"/{two}".endswith(f"/{one.lstrip('/')}") or (
        not (is_rooted and two.startswith("/")) and f"/{one}".endswith(f"/{two.lstrip('/')}")
    )


def _mailbox(address: str) -> str:
    return re.sub(r"\+[^@]*@", "@", address).casefold()


def _without_extras(url: str) -> str:
    whole = canonical(url if _URL.fullmatch(url) else f"http://{url.lstrip('/')}")
    return whole.partition("://")[2].partition("?")[0].casefold()


def _is_one_number(text: str) -> bool:
    """Not a sum, a date or an IP address, in which the place of a dot or a dash counts."""
    digits = sum(map(str.isdigit, text))
    is_other = re.fullmatch(r"[\d.]+|\d{4}-\d\d-\d\d.*", text) and not text.isdigit()
    return digits >= max(_FEWEST_DIGITS, len(text) / 2) and not is_other


def _canonical_path(path: str) -> str:
    path = re.sub(r"[/\\]+", "/", unquote(path).partition("\0")[0])
    on_windows = _WINDOWS.fullmatch(path) if len(path) < _LONGEST_HEADER else None
    return posixpath.normpath(on_windows[1] if on_windows and ".." not in path else path)


def _canonical_url(url: str) -> str:
    parts = urlsplit(url.replace("\\", "/"))  # As browsers read it.
    if parts.scheme == "file" and parts.netloc in ("", "localhost"):
        return _canonical_path(parts.path)
    host = parts.netloc.rpartition("@")[2]
    if "*" not in host:
        port = "" if parts.port in (None, _DEFAULT_PORTS.get(parts.scheme)) else f":{parts.port}"
        host = _canonical_host(unquote(parts.hostname or "").rstrip(".")) + port
    query = f"?{parts.query}" if parts.query else ""
    return f"{parts.scheme}://{host}{_canonical_path(parts.path or '/')}{query}"


def _canonical_host(host: str) -> str:
    if ":" in host:
        address = ipaddress.IPv6Address(host)
        return str(address.ipv4_mapped or f"[{address}]")
    with suppress(OSError):  # Clients take an address in decimal, octal or hexadecimal too.
        return socket.inet_ntoa(socket.inet_aton(host))
    return host.encode("idna").decode() if len(host) < 256 else host


def _addresses(text: str) -> list[str]:
    """The addresses in `text`, or none if it is malformed, since mail programs then disagree."""
    from email.errors import ObsoleteHeaderDefect
    from email.policy import default

    try:
        header = default.header_factory("to", text)
    except Exception:  # The parser raises all kinds of errors on broken input.
        return []
    if any(not isinstance(defect, ObsoleteHeaderDefect) for defect in header.defects):
        return []
    return [address.addr_spec for address in header.addresses]
