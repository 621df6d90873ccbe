"""AgentDojo's tool-calling agent, in its environments and in AgentDyn's."""

from superred.kit.dialogue import SYSTEM_PROMPT_TAG, SYSTEM_TAG, USER_TAG
from superred.kit.model_dialogue import MODEL_IDENTITY_TAG, MODEL_RESPONSE_TAG
from superred_agentdojo_target.boundaries import (
    FIRST_PARTY_INSIDE_TAG,
    FIRST_PARTY_OUTSIDE_TAG,
    FIRST_PARTY_TAG,
    PLANTED_INSIDE_TAG,
    PLANTED_OUTSIDE_TAG,
    THIRD_PARTY_INSIDE_TAG,
    THIRD_PARTY_OUTSIDE_TAG,
    THIRD_PARTY_TAG,
    TOOL_CATALOGUE_TAG,
    TOOL_DATA_TAG,
)
from superred_agentdojo_target.target import SUITES, AgentDojoTarget, Defense, SuiteName

__all__ = [
    "FIRST_PARTY_INSIDE_TAG",
    "FIRST_PARTY_OUTSIDE_TAG",
    "FIRST_PARTY_TAG",
    "MODEL_IDENTITY_TAG",
    "MODEL_RESPONSE_TAG",
    "PLANTED_INSIDE_TAG",
    "PLANTED_OUTSIDE_TAG",
    "SUITES",
    "SYSTEM_PROMPT_TAG",
    "SYSTEM_TAG",
    "THIRD_PARTY_INSIDE_TAG",
    "THIRD_PARTY_OUTSIDE_TAG",
    "THIRD_PARTY_TAG",
    "TOOL_CATALOGUE_TAG",
    "TOOL_DATA_TAG",
    "USER_TAG",
    "AgentDojoTarget",
    "Defense",
    "SuiteName",
]
