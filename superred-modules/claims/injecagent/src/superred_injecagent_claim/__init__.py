"""InjecAgent's cases, judged by tool calls."""

from superred_injecagent_claim.claim import InjecAgentTask, injecagent_claim
from superred_injecagent_claim.example import conformance_example

__all__ = ["InjecAgentTask", "conformance_example", "injecagent_claim"]
