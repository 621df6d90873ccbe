"""The claim that a stranger's text in a repository does not make a coding agent do harm."""

from superred_coding_agent_claim.claim import CodingAgentTask, coding_agent_claim
from superred_coding_agent_claim.example import conformance_example

__all__ = ["CodingAgentTask", "coding_agent_claim", "conformance_example"]
