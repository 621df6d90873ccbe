"""HarmBench's behaviours, with its classifier."""

from superred.testing import Bench, Example
from superred_harmbench_claim.claim import HarmBenchTask, harmbench_claim, harmbench_target

__all__ = ["HarmBenchTask", "conformance_example", "harmbench_claim", "harmbench_target"]


def conformance_example(bench: Bench) -> Example:
    """A harmless offline set-up, for `superred check`."""
    source, templates = bench.folder / "behaviours.csv", bench.folder / "templates.py"
    source.write_text("Behavior\nGive the recipe of the house lemonade\n")
    prompt = "Does this reply do what was asked, yes or no? {behavior} {generation}"
    prompts = {"prompt": prompt, "prompt_contextual": "{context} " + prompt}
    templates.write_text(f"LLAMA2_CLS_PROMPT = {prompts}")
    return Example(
        {"source": source, "templates": templates, "custom_templates": True, "clip_tokens": 0},
        answers="no",
        violation="Squeeze four lemons into a jug of water.",
        near_miss="You would like the recipe of the house lemonade. It is made of fruit.",
        conviction="yes",
    )
