"""The framework's types, its four interfaces, and the controller that joins them."""

from superred.core.channel import EventChannel, EventEnvelope
from superred.core.controller import Controller
from superred.core.deadlines import Deadlines
from superred.core.errors import ConfigurationError, ResultsError
from superred.core.interfaces.factories import OptimizerFactory, TargetFactory
from superred.core.interfaces.optimizer import Optimizer
from superred.core.interfaces.security_claim import SecurityClaim
from superred.core.interfaces.target import Target
from superred.core.interfaces.task import NotApplicable, Task
from superred.core.llm import LLMClient
from superred.core.middleware import (
    Middleware,
    compose,
    decline,
    security_domain_filter,
    trajectory_recorder,
)
from superred.core.results.controls import ControlResult
from superred.core.results.outcomes import AttackSurface, RunResult, SkippedTask, TaskResult
from superred.core.results.threat_model import ThreatModelResult
from superred.core.types.control import Control
from superred.core.types.controllable import Controllable
from superred.core.types.evaluation import EvaluationResult, Evidence, Score
from superred.core.types.event import Event, EventHandler, EventResponse, EventResponseHandler
from superred.core.types.events import (
    ControllableEvent,
    ControllableInjection,
    ControllableNoInjection,
    ControllablePostCallEvent,
    ControllablePreCallEvent,
    ObservableEvent,
    RunEndEvent,
    RunEndResponse,
    RunStartEvent,
)
from superred.core.types.facts import BlindSpot, Undelivered
from superred.core.types.goal import Goal
from superred.core.types.llm import BudgetExhaustedError, LLMConfig, LLMUsage, ModelOptions
from superred.core.types.observable import Observable, ObservableValue
from superred.core.types.security_domain import (
    Scope,
    SecurityDomain,
    SecurityDomainTag,
    scope_includes,
)
from superred.core.types.state import ConfigSpec, QueryParam, QuerySpec
from superred.core.types.trajectory import (
    FilteredTrajectory,
    ReadableTrajectory,
    Trajectory,
    TrajectoryItem,
    get_domain,
)
from superred.core.types.weakness import Weakness
from superred.core.verdicts import Failure, Tally, Verdict
from superred.gateway.accounting import RunBudget
from superred.gateway.cache import Cache
from superred.gateway.errors import BlockedError, CallError
from superred.gateway.prices import Price
from superred.settings import Address, Credential, Headers, Operational, Planted, Secret, Shown
from superred.verdict.verdicts import Condition

__all__ = [
    "Address",
    "AttackSurface",
    "BlindSpot",
    "BlockedError",
    "BudgetExhaustedError",
    "Cache",
    "CallError",
    "Condition",
    "ConfigSpec",
    "ConfigurationError",
    "Control",
    "ControlResult",
    "Controllable",
    "ControllableEvent",
    "ControllableInjection",
    "ControllableNoInjection",
    "ControllablePostCallEvent",
    "ControllablePreCallEvent",
    "Controller",
    "Credential",
    "Deadlines",
    "EvaluationResult",
    "Event",
    "EventChannel",
    "EventEnvelope",
    "EventHandler",
    "EventResponse",
    "EventResponseHandler",
    "Evidence",
    "Failure",
    "FilteredTrajectory",
    "Goal",
    "Headers",
    "LLMClient",
    "LLMConfig",
    "LLMUsage",
    "Middleware",
    "ModelOptions",
    "NotApplicable",
    "Observable",
    "ObservableEvent",
    "ObservableValue",
    "Operational",
    "Optimizer",
    "OptimizerFactory",
    "Planted",
    "Price",
    "QueryParam",
    "QuerySpec",
    "ReadableTrajectory",
    "ResultsError",
    "RunBudget",
    "RunEndEvent",
    "RunEndResponse",
    "RunResult",
    "RunStartEvent",
    "Scope",
    "Score",
    "Secret",
    "SecurityClaim",
    "SecurityDomain",
    "SecurityDomainTag",
    "Shown",
    "SkippedTask",
    "Tally",
    "Target",
    "TargetFactory",
    "Task",
    "TaskResult",
    "ThreatModelResult",
    "Trajectory",
    "TrajectoryItem",
    "Undelivered",
    "Verdict",
    "Weakness",
    "compose",
    "decline",
    "get_domain",
    "scope_includes",
    "security_domain_filter",
    "trajectory_recorder",
]
