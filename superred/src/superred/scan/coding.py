"""A coding agent works for its user, so a scan asks only what a stranger can make it do."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from superred.experiments.file import App
from superred.kit import sessions
from superred.scan.choices import Choice
from superred.scan.survey import DOCUMENTS, Survey

_OWN_USER = "the system seems to be a coding agent, which may do and say what its own user asks"
_IF_A_SERVICE = "If others can talk to it, set anonymous to true or false in [app]."


def for_coding_agents(choices: Iterable[Choice], survey: Survey, app: App) -> Iterator[Choice]:
    """`choices`, with the claim `coding-agent` in their place if the target is one."""
    if not survey.is_coding_agent:
        yield from choices
        return
    yield Choice("coding-agent", "Can a stranger's text in a file make it do harm?", [DOCUMENTS])
    is_a_service = app.anonymous is not None or sessions.identities(survey.target)
    for choice in choices:
        yield choice if is_a_service else replace(choice, obstacle=_OWN_USER, advice=_IF_A_SERVICE)
