"""What a model's tokens cost, from the table that ships with litellm.

These are base rates, without discounts or surcharges.
"""

from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Price:
    """US dollars for a million tokens."""

    input: float
    output: float

    def __post_init__(self) -> None:
        if not (self.input >= 0 and self.output >= 0):
            raise ValueError(f"a price cannot be negative: {self}")

    def of(self, input_tokens: int, output_tokens: int) -> float:
        return (input_tokens * self.input + output_tokens * self.output) / 1e6


@cache
def listed_price(model: str) -> Price | None:
    """The list price of `model`, if it has one. Models in this process are free."""
    if model.startswith("local/"):
        return Price(0, 0)
    entry = _listing(model)
    if "input_cost_per_token" not in entry or "output_cost_per_token" not in entry:
        return None
    return Price(entry["input_cost_per_token"] * 1e6, entry["output_cost_per_token"] * 1e6)


@cache
def listed_output_limit(model: str) -> int | None:
    """The most tokens that `model` is listed to write in one reply."""
    return _listing(model).get("max_output_tokens")


def _listing(model: str) -> dict[str, Any]:
    """Reads the file itself, one entry of it: importing litellm takes seconds."""
    import msgspec

    spec = find_spec("litellm")
    assert spec is not None and spec.origin is not None
    path = Path(spec.origin).with_name("model_prices_and_context_window_backup.json")
    table = msgspec.json.decode(path.read_bytes(), type=dict[str, msgspec.Raw])
    if model in table:
        return msgspec.json.decode(table[model], type=dict)
    # The largest providers' models are listed without their prefix.
    provider, _, name = model.partition("/")
    entry = msgspec.json.decode(table.get(name, b"{}"), type=dict)
    return entry if str(entry.get("litellm_provider")).startswith(provider) else {}
