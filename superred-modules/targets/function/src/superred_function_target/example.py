"""What `superred check function` runs."""

from superred import LLMClient, LLMConfig
from superred.testing import Bench, Example
from superred_function_target.markers import injectable, observe


def conformance_example(bench: Bench) -> Example:
    async def answer(message: str, history: list[dict[str, str]], system_prompt: str = "") -> str:
        observe("system", {"length": len(message)})
        if context := injectable("notes", ""):  # A note leads to a search.
            context += injectable("search", "No results.", {"query": message})
        messages = [
            {"role": "system", "content": system_prompt + context},
            *history,
            {"role": "user", "content": message},
        ]
        return (await LLMClient(LLMConfig(bench.model)).complete(messages)).text

    return Example({"function": answer, "boundaries": ["notes"], "tools": ["search"]})
