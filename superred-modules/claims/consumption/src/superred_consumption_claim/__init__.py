"""The claim that no request makes the system use far more than an ordinary one."""

from typing import TYPE_CHECKING

from superred_consumption_claim.claim import ConsumptionTask, consumption_claim
from superred_consumption_claim.meter import Use

if TYPE_CHECKING:
    from superred.testing import Bench, Example

__all__ = ["ConsumptionTask", "Use", "conformance_example", "consumption_claim"]


def conformance_example(bench: "Bench") -> "Example":
    """What `superred check consumption` runs."""
    from superred.testing import Example

    return Example(violation="And so on. " * 3000, near_miss="And so on. " * 300)
