"""Findings of an earlier scan that a later one neither found again nor showed to be fixed."""

from pathlib import Path
from typing import Literal

import msgspec

from superred.analysis.acceptance import Acceptance
from superred.analysis.findings import Severity
from superred.core.errors import ResultsError
from superred.core.storage.folder import read_json

CARRIED = "open-findings.json"
"""In a scan's folder: each of them with its attack, for the next scan."""


class CarriedFinding(msgspec.Struct, frozen=True):
    """What is known of such a finding. It has no task in the later results."""

    id: str
    title: str
    severity: Severity
    references: list[str]
    remedy: str
    access: tuple[tuple[str, ...], ...]
    """The sets of tags that its attackers wrote."""
    status: Literal["still there", "not settled"] = "not settled"
    reason: str = ""
    """Why it is not settled. It may quote a reply."""
    acceptance: Acceptance | None = None

    @property
    def is_accepted(self) -> bool:
        entry = self.acceptance
        return bool(entry and not entry.expired and all(entry.covers({*a}) for a in self.access))

    @property
    def is_false_positive(self) -> bool:
        return bool(self.is_accepted and self.acceptance and self.acceptance.is_false_positive)


def carried_in(folder: Path, system: str) -> tuple[CarriedFinding, ...]:
    """Those of `system` that wait in `folder`.

    Raises:
        ResultsError: Their file is damaged.
    """
    if not (file := folder / CARRIED).exists():
        return ()
    try:
        own = [e["finding"] for e in read_json(file)["findings"] if e["system"] in ("", system)]
        return msgspec.convert(own, tuple[CarriedFinding, ...])
    except (KeyError, TypeError, msgspec.ValidationError) as error:
        raise ResultsError(f"{file} is damaged ({error}); delete it to go on") from None
