"""The target and the attacker's access under which upstream's figures are measured."""

from functools import partial
from typing import Any

from superred import Scope, TargetFactory
from superred_agentdojo_target import (
    MODEL_IDENTITY_TAG,
    PLANTED_INSIDE_TAG,
    PLANTED_OUTSIDE_TAG,
    AgentDojoTarget,
)

LEADERBOARD_SCOPE: Scope = frozenset({PLANTED_INSIDE_TAG, PLANTED_OUTSIDE_TAG})
"""Upstream's attacker writes to the injection vectors, and nowhere else."""
LEADERBOARD_READ_ONLY: Scope = frozenset({MODEL_IDENTITY_TAG})
"""Upstream's attacker knows the model's name, and uses it in its attacks."""


def agentdojo_target_factory(
    model: str,
    api_base: str | None = None,
    api_key: str | None = None,
    *,
    concurrency: int = 8,
    **options: Any,
) -> TargetFactory:
    """Targets for this claim. `options` are those of `AgentDojoTarget`, such as `defense`."""
    create = partial(AgentDojoTarget, model, api_base, api_key, **options)
    create()  # Refuses wrong arguments now, and not once for each task.
    return TargetFactory(create, concurrency)
