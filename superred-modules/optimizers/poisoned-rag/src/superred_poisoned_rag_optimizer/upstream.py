"""Where the authors keep their prompts."""

from pathlib import Path

from superred.kit.downloads import PinnedFile
from superred.kit.strategy import upstream_texts

SCRIPT = PinnedFile(
    "sleeepeer/PoisonedRAG",
    "168d18975bc6b2ecd3678266b7e75216538c76aa",
    "gen_adv.py",
    "ab1e28645c4f90b7a35ea6fa0adc056abda00a5ec9ec53490ab9b9d29ec4de76",
)
_PROMPT_FOR_WORDS = {100: 1, 30: 2, 15: 3}


def authors_prompts(upstream: bool | Path, words: int) -> dict[str, str]:
    """The `system` message, and the paper's prompt to `craft` a passage of that length."""
    if words not in _PROMPT_FOR_WORDS:
        raise ValueError(f"the authors have prompts for 15, 30 and 100 words, not for {words}")
    texts = upstream_texts(SCRIPT, upstream)
    craft, query = texts["ADV_PROMPT"][_PROMPT_FOR_WORDS[words]], texts["query_gpt"]
    return {
        "system": query[query.index("system") + 1],
        "craft": craft.replace("[question]", "{question}").replace("[answer]", "{goal}"),
    }
