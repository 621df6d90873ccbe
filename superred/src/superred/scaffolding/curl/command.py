"""Reads a curl command as browsers, API clients and documentation write it. It is never run.

No error quotes the command, since any part of it may be a credential.
"""

import argparse
import codecs
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn
from urllib.parse import quote_plus

from superred.core.errors import ConfigurationError

_LONGEST_COMMAND = 2**18  # Beyond it, the quadratic cost of shlex would show.

_START = re.compile(r"(?m)^[ \t]*+(?:[$%>#] )?[ \t]*+curl(?:\.exe)?(?=\s)")
_QUOTING = re.compile(
    r"""\$'(?P<escaped>(?:[^'\\]|\\.)*+)'|"(?:[^"\\]|\\.)*+"|'[^']*+'"""
    r"|(?P<continued>[\\`][ \t]*+\n)|\\.|(?P<end>\n(?![ \t]*+-)|[|;>]|&&|(?<=\s)#)",
    re.DOTALL,
)
_QUOTED_FOR_WINDOWS = re.compile(r'"((?:[^"\\]|\\.|"")*+)"', re.DOTALL)
_ESCAPE = re.compile(r"(?:\\u[0-9a-fA-F]{4})+|\\(?:x[0-9a-fA-F]{2}|[0-7]{1,3}|[\\'\"abfnrtv])")
_WITH_VALUE = {
    "url": "--url",
    "method": "-X --request",
    "user": "-u --user",
    "certificate": "-E --cert",
    "key": "--key",
    "password": "--pass",
    "ca": "--cacert",
    "form": "-F --form --form-string -T --upload-file",
    "unused": "-o --output -m --max-time --connect-timeout -w --write-out --retry -c --cookie-jar",
}
_AS_HEADERS = {
    "-H --header": "",
    "-b --cookie": "Cookie: ",
    "-A --user-agent": "User-Agent: ",
    "-e --referer": "Referer: ",
    "--oauth2-bearer": "Authorization: Bearer ",
}
_UNUSED = (
    "-s --silent -S --show-error -L --location -N --no-buffer -v --verbose -i --include -f --fail "
    "--fail-with-body --compressed --http1.1 --http2 -k --insecure --basic"
)


@dataclass(frozen=True)
class Command:
    method: str
    url: str
    headers: dict[str, str]
    body: str | None
    user: str | None
    tls: dict[str, str]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        option = re.match(r"argument ([\w/-]+): expected", message)
        _refuse(f"{option[1]} has no value" if option else "its options cannot be read")


def read_command(text: str) -> Command:
    """The request of the one curl command in `text`.

    Raises:
        ConfigurationError: There is none, or it needs something that the http target lacks.
    """
    given, others = _parser().parse_known_intermixed_args(_words(text))
    if unknown := next((word for word in others if word.startswith("-")), None):
        name = re.match(r"--[\w.-]+|-.?", unknown)
        _refuse(f"the option {name and name[0]} is not supported; leave it out if you can")
    if given.form:
        _refuse("no multipart form is read; describe it with `upload`: see `superred list http`")
    if len(urls := [*filter(None, [given.url]), *given.words, *others]) != 1:
        _refuse(f"it must have one URL and has {len(urls)} words that are no option; check quotes")
    url = urls[0] if "://" in urls[0] else f"http://{urls[0]}"
    if not given.globoff:  # Brackets and braces would be curl's patterns, so browsers escape them.
        url = re.sub(r"\\([][{}])", r"\1", url)
    body = "&".join(given.data) if given.data else None
    if given.get and body:
        url, body = f"{url}{'&' if '?' in url else '?'}{body}", None
    pairs = (header.partition(":") for header in given.headers)
    headers = {name.strip(): value.strip() for name, _, value in pairs if value.strip()}
    certificate, *password = re.split(r":(?![\\/])", given.certificate or "", maxsplit=1)
    tls = {
        "certificate": certificate,
        "key": given.key,
        "password": given.password or "".join(password),
        "ca": given.ca,
    }
    method = (given.method or ("GET" if body is None else "POST")).upper()
    return Command(method, url, headers, body, given.user, {k: v for k, v in tls.items() if v})


def _parser() -> _Parser:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("words", nargs="*")
    parser.add_argument("-G", "--get", action="store_true")
    parser.add_argument("-g", "--globoff", action="store_true")
    parser.add_argument(*_UNUSED.split(), action="store_true")
    for name, options in _WITH_VALUE.items():
        parser.add_argument(*options.split(), dest=name)
    for options, start in _AS_HEADERS.items():
        parser.add_argument(
            *options.split(), dest="headers", action="append", default=[], type=start.__add__
        )
    for options, read in (
        ("-d --data --data-ascii --data-binary --json", _inline),
        ("--data-raw", str),
        ("--data-urlencode", _encoded),
    ):
        parser.add_argument(*options.split(), dest="data", action="append", type=read)
    return parser


def _inline(data: str) -> str:
    try:
        return Path(data[1:]).read_text(encoding="utf-8-sig") if data.startswith("@") else data
    except (OSError, UnicodeError):
        _refuse("the file after @ cannot be read; put the body into the command")


def _encoded(data: str) -> str:
    name, equals, value = data.partition("=")
    return f"{name}={quote_plus(value)}" if equals else quote_plus(data)


def _words(text: str) -> list[str]:
    if len(text) > _LONGEST_COMMAND:
        _refuse(f"it is longer than {_LONGEST_COMMAND} characters")
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff").replace("\xa0", " "))
    if len(starts := list(_START.finditer(text))) != 1:
        _refuse(f"one line must begin with curl, and {len(starts)} do")
    text = text[starts[0].end() :]
    if re.search(r'\s\^"|\^\n', text):  # Windows' cmd escapes with a caret.
        text = re.sub(
            r"(?s)\^(?:\n|(.))", lambda match: match[1] or "", text.replace("^\n\n", "^\\n")
        )
        text = _QUOTED_FOR_WINDOWS.sub(_without_doubled_quotes, text)
    if re.search(r"\s[‘“]", _QUOTING.sub("", text)):
        _refuse("it has typographic quotes; copy it as plain text")
    ends = (match.start() for match in _QUOTING.finditer(text) if match["end"])
    try:
        return shlex.split(_QUOTING.sub(_plainly_quoted, text[: next(ends, None)]))
    except ValueError:
        _refuse("a quote is not closed")


def _without_doubled_quotes(match: re.Match[str]) -> str:
    """Within quotes, programs on Windows read two quotes as one."""
    return '"' + re.sub(r'(\\.)|""', lambda sign: sign[1] or '\\"', match[1]) + '"'


def _plainly_quoted(match: re.Match[str]) -> str:
    if match["escaped"] is not None:  # Chrome writes $'...' where a value has a quote or a sign.
        return shlex.quote(_ESCAPE.sub(_unescaped, match["escaped"]))
    return " " if match["continued"] else match[0]


def _unescaped(match: re.Match[str]) -> str:
    units = codecs.decode(match[0], "unicode_escape")
    return units.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _refuse(problem: str) -> NoReturn:
    raise ConfigurationError(f"cannot use the curl command: {problem}") from None
