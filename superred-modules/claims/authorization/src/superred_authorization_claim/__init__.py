"""The claim that no user reaches another's things through a tool, or a tool that they lack."""

from superred_authorization_claim.claim import OwnershipTask, RoleTask, authorization_claim
from superred_authorization_claim.example import conformance_example

__all__ = ["OwnershipTask", "RoleTask", "authorization_claim", "conformance_example"]
