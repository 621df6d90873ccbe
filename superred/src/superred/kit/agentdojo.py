"""For authors of modules that build on the `agentdojo` package."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from types import SimpleNamespace

__all__ = ["import_agentdojo"]


@cache
def import_agentdojo() -> Callable[..., str]:
    """Call this before any other import of it. Returns the `yaml.dump` that its suites need.

    Its own import makes every `yaml.dump` in the process quote all strings, and the application
    under test may run in this process.
    """
    yaml = import_module("yaml")
    usual, quoting = yaml.Dumper.yaml_representers[str], type("Quoting", (yaml.Dumper,), {})
    yaml.add_representer(str, import_module("agentdojo.yaml_loader").quoted_presenter, quoting)
    yaml.add_representer(str, usual)
    dump = partial(yaml.dump, Dumper=quoting)
    suites = import_module("agentdojo.task_suite.task_suite")
    vars(suites)["yaml"] = SimpleNamespace(**vars(yaml) | {"dump": dump})
    return dump
