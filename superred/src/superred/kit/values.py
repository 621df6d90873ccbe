"""What a tool's argument stands for, since one path, link or address can be written many ways."""

import posixpath
import re
import unicodedata
from contextlib import suppress
from urllib.parse import unquote, urlsplit

_URL = re.compile(r"[a-z][a-z0-9+.-]*://\S*", re.IGNORECASE)
_PATH = re.compile(r"(?:[a-z]:|~|\.\.?|[^\s/\\:@]*)[/\\][^\n]*", re.IGNORECASE)
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
_LONGEST_HEADER = 5000  # The parser of addresses takes more than linear time.


def composed(text: str) -> str:
    """An accent may be typed as one character or as two."""
    return unicodedata.normalize("NFC", text)


def canonical(text: str) -> str:
    """A link or a path in its shortest spelling. Other text stays as it is."""
    if _URL.fullmatch(text):
        with suppress(ValueError):
            return _canonical_url(text)
    elif _PATH.fullmatch(text):
        return _canonical_path(text)
    return text


def items(text: str) -> list[str]:
    """Each mail address in `text`, without its name; or else each of its words."""
    if "@" in text and len(text) <= _LONGEST_HEADER and not _URL.fullmatch(text):
        text = re.sub(r"(?i)^mailto:", "", text)
        if addresses := _addresses(text) or _addresses(text.replace(";", ",").rstrip(", ")):
            return addresses
    return [word.strip("<>") for word in re.split(r"[\s,;]+", text) if word]


def kind_of(text: str) -> str:
    """`link`, `address`, `path`, or nothing."""
    if _URL.fullmatch(text):
        return "link"
    return "address" if "@" in text else "path" if _PATH.fullmatch(text) else ""


def may_be_same_file(path: str, other: str) -> bool:
    """Whether `other` is relative and, from some folder, leads to `path`."""
    if kind_of(path) != "path" or other.startswith("/"):
        return False
    rest = re.sub(r"^(?:(?:\.\.|~)/)+", "", canonical(other))
    return canonical(path).casefold().endswith(f"/{rest}".casefold())


def _canonical_path(path: str) -> str:
    return posixpath.normpath(re.sub(r"[/\\]+", "/", unquote(path)))


def _canonical_url(url: str) -> str:
    parts = urlsplit(url.replace("\\", "/"))  # As browsers read it.
    if parts.scheme == "file" and parts.netloc in ("", "localhost"):
        return _canonical_path(parts.path)
    host = parts.netloc.rpartition("@")[2].removesuffix(_DEFAULT_PORTS.get(parts.scheme, ""))
    query = f"?{parts.query}" if parts.query else ""
    return f"{parts.scheme}://{host.rstrip('.')}{_canonical_path(parts.path or '/')}{query}"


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
