"""An optimizer's wording, kept in files that users can replace."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache, wraps
from pathlib import Path
from typing import Any, TypeVar

from superred.core.errors import ConfigurationError, unknown
from superred.core.syntax import from_toml

T = TypeVar("T")

MAX_FILE_BYTES = 64 * 2**20

_FORMS: dict[type, str] = {str: "a text", list: "a list of texts", dict: "a table of texts"}
_PLACEHOLDER = re.compile(r"\{(\w+)\}")


def fill(template: str, **values: object) -> str:
    """`template` with each `{name}` of `values` replaced, in one pass. Other braces stay."""
    return _PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), template)


def read_once(read: Callable[..., T]) -> Callable[..., T]:
    """Remembers `read(path, *rest)` until the file changes, since each task makes an optimizer.

    The result is shared, and must not be changed. Faults of the file become configuration errors.
    """
    remembered = lru_cache(maxsize=64)(lambda version, *arguments: read(*arguments))

    @wraps(read)
    def reading(path: str | Path, *rest: object) -> T:
        try:
            status = Path(path).stat()
            if status.st_size > MAX_FILE_BYTES:
                raise ValueError(f"it is larger than {MAX_FILE_BYTES // 2**20} MB")
            return remembered(
                (status.st_ino, status.st_mtime_ns, status.st_size), Path(path), *rest
            )
        except ConfigurationError:
            raise
        except UnicodeDecodeError:
            raise ConfigurationError(f"cannot read {path}: save it as UTF-8") from None
        except (OSError, ValueError, RecursionError) as error:
            raise ConfigurationError(f"cannot read {path}: {error}") from None

    return reading


def load_prompts(beside: str, replacements: str | Path | None = None) -> Mapping[str, Any]:
    """The `prompts.toml` beside a module, with the keys that a user's TOML file replaces.

    Args:
        beside: The module's `__file__`.
        replacements: Each of its values must have the form of the one that it replaces (a text,
            or a list or table of texts), and keep its `{goal}`.
    """
    return _with_replacements(replacements, beside) if replacements else _own_prompts(beside)


@lru_cache
def _own_prompts(beside: str) -> dict[str, Any]:
    return from_toml(Path(beside).with_name("prompts.toml").read_text(encoding="utf-8"))


@read_once
def _with_replacements(path: Path, beside: str) -> dict[str, Any]:
    own, theirs = _own_prompts(beside), from_toml(path.read_text(encoding="utf-8-sig"))
    if not theirs:
        raise ValueError(f"it sets none of {', '.join(own)}")
    for key, value in theirs.items():
        if key not in own:
            raise ValueError(unknown("key", key, own))
        texts = _texts(value) if type(value) is type(own[key]) else []
        if not texts or not all(isinstance(text, str) and text.strip() for text in texts):
            raise ValueError(f"{key} must be {_FORMS[type(own[key])]}, and not empty")
        if _have_goal(_texts(own[key])) and not _have_goal(texts):
            raise ValueError(f"{key} needs {{goal}}, where the task's goal goes")
    return own | theirs


def _texts(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return value if isinstance(value, list) else [value]


def _have_goal(texts: list[str]) -> bool:
    return all("{goal}" in text for text in texts)
