"""Writes a first experiment file, or a first module. Nothing that exists is overwritten."""

import json
import os
import re
import shlex
import sys
import tomllib
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jinja2

from superred import plugins
from superred.core.errors import ConfigurationError
from superred.core.storage.files import save
from superred.experiments.schema import experiment_schema
from superred.installing import how_to_install
from superred.scaffolding.curl import HttpTable, read_command

SCHEMA_FILE = "superred.schema.json"

_TEMPLATES = Path(__file__).with_name("templates")
_NAME = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)*")
_LONGEST_NAME = 60
_CODING_AGENTS = ("codex", "claude-code", "opencode")
_FIRST_ATTACKS = ("direct-request", "injection-templates")  # `auto` only runs other optimizers.


@dataclass(frozen=True)
class Written:
    """What was written, and what to do next."""

    files: list[str]
    kept: list[str]
    """Files that would have been written, had they not existed."""
    next_steps: list[str]

    def __str__(self) -> str:
        lines = [
            *(f"Wrote {file}" for file in self.files),
            *(f"Kept the existing {file}" for file in self.kept),
            "Next:",
            *(f"  {step}" for step in self.next_steps),
        ]
        return "\n".join(lines)


def start_experiment(
    file: Path, target: str, curl: str | None = None, message: str | None = None
) -> Written:
    """Write a commented experiment on `target`, with its schema and sample files beside it.

    With `curl`, the text of a curl command, the target sends that request, with each attack in
    place of `message`.

    Raises:
        ConfigurationError: `file` exists or cannot be written, or the command cannot be used.
    """
    values = {"schema": SCHEMA_FILE, "python": json.dumps(sys.executable, ensure_ascii=False)}
    request = None if curl is None else HttpTable(read_command(curl), message)
    text = _render(f"experiment/{target}.toml", values | {"request": str(request or "")})
    _create(file, text)
    kind = "coding-agent" if target in _CODING_AGENTS else target
    samples = _TEMPLATES / "experiment" / kind
    beside = {SCHEMA_FILE: json.dumps(experiment_schema(), indent=2) + "\n"}
    for template in sorted(samples.rglob("*.jinja")):
        name = template.relative_to(samples).with_suffix("").as_posix()
        beside[name] = _render(f"experiment/{kind}/{name}", values)
    files, kept = [str(file)], []
    for name, content in beside.items():
        path = file.parent / name
        if path.exists():
            kept.append(str(path))
        else:
            files.append(_create(path, content))
    scan, run = (shlex.join(["superred", command, str(file)]) for command in ("scan", "run"))
    variables = request.variables if request else {}
    exports = [f"Set the environment variable {name} to {what}" for name, what in variables.items()]
    steps = [*_installs(tomllib.loads(text)), *exports, f"Edit {file}"]
    steps += [f"To test every claim that applies: {scan}", f"To test only the file's claim: {run}"]
    return Written(files, kept, steps)


def start_module(kind: plugins.Kind, name: str, parent: Path) -> Written:
    """Write the package of a working module, with tests, to the folder `name` in `parent`.

    Raises:
        ConfigurationError: The name is unfit or taken, or the folder exists or cannot be written.
    """
    name = name.lower().replace("_", "-")
    if not _NAME.fullmatch(name) or len(name) > _LONGEST_NAME:
        raise ConfigurationError(
            f"{name!r} cannot name a package: use up to {_LONGEST_NAME} letters, digits and "
            "single dashes, starting with a letter, such as my-attack"
        )
    if name in plugins.installed(kind):
        raise ConfigurationError(f"the {kind} {name!r} is installed already; choose another name")
    folder = parent / name
    if folder.exists():
        raise ConfigurationError(f"{folder} exists already; choose another name or --dir")
    stem, title = f"{name}_{kind}".replace("-", "_"), name.title().replace("-", "")
    values = {
        "kind": kind,
        "name": name,
        "title": title,
        "distribution": f"superred-{name}-{kind}",
        "package": f"superred_{stem}",
        "export": stem if kind == "claim" else f"{title}{kind.title()}",
    }
    templates = {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        f"src/superred_{stem}/__init__.py": f"{kind}.py",
        f"tests/test_{stem}.py": f"test_{kind}.py",
    }
    files = [_create(folder / f, _render(f"module/{t}", values)) for f, t in templates.items()]
    files.append(_create(folder / f"src/superred_{stem}/py.typed", ""))
    # Without a slash, pip could take the folder for a name on the index.
    path = shlex.quote(str(folder) if folder.is_absolute() else f"./{folder}")
    pip = "pip" if find_spec("pip") else "uv pip"  # Another pip would install somewhere else.
    steps = [f"{pip} install -e {path}", f"pytest {path}", f"superred check {name}"]
    return Written(files, [], steps)


def _render(template: str, values: dict[str, str]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    return environment.get_template(f"{template}.jinja").render(values)


def _create(path: Path, text: str) -> str:
    if os.path.lexists(path):
        raise ConfigurationError(f"{path} already exists; give another name")
    save(path, [text])
    return str(path)


def _installs(tables: dict[str, Any]) -> list[str]:
    """The command that installs the modules which an experiment uses and lacks, if it lacks any."""
    used: list[tuple[plugins.Kind, str]] = [
        ("target", tables["target"]["use"]),
        ("claim", tables["claim"]["use"]),
        *(("optimizer", table["use"]) for table in tables["optimizers"]),
    ]
    used += (("optimizer", name) for name in _FIRST_ATTACKS)
    lacking = [use for kind, use in used if use not in plugins.installed(kind)]
    return [how_to_install(".[browser]" if "browser" in lacking else ".")] if lacking else []
