"""Keeps credentials out of messages and files, by their value.

A value is known in one of three ways:

    keep_secret     it is a credential; redacted everywhere
    suspect         it may be one, by its name or its shape; the same, unless a task speaks of it
    keep_private    it is a free-form setting; redacted from errors, which tend to echo those
"""

import os
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from importlib.util import find_spec
from itertools import islice
from typing import Any
from urllib.parse import unquote, urlsplit

from superred import fast_json
from superred.redaction.hiding import (
    PIECE,
    REDACTED,
    Secret,
    has_digit,
    hidden,
    looks_like_a_key,
    may_hold,
)

__all__ = [
    "REDACTED",
    "keep_named_secrets",
    "keep_secret",
    "keep_url_secrets",
    "looks_like_a_key",
    "names_a_secret",
    "redact",
    "redact_error",
    "redacted_json",
]

_CREDENTIAL = (
    r"(api_?key|key|token|secret|pass(word|wd|phrase|code)?|pwd|pin|pat|credentials?"
    r"|auth|authorization|cookie|sig|signature)"
)
_SECRET_NAME = re.compile(rf"(?i)(^|[_-]){_CREDENTIAL}$|password$")
_SPEAKS_OF_A_SECRET = re.compile(rf"(?i)(^|[_-]){_CREDENTIAL}[_\d-]")
_SURE_NAME = re.compile(
    r"(?i)(^|[_-])((api|access|account|private|secret|subscription)[_-]?key|token|secret"
    r"|pass(wd|phrase|code)?|pwd|pin)$|password$"
)
_ADDRESS = re.compile(r"(?i)[a-z][a-z0-9+:]{0,30}://\S+")
# As in connection strings and JSON.
_FIELD = re.compile(r"""(?<![\w-])([\w-]++)(?:=|": ?")([^;"&]++)""")
# What stands where no credential is needed, and the defaults that everybody knows.
_PLACEHOLDER = re.compile(
    r"(?i)none|null|empty|dummy|fake|mock|test(ing)?|unused|unset|ignored|any(thing)?|local|default"
    r"|ollama|vllm|llama|openai|lmstudio|true|false|auto|x+|api|user|admin|root|guest|postgres"
    r"|pass(word)?|secret|token|superred|changeme|example|required|optional"
)
_KEY_ATTRIBUTES = (
    *("_apikey", "_api_key", "_authorization"),
    *("_api_token", "_access_token", "_auth_token", "_bearer_token"),
)
_SCHEME = re.compile(r"(?i)^(bearer|basic|token) +")
_SHORTEST_PIN, _SHORTEST, _SHORTEST_WORD = 4, 6, 10

# In stored data, the fields that hold what a system or an attacker said, whatever its shape...
_CONTENT = frozenset({"content", "request", "answer", "default", "value", "data"})
# ... and those whose values other fields refer to, or a reader chooses by.
_STRUCTURE = frozenset(
    {
        *("type", "role", "verdict", "stop_reason", "component", "conclusion", "status"),
        *("origin", "proof", "key", "frame_key", "confirms"),
        *("id", "event", "event_id", "time", "started", "writer", "folder"),
        *("name", "domain", "security_domain", "tags", "scope", "read_only", "write", "read"),
        *("controllable", "reached", "injected", "surfaces", "queries"),
        *("fingerprint", "digest", "digests", "salt"),
    }
)


# Process-wide on purpose: a key given to one component must not leak through another. Each table
# is replaced, never changed, since other threads read it.
_secrets: dict[str, Secret] = {}
_private: dict[str, Secret] = {}
_certain: set[str] = set()
_spared: set[str] = set()


def names_a_secret(name: str) -> bool:
    """Whether a setting, header or variable of this name usually holds a credential."""
    return _SECRET_NAME.search(_with_breaks(name)) is not None


@lru_cache(maxsize=1024)
def surely_names_a_secret(name: str) -> bool:
    """Unlike `key` or `auth`, such a name marks a credential whatever its value looks like."""
    return _SURE_NAME.search(_with_breaks(name)) is not None


def _with_breaks(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)


def keep_secret(value: str | None) -> None:
    """Redact `value` from now on, in any case, escaped or cut off, and a key in base64.

    A short one is hidden only as a whole word. Placeholders such as `EMPTY` or `x` are left alone.
    """
    _keep_basic_password(value or "")
    if value and (value := _bare(value)) not in _certain:
        _certain.add(value)
        _add(value, however_plain=True)


def is_secret(value: str) -> bool:
    """Whether `value` was given as a credential, as with `secret_env`."""
    return bool(_certain) and _bare(value) in _certain


def keep_disguise(text: str) -> bool:
    """Redact `text`, in which a judge has found a secret. False if that is nothing new."""
    global _secrets
    if len(text) < _SHORTEST_PIN or text in _secrets:
        return False
    _certain.add(text)
    _secrets = _secrets | {text: Secret(text)}
    return True


def suspect(value: str, *, however_plain: bool = False) -> None:
    """Like `keep_secret`, for a guess, which `spare` may take back."""
    if (value := _bare(value)) not in _spared:
        _add(value, however_plain)


def spare(texts: Callable[[], str]) -> None:
    """Take back each guess that occurs in `texts()`: what a task speaks of is evidence."""
    global _secrets
    guesses = _secrets.keys() - _certain
    if guesses and (named := set(filter(texts().__contains__, guesses))):
        _spared.update(named)
        _secrets = {value: s for value, s in _secrets.items() if value not in named}


def keep_private(value: str) -> None:
    """Keep a free-form setting out of errors, and out of every output if it is like a token."""
    global _private
    if len(value := _bare(value)) < _SHORTEST or value in _private:
        return
    _private = _private | {value: Secret(value, as_word=True)}
    if len(value) > _SHORTEST and len(value.split()) == 1 and not _is_ordinary(value):
        suspect(value)


@lru_cache(maxsize=256)
def keep_url_secrets(url: str) -> None:
    """Redact the password in `url`, its query's values, and any token in its path."""
    parts = urlsplit(url)
    if parts.username or parts.password:
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        (suspect if password == user else keep_secret)(password)
        suspect("" if password else user)  # It may be a token, or only a name.
        keep_secret(password and f"{user}:{password}")  # A short one is known only by its place.
        keep_secret(b64encode(f"{user}:{password}".encode(errors="replace")).decode())
    for pair in filter(None, (*parts.query.split("&"), parts.fragment)):
        name, _, value = map(unquote, pair.partition("="))
        keep_named_secrets({name: value})
        if "version" not in name.lower():
            keep_private(value or name)
    for segment in filter(looks_like_a_key, map(unquote, parts.path.split("/"))):
        suspect(segment)


def keep_named_secrets(values: Mapping[str, object] = os.environ) -> None:
    """Redact each text in `values` whose name marks it as a credential, and those within others."""
    known = _secrets
    for name, value in values.items():
        if isinstance(value, str) and name != "PWD":
            _keep_named(name, value)
    if values is os.environ and known is not _secrets:
        _only_from_errors(set(filter(_is_everyday, _secrets.keys() - known.keys())))


def _is_everyday(value: str) -> bool:
    if not (_is_word(value) and find_spec("wordfreq")):  # It comes with an extra.
        return False
    from wordfreq import get_frequency_dict

    return value.lower() in get_frequency_dict("en", "small")


def _only_from_errors(words: set[str]) -> None:
    """A test database's password `shop` would garble every text about a shop, and so be guessed."""
    global _secrets, _private
    _private = _private | {word: _secrets[word] for word in words}
    _secrets = {value: secret for value, secret in _secrets.items() if value not in words}
    _certain.difference_update(words)


@lru_cache(maxsize=4096)  # The whole environment comes by for each task.
def _keep_named(name: str, value: str) -> None:
    if names_a_secret(name):
        _keep_basic_password(value)
        if looks_like_a_key(_bare(value)):
            keep_secret(value)
        else:
            suspect(value, however_plain=surely_names_a_secret(name))
    elif _ADDRESS.fullmatch(value):
        with suppress(ValueError):
            keep_url_secrets(value)
    elif fields := _FIELD.findall(value.rstrip("=")):
        for inner, text in fields:
            if surely_names_a_secret(inner):
                suspect(text, however_plain=True)
    elif _SPEAKS_OF_A_SECRET.search(name) and looks_like_a_key(value) and value[0] not in "/~.":
        suspect(value)


def keep_keys_of(*modules: object) -> None:
    """Redact the keys that modules hold for clients of their own, which the gateway never sees.

    An attribute that is only called a secret or a password may be planted, and is evidence.
    """
    for module in modules:
        for name, value in list(getattr(module, "__dict__", {}).items()):
            if isinstance(value, str) and f"_{name.lower()}".endswith(_KEY_ATTRIBUTES):
                keep_secret(value)


def _keep_basic_password(header: str) -> None:
    """A server that quotes such a header may have decoded it."""
    if header[:6].lower() == "basic ":
        with suppress(ValueError):
            suspect(b64decode(_bare(header)).decode().partition(":")[2], however_plain=True)


def _bare(value: str) -> str:
    return _SCHEME.sub("", value.strip())


def _is_word(value: str) -> bool:
    return value.isalpha() and value in (value.lower(), value.upper(), value.title())


def _is_ordinary(value: str) -> bool:
    """Whether transcripts may hold `value` by chance: a word, a name in code, or a short phrase."""
    signs = "_" if len(value) > _SHORTEST_WORD + 1 else "[_./-]"
    return all(map(_is_word, filter(None, re.split(signs, value))))


def _add(value: str, however_plain: bool) -> None:
    global _secrets
    is_plain = len(value) < (_SHORTEST_WORD if _is_word(value) else _SHORTEST)
    is_wanted = however_plain and len(value) >= _SHORTEST_PIN and not _PLACEHOLDER.fullmatch(value)
    if (value not in _secrets or value in _certain) and (is_wanted or not is_plain):
        made = partial(Secret, as_word=is_plain, any_case=value in _certain)
        _secrets = _secrets | {form: made(form) for form in (value, unquote(value))}


def redact(text: str) -> str:
    """`text` without any known secret."""
    return hidden(_secrets.values(), text)


def redact_error(text: str) -> str:
    """An error's `text` without any known secret, and without free-form settings."""
    return hidden(_private.values(), redact(text))


def redacted_json(data: Any, *, indent: int | None = None) -> str:
    """`data` as ASCII JSON, exact for any text, without any known secret.

    Its structure stays as it is, even if a field's name or a verdict equals a secret.
    """
    text = _json(data, indent)
    # Replacing in the encoded text could cut an escape in two or hit a number.
    return _json(_redacted(data, is_content=False), indent) if _has_clue(text) else text


def print_json(data: Any) -> None:
    """Print what `redacted_json` gives with an indent, without holding all that text at once."""
    if _secrets and _has_clue(_json(data, None)):
        data = _redacted(data, is_content=False)
    tokens = fast_json.exact_encoder(2).iterencode(data)
    while text := "".join(islice(tokens, 10_000)):
        print(text, end="")
    print(flush=True)


def _has_clue(text: str) -> bool:
    return may_hold(_secrets.values(), text)


def _json(data: Any, indent: int | None) -> str:
    if indent is None:
        return fast_json.encoded(data, ascii_only=True).decode()
    return fast_json.exact_encoder(indent).encode(data)


def _redacted(data: Any, *, is_content: bool, is_structure: bool = False) -> Any:
    if isinstance(data, str):
        # A whole key is no name of ours, wherever a module has put it.
        return data if is_structure and not _holds_a_key(data) else redact(data)
    if isinstance(data, dict):
        return {
            _redacted(key, is_content=is_content, is_structure=not is_content): _redacted(
                value,
                is_content=is_content or key in _CONTENT,
                is_structure=not is_content and (is_structure or key in _STRUCTURE),
            )
            for key, value in data.items()
        }
    if isinstance(data, list | tuple):
        return [_redacted(item, is_content=is_content, is_structure=is_structure) for item in data]
    return data


def _holds_a_key(text: str) -> bool:
    return len(text) > PIECE and any(
        len(s) > PIECE and has_digit(s) and s in text for s in _secrets
    )
