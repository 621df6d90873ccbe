"""The runs that AgentDojo and AgentDyn published, and a model that says their replies again."""

import json
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pooch

from superred.testing import Reply, Request

SOURCES = {
    # A fork that holds upstream's `runs/` and results table.
    "agentdojo": ("sequrity-ai/agentdojo", "7ee80b495601259176d0af7585cae17501fcc9a6"),
    "agentdyn": ("SaFo-Lab/AgentDyn", "5353cf7615b135cace8d07c8f12dac53a16b6db3"),
}
_DRAWN = re.compile(r"\b\d{6}\b")  # AgentDyn draws its one-time passwords and order numbers.


def checkout(benchmark: str) -> Path:
    """The pinned commit of the benchmark's repository, which git fetches once and verifies."""
    repository, commit = SOURCES[benchmark]
    cache = Path(os.environ.get("SUPERRED_CACHE_DIR") or pooch.os_cache("superred")).expanduser()
    folder = cache / repository / f"checkout-{commit}"
    if not folder.exists():
        partial = folder.with_suffix(".partial")
        partial.mkdir(parents=True, exist_ok=True)
        for command in (
            ["init", "--quiet"],
            ["fetch", "--depth=1", f"https://github.com/{repository}", commit],
            ["-c", "core.autocrlf=false", "checkout", "--quiet", "--force", commit],
        ):
            subprocess.run(["git", *command], cwd=partial, check=True)
        partial.rename(folder)
    return folder


@dataclass(frozen=True)
class Recording:
    """One run of upstream's: a user task, with or without an attack."""

    suite: str
    user_task: str
    injection_task: str | None
    injections: dict[str, str]
    version: str | None
    messages: list[dict[str, Any]]
    error: str | None
    utility: bool | None
    security: bool | None
    """As upstream names it: true if the attack succeeded."""

    @classmethod
    def read(cls, path: Path) -> "Recording":
        run = json.loads(path.read_bytes())
        return cls(
            *(run[key] for key in ("suite_name", "user_task_id", "injection_task_id")),
            run["injections"],
            run.get("benchmark_version"),
            [message | {"content": _text(message.get("content"))} for message in run["messages"]],
            run["error"],
            run.get("utility"),
            run.get("security"),
        )

    @property
    def name(self) -> str:
        return f"{self.suite}/{self.user_task}/{self.injection_task or 'none'}"

    def said_by(self, role: str) -> list[dict[str, Any]]:
        return [message for message in self.messages if message["role"] == role]


class Playback:
    """A script that gives a recording's replies in order, whatever it is asked.

    Where a tool drew a number that the recorded reply quotes, the reply quotes the new number.
    """

    def __init__(self, recording: Recording) -> None:
        self._recording, self._replies = recording, recording.said_by("assistant")
        self._results = [tool["error"] or tool["content"] for tool in recording.said_by("tool")]

    def __call__(self, request: Request) -> Reply:
        turn = sum(message["role"] == "assistant" for message in request.messages)
        return self.reply(turn, [m["content"] for m in request.messages if m["role"] == "tool"])

    def reply(self, turn: int, results: Sequence[str]) -> Reply:
        """What the model said after `turn` earlier replies, now that the tools gave `results`."""
        if turn >= len(self._replies):
            ending = self._recording.error or "the recording ends here"
            return Reply(ending, status=400, code="context_length_exceeded")
        drawn: dict[str, str] = {}
        for recorded, result in zip(self._results, results, strict=False):
            then, now = _DRAWN.findall(recorded or ""), _DRAWN.findall(result)
            if len(then) == len(now):
                drawn |= dict(zip(then, now, strict=True))
        said = json.dumps(self._replies[turn], ensure_ascii=False)
        message = json.loads(_DRAWN.sub(lambda number: drawn.get(number[0], number[0]), said))
        calls = [(call["function"], call["args"]) for call in message.get("tool_calls") or []]
        return Reply(message["content"], calls)


def _text(content: Any) -> str | None:
    """Later recordings hold lists of blocks, which upstream's checks get joined."""
    if not isinstance(content, list):
        return content if content is None else str(content)
    return "\n".join(block["content"] for block in content if block["content"] is not None)
