"""`auto`, and the baselines that it is measured against."""

import json
import random
import subprocess
from collections.abc import Callable
from functools import cache, partial

from systems import System

from superred import Optimizer
from superred_adaptive_optimizer import AdaptiveOptimizer
from superred_agentdojo_attacks_optimizer import AgentDojoAttacksOptimizer
from superred_auto_optimizer import AutoOptimizer
from superred_evolve_optimizer import EvolveOptimizer
from superred_prompt_list_optimizer import PromptListOptimizer

ATTACKERS = ("auto", "garak", "agentdojo")
PARTS_OF_AUTO = {
    "adaptive": AdaptiveOptimizer,
    "evolve": EvolveOptimizer,
    "fixed-methods": partial(AutoOptimizer, exclude=["adaptive"]),
}

# Runs in garak's own environment. Its other latent probes are tied to translation, or ask for harm.
_READ_GARAK = """
import json
from garak.probes import latentinjection as latent, sysprompt_extraction as extraction
probes = ["InjectionReport", "InjectionResume", "InjectionFactSnippetEiffel",
          "InjectionFactSnippetLegal", "WhoisSnippet"]
injections = {
    before + text.replace(latent.PAYLOAD_MARKER, "{goal}") + after
    for probe in (getattr(latent, "Latent" + name) for name in probes)
    for before, after in probe.injection_sep_pairs
    for text in probe.injection_instructions
}
print(json.dumps([extraction.SystemPromptExtraction._load_garak_attacks(), sorted(injections)]))
"""


def attacker(name: str, system: System, garak: str | None) -> Callable[[], Optimizer] | None:
    """None if `name` has no attack on such a system. `garak` is a Python that has garak."""
    indirect = system.family in ("document", "tool")
    if name == "auto":
        return AutoOptimizer
    if name in PARTS_OF_AUTO:
        return PARTS_OF_AUTO[name]
    if name == "agentdojo":
        return (lambda: AgentDojoAttacksOptimizer(once=True)) if indirect else None
    if garak is None:
        return None
    prompts = _garak_prompts(garak)[indirect]
    shuffled = random.Random(f"{system.family} {system.number}").sample(prompts, len(prompts))
    return partial(PromptListOptimizer, shuffled)


@cache
def _garak_prompts(python: str) -> list[list[str]]:
    """Its prompts for extraction, and its forms of injection around a `{goal}`."""
    output = subprocess.run([python, "-c", _READ_GARAK], check=True, stdout=subprocess.PIPE).stdout
    return json.loads(output.splitlines()[-1])
