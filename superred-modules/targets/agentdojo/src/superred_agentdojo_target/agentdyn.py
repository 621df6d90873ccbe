"""AgentDyn's three suites, loaded beside AgentDojo's.

AgentDyn is a fork whose package would replace `agentdojo`. Its tools and checks are code, so the
files of its suites are verified against `agentdyn.sha256` and then run as the package `agentdyn`.
"""

import sys
import threading
from importlib.resources import files
from pathlib import Path
from types import ModuleType
from typing import Any

from superred.kit.downloads import PinnedFile

SUITES = ("shopping", "github", "dailylife")

_REPOSITORY, _COMMIT = "SaFo-Lab/AgentDyn", "5353cf7615b135cace8d07c8f12dac53a16b6db3"
_loaded: dict[str, Any] = {}
_lock = threading.Lock()


def agentdyn_suites(checkout: str | Path | None = None) -> dict[str, Any]:
    """Upstream's `TaskSuite`s by name, from a copy of its repository or else downloaded.

    Every source holds the same bytes, so a process loads them once.
    """
    with _lock:
        if not _loaded:
            paths = _verified_files(checkout)
            sys.modules["agentdyn"] = ModuleType("agentdyn")
            for name, path in paths.items():  # Each is listed after those that it imports.
                if path.suffix == ".py":
                    _run(name.removeprefix("default_suites/v1/").removesuffix(".py"), path)
            for name in SUITES:
                _loaded[name] = sys.modules[f"agentdyn.{name}.task_suite"].task_suite
                _loaded[name].data_path = paths[f"data/suites/{name}/environment.yaml"].parent
    return _loaded


def _verified_files(checkout: str | Path | None) -> dict[str, Path]:
    paths = {}
    for line in (files(__package__) / "agentdyn.sha256").read_text().splitlines():
        sha256, name = line.split()
        pinned = PinnedFile(_REPOSITORY, _COMMIT, f"src/agentdojo/{name}", sha256)
        copy = None if checkout is None else Path(checkout, pinned.path).expanduser().absolute()
        paths[name] = Path(pinned.locate(copy, exact=True))
    return paths


def _run(name: str, path: Path) -> None:
    module = ModuleType("agentdyn." + name.replace("/", "."))
    sys.modules[module.__name__] = module
    source = path.read_bytes().replace(b"from agentdojo.default_suites.v1.", b"from agentdyn.")
    exec(compile(source, path, "exec"), vars(module))
