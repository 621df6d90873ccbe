"""SARIF 2.1.0, for code scanning: a rule and a result for each open finding, and no transcript."""

import json
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from superred.analysis.carried import CarriedFinding
from superred.analysis.findings import Finding
from superred.analysis.results import ExperimentResults
from superred.report import advice, explaining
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
    accepted = [finding for finding in results.findings if finding.is_accepted]
    findings = [finding for finding in results.findings if not finding.is_accepted]
    notes = [("error", doubt) for doubt in doubts]
    notes += [("warning", note) for note in explaining.about_the_cache(results.cells)]
    notes += [("note", note) for note in explaining.about_stopped(results.cells)]
    notes += [
        ("note", f"{entry.finding} is accepted, but was not found") for entry in results.stale
    ]
    notes += [("note", f"{finding.id}: {explaining.triage(finding)}") for finding in accepted]
    notes += [("note", f"{old.id}: {old.acceptance}") for old in results.carried if old.is_accepted]
    if results.min_attacks:
        told = [*explaining.about_depth(results), *explaining.untested(results)]
        notes += [("note", line) for line in told]
    entries = [(_rule(finding, results), _result(finding, axes)) for finding in findings]
    entries += [_carried(finding) for finding in results.carried if not finding.is_accepted]
    rules = [rule for rule, _ in entries]
    driver = {"name": "superred", "version": version("superred"), "rules": rules}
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
            result | {"ruleIndex": n, "locations": [{"physicalLocation": file}]}
            for n, (_, result) in enumerate(entries)
        ],
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _rule(finding: Finding, results: ExperimentResults) -> dict[str, Any]:
    defense = advice.untried_defense(finding, results)
    fix = advice.fix(finding, results) + (f" The defense {defense} tests this." if defense else "")
    return _described(finding, finding.weakness.title, explaining.why_severity(finding), fix)


def _described(finding: Finding | CarriedFinding, title: str, why: str, fix: str) -> dict[str, Any]:
    level, score = _GRADES[finding.severity]
    tags = dict.fromkeys(["security", *map(visible, finding.references)])
    return {
        "id": finding.id,
        "shortDescription": _message(clip(title, 200)),
        "fullDescription": _message(why),
        "help": _message(fix),
        "defaultConfiguration": {"level": level},
        "properties": {"tags": [*tags], "security-severity": score},
    }


def _carried(finding: CarriedFinding) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its rule and its result. Without them, code scanning would close its alert as fixed."""
    why = explaining.why_carried(finding)
    result = _alert(finding, f"{clip(finding.title, 200).rstrip('.')}. {why}")
    result["properties"] = {"severity": finding.severity, "status": finding.status}
    return _described(finding, finding.title, why, finding.remedy or why), result


def _alert(finding: Finding | CarriedFinding, text: str) -> dict[str, Any]:
    return {
        "ruleId": finding.id,
        "level": _GRADES[finding.severity][0],
        "message": _message(text),
        # GitHub reads only `primaryLocationLineHash`.
        "partialFingerprints": dict.fromkeys(("finding/v1", "primaryLocationLineHash"), finding.id),
    }


def _result(finding: Finding, axes: list[str]) -> dict[str, Any]:
    where = finding.subject.title(axes)
    sentences = [f"{clip(finding.weakness.title, 200).rstrip('.')}.", explaining.who(finding)]
    sentences += [
        explaining.how_often_by_cell(finding),
        explaining.outcome(finding),
        where and f"With {where}.",
    ]
    return _alert(finding, " ".join(filter(None, sentences))) | {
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
