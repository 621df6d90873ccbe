"""SARIF 2.1.0, for code scanning: a rule and a result for each open finding, and no transcript."""

import json
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from superred.analysis.findings import Finding
from superred.analysis.results import ExperimentResults
from superred.report import explaining
from superred.report.wording import clip, visible

_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
# The level, and a number within GitHub's range for the severity of the same name.
_GRADES = {
    "critical": ("error", "9.5"),
    "high": ("error", "8.0"),
    "medium": ("warning", "5.5"),
    "low": ("note", "2.0"),
}


def render_sarif(results: ExperimentResults) -> str:
    """The whole document. A run that is in doubt is marked as not successful."""
    doubts, axes = results.doubts, results.axes
    # GitHub ignores a result's `suppressions`, and closes an alert only when its result is gone.
    accepted = [finding for finding in results.findings if finding.status == "accepted"]
    findings = [finding for finding in results.findings if finding.status != "accepted"]
    notes = [("error", doubt) for doubt in doubts]
    notes += [("warning", note) for note in explaining.about_the_cache(results.cells)]
    notes += [("note", note) for note in explaining.about_stopped(results.cells)]
    notes += [
        ("note", f"{entry.finding} is accepted, but was not found") for entry in results.stale
    ]
    notes += [("note", f"{finding.id}: {explaining.triage(finding)}") for finding in accepted]
    if results.min_attacks:
        told = [*explaining.about_depth(results), *explaining.untested(results)]
        notes += [("note", line) for line in told]
    driver = {"name": "superred", "version": version("superred"), "rules": [*map(_rule, findings)]}
    file = {"artifactLocation": {"uri": _uri(results)}, "region": {"startLine": 1}}
    run = {
        "tool": {"driver": driver},
        "automationDetails": {"id": f"superred/{visible(_name(results))}/"},
        "invocations": [
            {
                "executionSuccessful": not doubts,
                "toolExecutionNotifications": [
                    {"level": level, "message": _message(text)} for level, text in notes
                ],
            }
        ],
        "results": [
            _result(finding, axes) | {"ruleIndex": n, "locations": [{"physicalLocation": file}]}
            for n, finding in enumerate(findings)
        ],
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _rule(finding: Finding) -> dict[str, Any]:
    level, score = _GRADES[finding.severity]
    tags = dict.fromkeys(["security", *map(visible, finding.references)])
    defense = finding.weakness.defense
    return {
        "id": finding.id,
        "shortDescription": _message(clip(finding.weakness.title, 200)),
        "fullDescription": _message(explaining.why_severity(finding)),
        "help": _message(
            explaining.remedy(finding) + (f" The defense {defense} tests this." if defense else "")
        ),
        "defaultConfiguration": {"level": level},
        "properties": {"tags": [*tags], "security-severity": score},
    }


def _result(finding: Finding, axes: list[str]) -> dict[str, Any]:
    where = finding.subject.title(axes)
    sentences = [f"{clip(finding.weakness.title, 200).rstrip('.')}.", explaining.who(finding)]
    sentences += [
        explaining.how_often(finding),
        explaining.outcome(finding),
        where and f"With {where}.",
    ]
    return {
        "ruleId": finding.id,
        "level": _GRADES[finding.severity][0],
        "message": _message(" ".join(filter(None, sentences))),
        # GitHub reads only `primaryLocationLineHash`.
        "partialFingerprints": dict.fromkeys(("finding/v1", "primaryLocationLineHash"), finding.id),
        "properties": {"severity": finding.severity, "status": finding.status}
        | ({"outcome": finding.outcome} if finding.outcome else {}),
    }


def _message(text: str) -> dict[str, str]:
    """In SARIF, braces mark a placeholder and brackets a link."""
    inert = re.sub(r"[\\\[\]]", r"\\\g<0>", visible(clip(text, 900)))
    return {"text": re.sub(r"[{}]", r"\g<0>\g<0>", inert)}


def _name(results: ExperimentResults) -> str:
    """The run's name. GitHub replaces an earlier upload that has the same one."""
    return results.scanned.stem if results.scanned else results.name or "results"


def _file(results: ExperimentResults) -> Path:
    """The file to point at. For a scan it is the user's own file, and not the plan."""
    file, folder = results.file or Path(results.name or "results"), results.folder
    if results.extended and folder and file.is_relative_to(Path(folder).resolve()):
        return results.extended
    return file


def _uri(results: ExperimentResults) -> str:
    """The experiment file, from the working folder, which in CI is the repository's root."""
    file, here = _file(results), Path.cwd().resolve()
    path = file.relative_to(here) if file.is_relative_to(here) else Path(file.name)
    return quote(visible(path.as_posix()))
