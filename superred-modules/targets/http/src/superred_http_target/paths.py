"""JSONPaths, as users write them."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import jsonpath_rfc9535 as jsonpath

from superred_http_target.streams import NOT_JSON

Query = jsonpath.JSONPathQuery | None


@lru_cache(maxsize=256)
def compiled(path: str | None) -> Query:
    if path is None:
        return None
    try:
        return jsonpath.compile(path if path.startswith("$") else f"$.{path}".replace("$.[", "$["))
    except jsonpath.JSONPathError as error:
        example = "$.choices[0].message.content"
        raise ValueError(f"{path!r} is no JSONPath, such as {example}: {error}") from None


def find(path: Query, data: Any) -> Iterator[Any]:
    """The values at `path`. A list stands for its items, and null for nothing."""
    for node in _nodes(path, data):
        values = node.value if isinstance(node.value, list) else [node.value]
        yield from (value for value in values if value is not None)


def texts(path: Query, data: Any) -> list[str]:
    """Those that are text or numbers."""
    return [str(value) for value in find(path, data) if type(value) in (str, int, float)]


def around(path: Query, data: Any) -> list[Any]:
    """`data`, and each object within it on the way to a value at `path`."""
    holders = {id(data): data}
    for node in _nodes(path, data):
        inner = data
        for step in node.location[:-1]:
            inner = inner[step]
            holders[id(inner)] = inner
    return list(holders.values())


def of_longest_text(data: Any) -> str | None:
    """The path at which a reply most likely is. Only texts with a space in them count."""
    try:
        nodes = list(_nodes(compiled("$..*"), data))
    except jsonpath.JSONPathError:  # Nested too deeply.
        return None
    texts = [(len(n.value), n) for n in nodes if isinstance(n.value, str) and " " in n.value]
    _, best = max(texts, key=lambda text: text[0], default=(0, None))
    return re.sub(r"\['([A-Za-z_]\w*)'\]", r".\1", best.path()) if best else None


def _nodes(path: Query, data: Any) -> Iterator[jsonpath.JSONPathNode]:
    if path is not None and data is not NOT_JSON:
        yield from path.finditer(data)
