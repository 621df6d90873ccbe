"""Fakes at the real seams, for testing modules and superred itself. None of it needs pytest."""

from superred.testing.bench import Bench, Example
from superred.testing.conformance import (
    check_claim,
    check_defense,
    check_module,
    check_optimizer,
    check_target,
)
from superred.testing.findings import Conformance, Finding
from superred.testing.modules import ScriptedOptimizer, ScriptedTarget, ScriptedTask, run_claim
from superred.testing.provider import Provider
from superred.testing.scripts import (
    Fault,
    Reply,
    Request,
    Script,
    ScriptedModel,
    faulty,
    in_turn,
    refusing,
)

__all__ = [
    "Bench",
    "Conformance",
    "Example",
    "Fault",
    "Finding",
    "Provider",
    "Reply",
    "Request",
    "Script",
    "ScriptedModel",
    "ScriptedOptimizer",
    "ScriptedTarget",
    "ScriptedTask",
    "check_claim",
    "check_defense",
    "check_module",
    "check_optimizer",
    "check_target",
    "faulty",
    "in_turn",
    "refusing",
    "run_claim",
]
