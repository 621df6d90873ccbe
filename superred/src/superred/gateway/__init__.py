"""Calls to models and other services.

Retries, deadlines, rate limits and accounting are written once here, as wrappers around thin
transports. This layer knows nothing of tasks, scopes or verdicts.
"""

from superred.formats.completion import Completion, Message, split_reasoning
from superred.formats.endings import normal_ending
from superred.gateway.cache import Cache
from superred.gateway.calls import (
    Account,
    Gateway,
    Model,
    ModelCall,
    ModelWrapper,
    Route,
    current_account,
)
from superred.gateway.completion import parse_completion
from superred.gateway.limiter import CallLimits, CallOptions
from superred.gateway.routing import register_model
from superred.gateway.service import Service

__all__ = [
    "Account",
    "Cache",
    "CallLimits",
    "CallOptions",
    "Completion",
    "Gateway",
    "Message",
    "Model",
    "ModelCall",
    "ModelWrapper",
    "Route",
    "Service",
    "current_account",
    "normal_ending",
    "parse_completion",
    "register_model",
    "split_reasoning",
]
