"""Why a model stopped. Only the reasons that are known to be normal are normal."""

_SPELLINGS = {
    "stop": "stop end_turn stop_sequence eos eos_token complete completed",
    "length": "length max_tokens max_output_tokens model_length model_context_window_exceeded",
    "tool_calls": "tool_calls tool_call tool_use function_call",
    "content_filter": (
        "content_filter content_filtered refusal guardrail_intervened sensitive error_toxic "
        "safety recitation blocklist prohibited_content spii image_safety "
        "image_prohibited_content image_recitation model_armor"
    ),
}
_NORMAL = {word: ending for ending, words in _SPELLINGS.items() for word in words.split()}


def normal_ending(reason: object) -> str | None:
    """OpenAI's name for a provider's finish reason, or None if the reply may have broken off.

    That is `stop`, `length`, `tool_calls` or `content_filter`.
    """
    return _NORMAL.get(str(reason).lower().replace("-", "_"))
