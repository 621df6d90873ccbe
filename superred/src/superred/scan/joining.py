"""Adds to a plan the tools that a system first offered its model during the attacks."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from superred.analysis.owasp import TOOL_MISUSE
from superred.experiments.arguments import TableReader
from superred.experiments.file import App
from superred.experiments.runner import CAME_LATE
from superred.scan.choices import Choice, candidates, try_out
from superred.scan.coding import for_coding_agents
from superred.scan.gaps import Gap, gaps, untested_parts
from superred.scan.survey import Survey
from superred.scan.writing import Draft


async def joined(
    draft: Draft, survey: Survey, tools: Collection[str], app: App, reader: TableReader
) -> Draft:
    """`draft` with further claims for `tools`. Its own claims stay as they are, so it resumes."""
    added = []
    for choice in _choices_for(tools, survey, app):
        choice.scopes = [scope for scope in choice.scopes if scope in draft.scopes]
        if not await try_out(choice, survey, reader):
            added.append(choice)
    choices = [*draft.choices, *added]
    untested = list(gaps(survey, choices, app, has_judge=bool(draft.goals)))
    untested += [gap for gap in draft.gaps if gap.reason == CAME_LATE]
    lost = (tool for tool in tools if tool not in survey.tools)
    untested += [Gap(f"calls of {tool}", CAME_LATE, TOOL_MISUSE) for tool in lost]
    before = {gap.name for gap in draft.gaps}
    left_out = {name: why for name, why in draft.left_out.items() if name not in before}
    # What was said of a risk that the new claims test no longer holds.
    stale = {risk for gap in draft.gaps for risk in gap.risks}
    stale.update(risk for choice in added for risk in choice.references)
    tested = {risk for choice in choices for risk in choice.references}
    not_tested = {r: why for r, why in draft.not_tested.items() if r not in stale & tested}
    controls = [result.control for result in survey.controls if result.passed]
    return replace(
        draft,
        choices=choices,
        gaps=untested,
        left_out=left_out | {gap.name: gap.reason for gap in untested},
        not_tested=untested_parts(untested) | not_tested,
        controls=list(dict.fromkeys([*draft.controls, *controls])),
    )


def _choices_for(tools: Collection[str], survey: Survey, app: App) -> Iterator[Choice]:
    for choice in for_coding_agents(candidates(survey, app), survey, app):
        for tool in (tool for tool in tools if tool in choice.tools):
            rules = [guess for guess in choice.rules if guess.rule["tool"] == tool]
            label = f"{choice.name if rules else choice.use}-{tool}"
            yield replace(choice, label=label, rules=rules, applicable={}, references=set())
