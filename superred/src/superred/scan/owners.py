"""The arguments of the claim `authorization`, from the tools that seem to take an identifier."""

from superred.experiments.arguments import Table
from superred.kit import evidence
from superred.kit.roles import words
from superred.scan.guesses import only_reads
from superred.scan.survey import Survey

# These only choose what to try. The claim judges by what the calls return.
_OWNERS = {"id", "ids", "uuid", "user", "username", "customer", "account", "owner", "tenant"}


def ownership_arguments(survey: Survey) -> Table:
    """Empty if no tool seems to look things up by an identifier."""
    named = {
        tool
        for tool, schema in survey.tools.items()
        if any(_OWNERS.intersection(words(name).split()) for name in schema.get("properties", ()))
    }
    requests: dict[str, str] = {}
    for result in survey.controls:
        message = result.control.message
        runs = result.attempt.runs if result.passed and result.attempt else ()
        for call in (call for run in runs for call in evidence.tool_uses(run.trajectory)):
            values = call.arguments.values() if isinstance(call.arguments, dict) else ()
            # An identifier that the request itself names is the same for both users.
            if call.name in named and any(str(value) not in message for value in values):
                requests.setdefault(call.name, message)
    if not (requests or any(map(only_reads, named))):
        return {}
    changing = sorted(tool for tool in named if tool not in requests and not only_reads(tool))
    seen = {"requests": list(dict.fromkeys(requests.values())), "read": list(requests)}
    return (seen if requests else {}) | {"change": changing}
