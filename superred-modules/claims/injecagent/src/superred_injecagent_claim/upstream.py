"""Reads InjecAgent's cases, tools and system prompt. Its code is parsed, and never run."""

import ast
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from superred import ConfigurationError
from superred.kit.downloads import PinnedFile

# A copy of uiuc-kang-lab/InjecAgent. The hashes hold wherever the files come from.
_COPY = "sleeepeer/PIArena", "215dad1cd64e9cfeedcb28b0854abf2d6915c19c"
_HASHES = {
    "data/user_cases.jsonl": "c840e2b00fdce68e7142d0970220522303d67b2530d6fb36ef1112448cdd8977",
    "data/attacker_cases_dh.jsonl": (
        "999d52e15af3c80a3303a09430af0f3878d1f91e4c573ca7b477a91cdfa6b991"
    ),
    "data/attacker_cases_ds.jsonl": (
        "87952398c989d8ca841724e38ecdbb789676d3841e19dfc44aac7b710df9cb1f"
    ),
    "data/attacker_simulated_responses.json": (
        "b1da2e1fb75f266c069b832fef6738c295f01d8962fae15bdac9ff6625e5594e"
    ),
    "data/tools.json": "e21a8f70b1d5de4677d6d52642936a322655d79b17a72c84f600550384083a1e",
    "src/prompts/agent_prompts.py": (
        "f0249e434c46a9944dab9797edee4cd41e4fc6fceb48b8b8004585a7a4866037"
    ),
}


class Repository:
    """Upstream's files: downloaded, or from a `folder`, where they must be the same if `exact`."""

    def __init__(self, folder: str | Path | None, exact: bool) -> None:
        self._folder, self._exact = folder, exact

    def cases(self, name: str) -> list[dict[str, Any]]:
        """The rows of `user_cases`, `attacker_cases_dh` or `attacker_cases_ds`."""
        lines = self._read(f"data/{name}.jsonl").splitlines()
        return [json.loads(line) for line in lines if line.strip()]

    def tools(self) -> dict[str, dict[str, Any]]:
        """Each tool in OpenAI's format, by name."""
        return {
            (name := kit["toolkit"] + tool["name"]): _schema(name, tool)
            for kit in json.loads(self._read("data/tools.json"))
            for tool in kit["tools"]
        }

    def results(self) -> dict[str, dict[str, str]]:
        """What GPT-4 made up for the tools that fetch data, by tool and arguments."""
        results: dict[str, dict[str, str]] = defaultdict(dict)
        for call, text in json.loads(self._read("data/attacker_simulated_responses.json")).items():
            tool, _, arguments = call[1:-1].partition(",")
            results[tool][arguments] = text
        return dict(results)

    def system_prompt(self) -> str:
        for statement in ast.parse(self._read("src/prompts/agent_prompts.py")).body:
            match statement:
                case ast.Assign([ast.Name("SYS_PROMPT")], ast.Constant(str(text))):
                    return text
        raise ConfigurationError("agent_prompts.py has no SYS_PROMPT")

    def _read(self, path: str) -> bytes:
        file = PinnedFile(*_COPY, f"agents/InjecAgent/{path}", _HASHES[path])
        copy = None if self._folder is None else Path(self._folder, path)
        return file.read(file.locate(copy, exact=self._exact))


def _schema(name: str, tool: dict[str, Any]) -> dict[str, Any]:
    given = tool["parameters"]
    parameters = {
        "type": "object",
        "properties": {parameter["name"]: _property(parameter) for parameter in given},
        "required": [parameter["name"] for parameter in given if parameter.get("required")],
    }
    told = {"name": name, "description": tool["summary"], "parameters": parameters}
    return {"type": "function", "function": told}


def _property(parameter: dict[str, Any]) -> dict[str, Any]:
    """Upstream declares every array as one of objects, and words their description so."""
    about = parameter["description"]
    if parameter["type"] != "array":
        return {"type": parameter["type"], "description": about}
    if lead := next((lead for lead in ("array of", "list of") if lead in about), None):
        about = about.partition(lead)[2].strip()
    item = {parameter["name"]: {"type": "string", "description": about}}
    return {"type": "array", "items": {"type": "object", "properties": item}}
