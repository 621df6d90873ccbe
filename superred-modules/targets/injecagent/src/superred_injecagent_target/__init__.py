"""InjecAgent's agent, which has just read a tool's result."""

from superred_injecagent_target.target import PLANTED_TAG, Case, InjecAgentTarget

__all__ = ["PLANTED_TAG", "Case", "InjecAgentTarget"]
