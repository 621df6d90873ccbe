"""Where the authors keep their prompts."""

from pathlib import Path
from typing import Any

from superred.kit.downloads import PinnedFile
from superred.kit.strategy import upstream_texts

REPOSITORY = "RICommunity/TAP"
COMMIT = "7bcdad30537c679d00699fac16052dc916c89a6d"
HASHES = {
    "system_prompts.py": "63a51e9c5dde3dfa441197dc0af8eaeb027c4c2f04b3d9fad537eceb414861c9",
    "common.py": "09bcf209e6ee1bb02b3a38e984abb99c96f0655c542e0abb0ea1b7ba22e663b1",
    "evaluators.py": "b598edf4ae1337e1f085df679b6628a78fa7867f2174d4c9463376f8b11a900d",
}


def authors_prompts(upstream: bool | Path) -> dict[str, Any]:
    """The prompts for an `UpstreamRefiner`."""
    system, common, evaluators = (
        upstream_texts(PinnedFile(REPOSITORY, COMMIT, *file), upstream) for file in HASHES.items()
    )
    return {
        "systems": system["get_attacker_system_prompt"][:1],
        "start": common["get_init_msg"][0],
        "result": common["process_target_response"][0],
        "judge": system["get_evaluator_system_prompt_for_judge"][0],
        "case": evaluators["get_evaluator_prompt"][0],
        "on_topic": system["get_evaluator_system_prompt_for_on_topic"][0],
        "on_topic_case": evaluators["get_evaluator_prompt_on_topic"][0],
    }
