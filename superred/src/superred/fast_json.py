"""JSON by msgspec, which is several times as fast, or by the standard library where it refuses.

It refuses a lone surrogate, which a model's text may hold, and a subclass of `str`.
"""

import json
from datetime import datetime
from typing import Any

import msgspec


def encoded(data: Any, *, ascii_only: bool = False) -> bytes:
    """`data` on one line, in UTF-8."""
    try:
        content = msgspec.json.encode(data)
        if not ascii_only or content.isascii():
            return content
    except (UnicodeError, TypeError):
        pass
    return exact_encoder().encode(data).encode()


def exact_encoder(indent: int | None = None) -> json.JSONEncoder:
    """It writes ASCII, and is exact for any text."""
    separators = None if indent else (",", ":")
    return json.JSONEncoder(
        indent=indent, separators=separators, allow_nan=False, default=datetime.isoformat
    )


def decoded(content: bytes | str) -> Any:
    try:
        return msgspec.json.decode(content)
    except msgspec.DecodeError:
        return json.loads(content)
