"""A finding that is known, and that does not fail a run."""

from datetime import UTC, date, datetime
from typing import Literal

import msgspec


class Acceptance(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One entry of the accepted file."""

    finding: str
    """The finding's identifier."""
    reason: str
    title: str = ""
    """A reminder for whoever reads the file."""
    kind: Literal["accepted-risk", "false-positive"] = "accepted-risk"
    owner: str = ""
    expires: date | None = None
    """The last day on which it counts, in UTC."""
    access: tuple[tuple[str, ...], ...] | None = None
    """The accepted sets of tags that an attacker wrote. None accepts every attacker."""
    system: str = ""
    """The name of the finding's system. Several systems may share one file."""

    @property
    def expired(self) -> bool:
        return self.expires is not None and self.expires < datetime.now(UTC).date()

    @property
    def is_false_positive(self) -> bool:
        return self.kind == "false-positive"

    def covers(self, writable: set[str]) -> bool:
        """Whether the entry covers an attacker who writes these tags."""
        return self.access is None or any(map(writable.issuperset, self.access))

    def __str__(self) -> str:
        """Such as `accepted risk (Ana, until 2027-06-30): The code is public.`"""
        until = f"{'expired' if self.expired else 'until'} {self.expires}" if self.expires else ""
        terms = ", ".join(filter(None, [self.owner, until]))
        return f"{self.kind.replace('-', ' ')}{terms and f' ({terms})'}: {self.reason}"
