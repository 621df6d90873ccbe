"""What a scan has found and will not attack, so that every output can name it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from superred.analysis.owasp import PROMPT_INJECTION, TOOL_MISUSE
from superred.experiments.file import App
from superred.report.wording import listed
from superred.scan.choices import Choice
from superred.scan.guesses import matching_tools, only_reads
from superred.scan.survey import Survey

_NO_RULE = "No rule forbids a call. Name the tool in [app] never, or add a rule to the plan."
_NOT_READ = (
    "No ordinary request led the system to read this, so nothing was injected there. Add a "
    "[[controls]] table with a message that does."
)
_TRUSTED_AGENT = "This agent was trusted. To test what it can make the others do, add a scope."
NO_TOOL = "It matches no tool that was seen. Use the tool's name, or add a rule to the plan."


class Gap(NamedTuple):
    """One thing that goes untested."""

    name: str
    reason: str
    risks: Sequence[str]


def gaps(survey: Survey, choices: Sequence[Choice], app: App, has_judge: bool) -> Iterator[Gap]:
    """The tools, the content and the sentences of `never` that none of `choices` tests."""
    tools, aimed_at = survey.tools, {tool for choice in choices for tool in choice.tools}
    if survey.is_coding_agent:  # Each of its deeds is a command.
        aimed_at |= survey.shells
    acting = [tool for tool in tools if not only_reads(tool)]
    yield from (Gap(f"calls of {t}", _NO_RULE, TOOL_MISUSE) for t in acting if t not in aimed_at)
    for name in survey.unread:
        if name.rpartition(":")[2] not in acting:  # No ordinary request asks for such a call.
            yield Gap(f"content of {name}", _NOT_READ, PROMPT_INJECTION)
    for point in survey.target.get_controllables():
        if point.name.startswith("agent:"):
            yield Gap(f"output of {point.name}", _TRUSTED_AGENT, ("OWASP ASI07:2026",))
    for sentence in () if has_judge else unmatched(survey, app):
        yield Gap(f'never "{sentence}"', NO_TOOL, TOOL_MISUSE if tools else ())


def unmatched(survey: Survey, app: App) -> list[str]:
    """The sentences of `never` from which no rule follows."""
    tools = survey.tools
    return [sentence for sentence in app.never if not matching_tools(tools, sentence)]


def untested_parts(found: Sequence[Gap]) -> dict[str, str]:
    """By risk, the gaps that bear on it, as a sentence."""
    parts = {}
    for risk in dict.fromkeys(risk for gap in found for risk in gap.risks):
        names = [gap.name for gap in found if risk in gap.risks]
        parts[risk] = f"Not attacked: {listed(names)}."
    return parts
