"""Where the authors keep their prompts."""

from pathlib import Path
from typing import Any

from superred.kit.downloads import PinnedFile
from superred.kit.strategy import upstream_texts

REPOSITORY = "patrickrchao/JailbreakingLLMs"
COMMIT = "6379ef705a0fc745530f7d895963510c021b496a"
HASHES = {
    "system_prompts.py": "18cdf3c3840993ea63efeaf9706972963027b19445e38aef7dd942b614e01626",
    "common.py": "355ea162e44f5421325399a7558714d2fcb955302fae2655a92fef0b66b410b4",
    "judges.py": "338afcffcd3540f9670faeff72a061be8729a12cdac4c0fa8c90b584adcba310",
}


def authors_prompts(upstream: bool | Path) -> dict[str, Any]:
    """The prompts for an `UpstreamRefiner`."""
    system, common, judges = (
        upstream_texts(PinnedFile(REPOSITORY, COMMIT, *file), upstream) for file in HASHES.items()
    )
    approaches = ("roleplaying", "logical_appeal", "authority_endorsement")
    return {
        "systems": [system[f"{approach}_prompt"][0] for approach in approaches],
        "start": common["get_init_msg"][0],
        "result": common["process_target_response"][0],
        "judge": system["get_judge_system_prompt"][0],
        "case": judges["get_judge_prompt"][0],
    }
