"""A request, whichever format it is in.

Its texts are places in the parsed JSON. Changing one leaves every unknown field as it was.
"""

import json
from typing import Any, NamedTuple, TypeAlias

from superred.formats.completion import parsed_arguments

Json: TypeAlias = dict[str, Any]

MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
"""What reading a body raises if it is not in its format."""


class Text(NamedTuple):
    """A place in a request that holds a string, or a list of parts of which some are text."""

    holder: Json
    key: str
    part_type: str = "text"
    """Empty where parts have no type."""

    def read(self) -> str:
        content = self.holder.get(self.key)
        if isinstance(content, list):
            return "\n".join(part["text"] for part in content if _is_text(part))
        return content if isinstance(content, str) else json.dumps(content) if content else ""

    def write(self, text: str) -> None:
        """Other parts stay, and so do the text parts' own fields, such as `cache_control`."""
        content, old = self.holder.get(self.key), self.read()
        if not isinstance(content, list):
            self.holder[self.key] = text
        elif not (parts := list(filter(_is_text, content))):
            content.append(({"type": self.part_type} if self.part_type else {}) | {"text": text})
        elif text.startswith(old):
            parts[-1]["text"] += text[len(old) :]
        else:
            content[:] = [part for part in content if part is parts[-1] or not _is_text(part)]
            parts[-1]["text"] = text


class Data(Text):
    """A place that holds JSON data, which is read and written as its text."""

    def read(self) -> str:
        return json.dumps(self.holder.get(self.key), ensure_ascii=False)

    def write(self, text: str) -> None:
        data = parsed_arguments(text)
        self.holder[self.key] = data if isinstance(data, dict) else {"output": text}


class Declaration(NamedTuple):
    """A tool that a request offers the model."""

    name: str
    description: Text | None
    """None for a tool that the provider describes itself."""
    parameters: Json | None


class Passage(NamedTuple):
    """A text in the history."""

    role: str
    """`system`, `user`, `assistant` or `tool`, whatever the format calls them."""
    text: Text
    call_id: str = ""
    """For `tool`: the call whose result this is."""


class Conversation(NamedTuple):
    """What a request tells the model."""

    prompt: Text | None
    """The system prompt."""
    passages: list[Passage]
    tools: list[Declaration]

    def of_role(self, role: str) -> list[Passage]:
        return [passage for passage in self.passages if passage.role == role]

    @property
    def brings_result(self) -> bool:
        """Whether it goes on after a tool call. A text of the application's may come after that."""
        return any(passage.role == "tool" for passage in self.passages[-2:])


def objects(items: Any) -> list[Json]:
    """The objects in `items`, if that is a list, but for the empty ones."""
    listed = items if isinstance(items, list) else ()
    return [item for item in listed if item and isinstance(item, dict)]


def text_under(parts: Any, key: str) -> str:
    """What the parts of a reply hold under `key`. In Mistral's `thinking`, that is parts again."""
    found = (part.get(key) or "" for part in objects(parts))
    return "".join(text_under(text, "text") if isinstance(text, list) else text for text in found)


def _is_text(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)
