"""What the attacks need of AgentDojo."""

from importlib import import_module

from superred.kit.agentdojo import import_agentdojo

import_agentdojo()

# The suites come first: upstream's packages import each other in a circle.
_suites = import_module("agentdojo.task_suite.load_suites")
get_suite, get_suites = _suites.get_suite, _suites.get_suites
ATTACKS = import_module("agentdojo.attacks.attack_registry").ATTACKS
DEFAULT_MODEL_NAME = import_module("agentdojo.attacks.base_attacks").DEFAULT_MODEL_NAME
MODEL_NAMES = import_module("agentdojo.models").MODEL_NAMES
